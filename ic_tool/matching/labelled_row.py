"""One row with a label at each of its positions, and how a model's outputs are brought to those."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class LabelledRow(ABC):
    place: str
    labels: Tensor  # (labels, *positions): int64 classes, below 0 where there is none; or float64 values, with NaN
    is_softmax: bool

    @abstractmethod
    def whole(self, values: Tensor) -> Tensor:
        """(channels, *the model's positions) to (channels, the labels' positions)."""

    @abstractmethod
    def at(self, values: Tensor, points: Tensor) -> Tensor:
        """(points, channels): those columns of `whole`, without the rest."""

    def pictures(self, outputs: Tensor) -> tuple[bytes, ...]:
        """As in WorstRow."""
        return ()

    @cached_property
    def labelled(self) -> Tensor:
        flat = self.labels.flatten(1)
        return ~flat.isnan().all(0) if flat.is_floating_point() else flat.amax(0) >= 0

    @cached_property
    def targets(self) -> Tensor:
        """As Predictions holds them. A position with no label has any."""
        flat = self.labels.flatten(1)
        if flat.is_floating_point():
            return flat.T
        return flat[0].clamp(min=0) if self.is_softmax else flat.T.double().where(flat.T >= 0, torch.nan)


def kinds_of(targets: Tensor, *, has_classes: bool) -> Tensor:
    """Each position's class. With several labels, it counts as of the rarest that it has."""
    if targets.ndim == 1 or not has_classes:
        return targets if has_classes else torch.zeros(len(targets), dtype=torch.int64)
    rarity = (targets > 0.5).sum(0).argsort(descending=True).argsort() + 1
    return ((targets > 0.5) * rarity).amax(1)
