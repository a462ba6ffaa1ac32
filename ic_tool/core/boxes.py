"""Detections and labelled objects, and how a detector's logits become scores."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from ic_tool.core.head import Head

# (boxes, 6): x, y, width and height in pixels; the class; a detection's score, or whether an object is a crowd.
Boxes: TypeAlias = NDArray[np.float64]
CLASS, SCORE, CROWD = 4, 5, 5
MOST_DETECTIONS = 100  # of an image, as in COCO's evaluation
LEAST_SCORE = 1e-7  # about as near as float32 gets to 1. Nearer to 0 or 1 than this, a score counts as this near
SAVE_DETECTIONS = "Save its detections in COCO's results format, and give those with --scores detections."
SCORES_WITH_A_MAP = "Run `ictool predict map.ictool --scores detections --data results.json -o new.json`."


def margins_of(scores: Tensor) -> Tensor:
    """Their log-odds."""
    return scores.double().logit(LEAST_SCORE)


def from_corners(corners: Tensor, classes: Tensor, last: Tensor) -> Boxes:
    corners, classes, last = (each.detach().cpu().double() for each in (corners, classes, last))
    return torch.column_stack([corners[:, :2], corners[:, 2:] - corners[:, :2], classes, last]).numpy()


@dataclass(frozen=True)
class Scoring:
    """A calibration is one scale for every class, and one offset: for them all, or else for "no object".

    A gate has a scale and an offset of its own. `parameters` are the log of each scale, then its offset.
    """

    columns: int  # of the logits
    background: int | None = None  # the column of "no object", under a softmax. Without one, each has a sigmoid
    has_gate: bool = False  # the last column's sigmoid multiplies the others': objectness, or centre-ness
    power: float = 1.0  # of that product

    @property
    def classes(self) -> int:
        """How many numbers a detection's class can have."""
        return self.columns - (self.has_gate or self.background == self.columns - 1)

    @property
    def width(self) -> int:
        """Of a detection's features."""
        return 1 + self.has_gate if self.background is None else self.columns

    @property
    def parameters(self) -> int:
        return 4 if self.has_gate else 2

    def head(self, parameters: Tensor) -> Head:
        """A scale and an offset for each column."""
        scales, offsets = parameters[0].exp().repeat(self.columns), parameters[1].repeat(self.columns)
        if self.background is not None:
            offsets = -offsets * (torch.arange(self.columns) == self.background)
        if self.has_gate:
            scales[-1], offsets[-1] = parameters[2].exp(), parameters[3]
        return Head(scales, offsets)

    def scores(self, logits: Tensor) -> Tensor:
        """(candidates, columns) to (candidates, classes)."""
        if self.background is not None:
            others = torch.arange(self.columns, device=logits.device) != self.background
            return (logits.softmax(1) * others)[:, : self.classes]
        chances = logits.sigmoid()
        return (chances[:, :-1] * chances[:, -1:]) ** self.power if self.has_gate else chances

    def features(self, logits: Tensor, classes: Tensor) -> Tensor:
        """The logits that a detection's score depends on: its own class's, that of "no object", then the others."""
        own = logits.gather(1, classes[:, None])
        if self.background is None:
            return torch.cat([own, logits[:, -1:]], 1) if self.has_gate else own
        columns = torch.arange(self.columns).roll(-self.background).expand(len(logits), -1)
        rivals = logits.roll(-self.background, 1)[columns != classes[:, None]].view(len(logits), self.columns - 1)
        return torch.cat([own, rivals], 1)

    def margins(self, features: Tensor, parameters: Tensor) -> Tensor:
        """Each detection's log-odds. Differentiable."""
        scale, offset = parameters[0].exp(), parameters[1]
        if self.background is not None:
            rivals = torch.cat([scale * features[:, 1:2] - offset, scale * features[:, 2:]], 1)
            return scale * features[:, 0] - rivals.logsumexp(1)
        own = scale * features[:, 0] + offset
        if not self.has_gate:
            return own
        gate = parameters[2].exp() * features[:, 1] + parameters[3]
        logs = (self.power * (F.logsigmoid(own) + F.logsigmoid(gate))).clamp(max=-1e-12)
        return logs - (-logs.expm1()).log()


def mapped(logits: Tensor, head: Head | None) -> Tensor:
    if head is None:
        return logits
    assert head.bias is not None
    return torch.addcmul(head.bias.to(logits), logits, head.weight.to(logits))
