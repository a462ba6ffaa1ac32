"""What a fit may move. Each maps a flat vector of parameters linearly to a layer; zeros give the starting layer.

Parameters are measured on standardised inputs, so that their squared norm is the squared change of the layer there.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from ic_tool.core.head import Head
from ic_tool.fit.products import product
from ic_tool.fit.solvers import curvature
from ic_tool.fit.solvers.curvature import Curvature, Dense, Samples
from ic_tool.fit.solvers.standardisation import Standardisation
from ic_tool.fit.solvers.wide_curvature import shared_correlations


@dataclass(frozen=True, eq=False)
class Layer:
    weight: Tensor  # (outputs, width), or (outputs,) where each output sees only its own input
    bias: Tensor  # (outputs,)

    @staticmethod
    def of(head: Head) -> "Layer":
        return Layer(head.weight, head.weight.new_zeros(head.outputs) if head.bias is None else head.bias)

    def to(self, dtype: torch.dtype) -> "Layer":
        return Layer(self.weight.to(dtype), self.bias.to(dtype))

    def logits(self, inputs: Tensor) -> Tensor:
        """(rows, width) to (outputs, rows)."""
        if self.weight.dim() == 1:
            return (inputs * self.weight).add_(self.bias).T
        return product(self.weight, inputs.T).add_(self.bias[:, None])

    def weight_gradient(self, residuals: Tensor, inputs: Tensor) -> Tensor:
        return (residuals.T * inputs).sum(0) if self.weight.dim() == 1 else product(residuals, inputs)


class Parameterisation(ABC):
    start: Layer
    standard: Standardisation
    stiffness: Tensor  # (parameters,): each one's weight in the penalty

    @abstractmethod
    def change(self, parameters: Tensor) -> Layer: ...

    @abstractmethod
    def pull_back(self, gradient: Layer) -> Tensor:
        """The adjoint of `change`: a gradient in the layer becomes one in the parameters."""

    @abstractmethod
    def rough_curvature(self, samples: Samples) -> Curvature: ...

    def layer(self, parameters: Tensor) -> Layer:
        change = self.change(parameters)
        return Layer(self.start.weight + change.weight, self.start.bias + change.bias)

    def origin(self) -> Tensor:
        return torch.zeros_like(self.stiffness)


class OnEveryInput(Parameterisation):
    """Each output depends on all the inputs."""

    @abstractmethod
    def exact_curvature(self, samples: Samples) -> Dense: ...

    def _standard_gradient(self, gradient: Layer) -> Tensor:
        """(outputs, width): the gradient in the weights on standardised inputs."""
        return torch.addr(gradient.weight, gradient.bias, self.standard.centre, alpha=-1).mul_(self.standard.gain)


class Full(OnEveryInput):
    """Every weight and bias: IC-O on features, and matrix scaling on logits."""

    def __init__(self, start: Layer, standard: Standardisation, stiffness: Tensor | None = None) -> None:
        self.start, self.standard = start, standard
        size = len(start.bias) * standard.columns
        self.stiffness = torch.ones(size, dtype=torch.float64) if stiffness is None else stiffness.ravel()

    def change(self, parameters: Tensor) -> Layer:
        matrix = parameters.view(-1, self.standard.columns)
        weight = matrix[:, : self.standard.width] * self.standard.gain
        return Layer(weight, matrix[:, self.standard.width :].sum(1) - weight @ self.standard.centre)

    def pull_back(self, gradient: Layer) -> Tensor:
        weight = self._standard_gradient(gradient)
        return (torch.cat([weight, gradient.bias[:, None]], 1) if self.standard.intercept else weight).ravel()

    def rough_curvature(self, samples: Samples) -> Curvature:
        return shared_correlations(samples)

    def exact_curvature(self, samples: Samples) -> Dense:
        return curvature.exact(samples)


class PerFeature(OnEveryInput):
    """IC-A. A scale on a feature stretches its column of the weight; offsets move the bias within the columns' span."""

    def __init__(self, start: Layer, standard: Standardisation, fixed: Tensor | None = None) -> None:
        """`fixed` marks outputs that keep their weights; the result is then no longer a map of the features alone."""
        self.start, self.standard, self._fixed = start, standard, fixed
        weight = start.weight if fixed is None else start.weight * ~fixed[:, None]
        norms = weight.norm(dim=0)
        self._inverse_norms = torch.where(norms > 0, 1 / norms, 0.0)
        self._directions = weight * self._inverse_norms  # (outputs, width), unit columns
        self._span = start.weight[:, :0]  # (outputs, rank), orthonormal
        self._span_offsets = start.weight.T[:, :0]  # (width, rank): the offsets that move the bias along each
        if standard.intercept:
            left, values, right = torch.linalg.svd(self._directions, full_matrices=False)
            kept = values > 1e-6 * values[0]
            self._span, self._span_offsets = left[:, kept], self._inverse_norms[:, None] * right[kept].T / values[kept]
        self.stiffness = torch.ones(standard.width + self._span.shape[1], dtype=torch.float64)

    def change(self, parameters: Tensor) -> Layer:
        weight = self._directions * (parameters[: self.standard.width] * self.standard.gain)
        return Layer(weight, self._span @ parameters[self.standard.width :] - weight @ self.standard.centre)

    def pull_back(self, gradient: Layer) -> Tensor:
        return torch.cat([self._standard_gradient(gradient).mul_(self._directions).sum(0), gradient.bias @ self._span])

    def rough_curvature(self, samples: Samples) -> Curvature:
        return curvature.along_directions(samples, *self._effects())

    def exact_curvature(self, samples: Samples) -> Dense:
        directions, columns = self._effects()
        jacobian = (directions[:, None] * (columns == torch.arange(samples.columns)[:, None])).flatten(0, 1)
        return Dense(jacobian.T @ curvature.exact(samples).matrix @ jacobian)

    def _effects(self) -> tuple[Tensor, Tensor]:
        """The direction in which each parameter moves the logits, and the input column that it multiplies."""
        columns = torch.arange(len(self.stiffness)).clamp(max=self.standard.width)
        return torch.cat([self._directions, self._span], 1), columns

    def affine(self, parameters: Tensor) -> tuple[Tensor, Tensor | None] | None:
        """The paper's d and b."""
        if self._fixed is not None:
            return None
        stretch = parameters[: self.standard.width] * self.standard.gain * self._inverse_norms
        offset = self._span_offsets @ parameters[self.standard.width :] - stretch * self.standard.centre
        return 1 + stretch, offset if self.standard.intercept else None


class PerOutput(Parameterisation):
    """A scale and an offset for each input, which is one of the head's outputs: vector scaling, and α ŷ + β."""

    def __init__(self, start: Layer, standard: Standardisation) -> None:
        self.start, self.standard = start, standard
        self.stiffness = torch.ones(standard.width * (1 + standard.intercept), dtype=torch.float64)

    def change(self, parameters: Tensor) -> Layer:
        rows = parameters.view(-1, self.standard.width)
        weight = rows[0] * self.standard.gain
        return Layer(weight, rows[1:].sum(0) - weight * self.standard.centre)

    def pull_back(self, gradient: Layer) -> Tensor:
        weight = (gradient.weight - gradient.bias * self.standard.centre) * self.standard.gain
        return torch.cat([weight, gradient.bias]) if self.standard.intercept else weight

    def rough_curvature(self, samples: Samples) -> Curvature:
        return curvature.per_output(samples)
