"""How a model's logits follow from its last layers: what to capture, and what a new head changes in the file."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor

from ic_tool.backends.torch.layers import Layer
from ic_tool.core.errors import InputError
from ic_tool.core.head import Head


@dataclass(frozen=True, eq=False)
class LinearReadout:
    """logits = Σ (scale × weight) features + Σ bias_scale × bias + offset. Any new head can be stored exactly.

    The features of several layers lie side by side.
    """

    layers: tuple[Layer, ...]
    scales: Tensor  # (layers, outputs)
    bias_scales: Tensor  # (layers, outputs)
    offset: Tensor  # (outputs,); zero where no layer has a bias

    def head(self, tensors: Mapping[str, Tensor]) -> Head:
        stored = [layer.read(tensors) for layer in self.layers]
        weight = torch.cat([each.weight * scale[:, None] for each, scale in zip(stored, self.scales, strict=True)], 1)
        biases = [
            each.bias * scale for each, scale in zip(stored, self.bias_scales, strict=True) if each.bias is not None
        ]
        return Head(weight, sum(biases, self.offset) if biases else None)

    def changes(self, head: Head, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The first layer that has a bias takes the whole change of the bias."""
        stored, old = [layer.read(tensors) for layer in self.layers], self.head(tensors)
        shift = None if head.bias is None or old.bias is None else head.bias - old.bias
        changes: dict[str, Tensor] = {}
        for place, weight in enumerate(head.weight.split([each.width for each in stored], 1)):
            bias = stored[place].bias
            if bias is not None and shift is not None:
                bias, shift = bias + shift / self.bias_scales[place], None
            changes |= self.layers[place].as_stored(Head(weight / self.scales[place, :, None], bias), tensors)
        return changes


@dataclass(frozen=True, eq=False)
class LogitReadout:
    """For a head with too many features to refit: the logits stand in for them, and a head is a map of those."""

    inner: LinearReadout

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self.inner.layers

    def head(self, tensors: Mapping[str, Tensor]) -> Head:
        ones = torch.ones_like(self.inner.offset)
        return Head(ones.diag(), 0 * ones if any(layer.bias for layer in self.layers) else None)

    def changes(self, head: Head, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        old = self.inner.head(tensors)
        new = Head(head.weight @ old.weight, None if old.bias is None else head.logits(old.bias))
        return self.inner.changes(new, tensors)


@dataclass(frozen=True)
class OutputReadout:
    """The features are the logits themselves. Scaling `layers` scales them; with no layers nothing can be changed."""

    layers: tuple[Layer, ...]
    outputs: int
    limit: str  # why no more can be done
    logarithmic: bool = False  # the layer's weight is the logarithm of a scale

    def head(self, tensors: Mapping[str, Tensor]) -> Head:
        return Head(torch.ones(self.outputs, dtype=torch.float64), None)

    def changes(self, head: Head, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        factor = float(head.weight[0])
        changes: dict[str, Tensor] = {}
        for layer in self.layers:
            old = layer.read(tensors)
            new = Head(old.weight + math.log(factor), None) if self.logarithmic else old.scaled(factor)
            changes |= layer.as_stored(new, tensors)
        return changes


Readout: TypeAlias = LinearReadout | LogitReadout | OutputReadout


def refuse_overflow(model: str, changes: Mapping[str, Tensor]) -> None:
    for name, tensor in changes.items():
        if not tensor.isfinite().all():
            raise InputError(
                f"{model}: the new {name} is too large for {str(tensor.dtype).removeprefix('torch.')}, "
                f"which ends at {torch.finfo(tensor.dtype).max:.5g}. Save the model in a wider dtype first."
            )
