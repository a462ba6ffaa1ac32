"""Bringing a model's outputs to the positions that a row's labels have. Labels are never resampled."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ic_tool.core.errors import InputError

_MODES = {1: "linear", 2: "bilinear", 3: "trilinear"}


@dataclass(frozen=True, eq=False)
class LabelledRow:
    place: str
    targets: Tensor  # (labels, *positions): the class, or below 0 where there is none
    inputs: Tensor  # the model's first
    is_resized: bool  # on its way into the model
    first_pieces: Tensor | None = None  # for words: the token of each

    def whole(self, values: Tensor) -> Tensor:
        """(channels, *the model's positions) to (channels, the labels' positions)."""
        if self.first_pieces is not None:
            return values[:, self.first_pieces.clamp(min=0)]
        if values.shape[1:] != (shape := self.targets.shape[1:]):
            self._check_resizing(values.shape[1:])
            values = F.interpolate(values[None].contiguous(), shape, mode=_MODES[len(shape)], align_corners=False)[0]
        return values.flatten(1)

    def at(self, values: Tensor, points: Tensor) -> Tensor:
        """(points, channels): those columns of `whole`, without the rest."""
        shape = self.targets.shape[1:]
        if self.first_pieces is not None:
            return values[:, self.first_pieces[points]].T
        places = torch.unravel_index(points, shape)
        if values.shape[1:] == shape:
            return values.movedim(0, -1)[places]
        if not len(points):
            return values.new_empty(0, len(values))
        middles = [(2 * place + 1) / size - 1 for place, size in zip(places, shape, strict=True)]
        if len(shape) == 1:
            values, middles = values[:, None], [0 * middles[0], *middles]
        grid = torch.stack(middles[::-1], -1).to(values).view(*[1] * len(middles), len(points), -1)
        return F.grid_sample(values[None], grid, padding_mode="border", align_corners=False).view(len(values), -1).T

    def _check_resizing(self, own: torch.Size) -> None:
        """Outputs that are coarser than the input by a whole factor cover all of it. Others may be a part of it."""
        shape, given = self.targets.shape[1:], self.inputs.shape
        given = given[: len(own)] if given[: len(own)] == shape != given[-len(own) :] else given[-len(own) :]
        sizes = list(zip(given, own, strict=False))
        covers = all(abs(whole - part * (step := max(1, round(whole / part)))) < step for whole, part in sizes)
        if len(given) != len(own) or not covers or not (self.is_resized or given == shape):
            raise InputError(
                f"{self.place}: has labels of shape {tuple(shape)}, but for an input of {tuple(self.inputs.shape)} "
                f"the model gives {tuple(own)} positions. Give a label for each of those, with the axes in that order."
            )
