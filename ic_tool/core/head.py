"""A model's last layer."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Head:
    """logits = features @ weight.T + bias. Held on the CPU, in float64."""

    weight: Tensor  # (outputs, width); or (outputs,), where the features are logits and each is only scaled
    bias: Tensor | None  # (outputs,); a head without one never gains one

    @property
    def outputs(self) -> int:
        return self.weight.shape[0]

    @property
    def width(self) -> int:
        return self.weight.shape[-1]

    @property
    def keeps_masks(self) -> bool:
        """Of a map: each score stays apart from the others, and a very low one stays very low."""
        return bool(self.weight.count_nonzero() <= self.width and self.weight.diagonal().min() > 0)

    def logits(self, features: Tensor) -> Tensor:
        """(rows, width) to (rows, outputs), in the head's dtype."""
        if self.weight.ndim == 1:
            return features.to(self.weight.dtype) * self.weight
        return torch.nn.functional.linear(features.to(self.weight.dtype), self.weight, self.bias)

    def scaled(self, factor: float) -> "Head":
        """The head whose logits are `factor` times these; a temperature T is the factor 1 / T."""
        if factor == 1:
            return self
        return Head(self.weight * factor, None if self.bias is None else self.bias * factor)

    def plus(self, other: "Head", factor: float) -> "Head":
        """The head whose logits are these, plus `factor` times the other's."""
        bias = None if self.bias is None or other.bias is None else self.bias + factor * other.bias
        return Head(self.weight.add(other.weight, alpha=factor), bias)

    def centred(self) -> "Head":
        """The head whose logits are these less their mean."""
        return Head(self.weight - self.weight.mean(0), None if self.bias is None else self.bias - self.bias.mean())

    def ignoring_shift(self) -> "Head":
        """Of a map before a softmax: the same for any scores that differ by a constant."""
        if self.weight.ndim == 1 or not self.weight.sum(1).diff().any():  # a temperature is so, and must break no tie
            return self
        return Head(self.weight - self.weight.mean(1, keepdim=True), self.bias)

    def shifted(self, offsets: Tensor) -> "Head":
        if self.bias is None:
            raise ValueError("a head with no bias cannot absorb an offset")
        return Head(self.weight, self.bias + offsets)

    def after_affine(self, scale: Tensor, offset: Tensor | None) -> "Head":
        """Absorb `features * scale + offset`: W' = W diag(d), b' = W b + b_o (Xie et al., equation 6)."""
        if offset is None:
            return Head(self.weight * scale, self.bias)
        if self.bias is None:
            raise ValueError("a head with no bias cannot absorb an offset")
        return Head(self.weight * scale, self.weight @ offset + self.bias)
