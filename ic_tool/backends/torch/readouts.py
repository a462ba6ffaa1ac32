"""How a model's logits follow from its last layers: what to capture, and what a new head changes in the file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from ic_tool.backends.torch.layers import Layer
from ic_tool.core.errors import InputError
from ic_tool.core.head import Head

# How the head's outputs at several positions (pixels, tokens) become one for the row.
Pooling: TypeAlias = Literal["mean", "pick"]
# The axes of the head's input.
Layout: TypeAlias = Literal["rows, positions, width", "positions, rows, width", "rows, width, positions"]


@dataclass(frozen=True, eq=False)
class LinearReadout:
    """logits = scale * layer(pooled input) + offset. Any new head can be stored exactly."""

    layer: Layer
    layout: Layout
    pooling: Pooling
    scale: Tensor  # (outputs,)
    offset: Tensor  # (outputs,); zero where the layer has no bias

    @property
    def layers(self) -> tuple[Layer, ...]:
        return (self.layer,)

    def head(self, tensors: Mapping[str, Tensor]) -> Head:
        stored = self.layer.read(tensors)
        bias = None if stored.bias is None else stored.bias * self.scale + self.offset
        return Head(stored.weight * self.scale[:, None], bias)

    def changes(self, head: Head, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        bias = None if head.bias is None else (head.bias - self.offset) / self.scale
        return self.layer.as_stored(Head(head.weight / self.scale[:, None], bias), tensors)

    def by_position(self, layer_input: Tensor, rows: int) -> Tensor:
        """(rows, positions, width)"""
        if self.layout == "positions, rows, width":
            return layer_input.reshape(-1, rows, layer_input.shape[-1]).transpose(0, 1)
        if self.layout == "rows, width, positions":
            return layer_input.reshape(rows, layer_input.shape[1], -1).transpose(1, 2)
        return layer_input.reshape(rows, -1, layer_input.shape[-1])

    def pooled(self, layer_input: Tensor, rows: int) -> Tensor:
        """(rows, width). Not for "pick", where only the model knows the position."""
        positions = self.by_position(layer_input, rows)
        return positions[:, 0] if positions.shape[1] == 1 else positions.mean(1)


@dataclass(frozen=True)
class OutputReadout:
    """The features are the logits themselves. Scaling `layers` scales them; with no layers nothing can be changed."""

    layers: tuple[Layer, ...]
    outputs: int
    limit: str  # why no more can be done

    def head(self, tensors: Mapping[str, Tensor]) -> Head:
        return Head(torch.ones(self.outputs, dtype=torch.float64), None)

    def changes(self, head: Head, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        factor = float(head.weight[0])
        stored = (layer.as_stored(layer.read(tensors).scaled(factor), tensors) for layer in self.layers)
        return {name: value for each in stored for name, value in each.items()}


Readout: TypeAlias = LinearReadout | OutputReadout


def refuse_overflow(model: str, changes: Mapping[str, Tensor]) -> None:
    for name, tensor in changes.items():
        if not tensor.isfinite().all():
            raise InputError(
                f"{model}: the new {name} is too large for {str(tensor.dtype).removeprefix('torch.')}, "
                f"which ends at {torch.finfo(tensor.dtype).max:.5g}. Save the model in a wider dtype first."
            )
