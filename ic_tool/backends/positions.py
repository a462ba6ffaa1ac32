"""A batch's outputs at each pixel or token."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from ic_tool.core.head import Head


class PositionOutputs(Protocol):
    def logits(self, head: Head | None = None) -> Tensor:
        """(rows, outputs, *positions), under another head if one is given."""

    def features(self, pick: Callable[[Tensor], Tensor]) -> Tensor:
        """(points, width), on the CPU. `pick` takes (rows, channels, *positions) to (points, channels)."""


@dataclass(frozen=True, eq=False)
class LogitsAsFeatures:
    values: Tensor

    def logits(self, head: Head | None = None) -> Tensor:
        if head is None:
            return self.values
        values = self.values.cpu()  # where no product is rounded to TF32
        weight, by_class = head.weight.to(values), (-1, *[1] * (values.ndim - 2))
        if weight.ndim == 1:
            return values * weight.view(by_class)
        logits = torch.einsum("oi,ri...->ro...", weight, values)
        return logits if head.bias is None else logits + head.bias.to(logits).view(by_class)

    def features(self, pick: Callable[[Tensor], Tensor]) -> Tensor:
        return pick(self.values).cpu()
