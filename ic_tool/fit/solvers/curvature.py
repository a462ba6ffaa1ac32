"""Approximations to the Hessian of the mean loss. They only steer the solver: gradients are always exact."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import torch
from torch import Tensor

Inverse: TypeAlias = Callable[[Tensor], Tensor]
_MOST_COUPLED_OUTPUTS = 256
LARGEST_FACTOR = 4200  # a wider matrix costs more to decompose than it saves, and only its diagonal is used


@dataclass(frozen=True, eq=False)
class Sample:
    """Some rows and their Hessians in the logits, weighted so that sums over samples estimate the mean."""

    inputs: Tensor  # (rows, columns), standardised
    diagonal: Tensor  # (outputs, rows)
    coupling: Tensor | None  # (outputs, rows): c, where the entries off the diagonal are -c cᵀ


@dataclass(frozen=True, eq=False)
class RowCurvatures:
    """Some rows and their `Loss.expected_curvature`, weighted so that sums over all rows give the mean."""

    inputs: Tensor  # (rows, width), standardised
    curvature: Tensor  # (outputs, rows)
    lots: Tensor  # (rows,): seeded, and uniform between 0 and 1
    coupling: Tensor | None = None  # as in Sample, of some of the rows, and weighted to stand for all


@dataclass(frozen=True)
class Samples:
    read: Callable[[torch.dtype], Iterator[Sample]]
    read_every_row: Callable[[], Iterator[RowCurvatures]]
    drawn_per_mass: float | None  # rows to draw for a unit of curvature; None to take them all
    total: Callable[[Tensor], Tensor]  # sums over ranks
    outputs: int
    width: int
    columns: int  # the width, and one for an intercept
    dtype: torch.dtype
    tied: Tensor | None  # (outputs,): ones for a softmax's outputs, whose common shift changes no loss

    @property
    def is_coupled(self) -> bool:
        """Whether it pays to know which classes are confused with which."""
        return self.tied is not None and self.outputs <= _MOST_COUPLED_OUTPUTS


def _sums(
    samples: Samples, dtype: torch.dtype, terms: list[tuple[Callable[[Sample], Tensor], tuple[int, ...]]]
) -> list[Tensor]:
    """Several sums in one pass. Their shapes are given because a rank may hold no rows."""
    sums = [torch.zeros(shape, dtype=dtype) for _, shape in terms]
    for sample in samples.read(dtype):
        for running, (term, _) in zip(sums, terms, strict=True):
            running += term(sample)
    return [samples.total(running) for running in sums]


class Curvature(Protocol):
    def inverse(self, ridge: Tensor) -> Inverse:
        """Multiplication by about (Hessian + diag(ridge))⁻¹."""


def rounding(values: Tensor) -> float:
    """What to add to eigenvalues so that rounding in a flat direction is not magnified into a long step."""
    return float(values.max()) * (1e-13 if values.dtype == torch.float64 else 1e-6) + 1e-30


@dataclass(frozen=True, eq=False)
class Dense:
    matrix: Tensor
    _latest: list[tuple[Tensor, Inverse]] = field(default_factory=list)  # the folds of one penalty share a factor

    def inverse(self, ridge: Tensor) -> Inverse:
        if not (self._latest and torch.equal(self._latest[0][0], ridge)):
            self._latest[:] = [(ridge, self._factorise(ridge))]
        return self._latest[0][1]

    def _factorise(self, ridge: Tensor) -> Inverse:
        jitter = rounding(self.matrix.diagonal())
        for _ in range(12):
            shifted = self.matrix.to(torch.float64, copy=True)
            shifted.diagonal().add_(ridge + jitter)
            factor, failed = torch.linalg.cholesky_ex(shifted)
            if not failed:
                break
            jitter *= 100

        def solve(vector: Tensor) -> Tensor:
            half = torch.linalg.solve_triangular(factor, vector[:, None], upper=False)
            solution: Tensor = torch.linalg.solve_triangular(factor.T, half, upper=True)
            return solution[:, 0]

        return solve


@dataclass(frozen=True, eq=False)
class Diagonal:
    entries: Tensor

    def inverse(self, ridge: Tensor) -> Inverse:
        gains = (self.entries + ridge + rounding(self.entries)).reciprocal()
        return lambda vector: gains * vector


@dataclass(frozen=True, eq=False)
class Pairs:
    """A 2 × 2 block for each output's scale and offset."""

    moments: Tensor  # (3, outputs): scale with scale, scale with offset, offset with offset

    def inverse(self, ridge: Tensor) -> Inverse:
        first, second = self.moments[::2] + ridge.view(2, -1) + rounding(self.moments)
        across = self.moments[1].double()
        determinant = first * second - across.square()

        def solve(vector: Tensor) -> Tensor:
            scale, offset = vector.view(2, -1)
            numerators = torch.stack([second * scale - across * offset, first * offset - across * scale])
            return numerators.div(determinant).ravel()

        return solve


def exact(samples: Samples) -> Dense:
    """The whole Hessian of a full (outputs, columns) matrix."""
    outputs, columns = samples.outputs, samples.columns

    def hessian(sample: Sample) -> Tensor:
        inputs = sample.inputs
        if sample.coupling is None:
            matrix = inputs.new_zeros(outputs * columns, outputs * columns)
        else:
            spread = (sample.coupling.T[:, :, None] * inputs[:, None, :]).flatten(1)
            matrix = (spread.T @ spread).neg_()
        blocks = matrix.view(outputs, columns, outputs, columns)
        for output, weights in enumerate(sample.diagonal):
            blocks[output, :, output] = (inputs.T * weights) @ inputs
        return matrix

    return Dense(_sums(samples, torch.float64, [(hessian, (outputs * columns,) * 2)])[0])


def along_directions(samples: Samples, directions: Tensor, columns: Tensor) -> Dense | Diagonal:
    """For parameters that each move the logits along one of `directions`, times one of the input `columns`."""
    in_logits, in_inputs, diagonal = _factors(samples)
    directions = directions.to(diagonal.dtype)
    if max(samples.outputs, samples.columns, len(columns) // 2) > LARGEST_FACTOR:
        return Diagonal((directions.square() * diagonal[:, columns]).sum(0))
    return Dense((directions.T @ in_logits @ directions).mul_(in_inputs[columns][:, columns]))


def per_output(samples: Samples) -> Pairs | Diagonal:
    """For a scale on each output's own input, and an offset if there is an intercept. Outputs are taken apart."""

    def moments(sample: Sample) -> Tensor:
        own = sample.inputs[:, : samples.outputs].T
        weighted = sample.diagonal * own
        return torch.stack([(weighted * own).sum(1), weighted.sum(1), sample.diagonal.sum(1)])

    sums = _sums(samples, samples.dtype, [(moments, (3, samples.outputs))])[0]
    return Pairs(sums) if samples.columns > samples.outputs else Diagonal(sums[0])


def _factors(samples: Samples) -> tuple[Tensor, Tensor, Tensor]:
    """The two Kronecker factors, each as a matrix or, if too large, as its diagonal; and the Hessian's diagonal."""
    outputs, columns = samples.outputs, samples.columns
    logits_shape = (outputs,) * (2 if outputs <= LARGEST_FACTOR else 1)
    inputs_shape = (columns,) * (2 if columns <= LARGEST_FACTOR else 1)

    def in_logits(sample: Sample) -> Tensor:
        diagonal = sample.diagonal.sum(1)
        if len(logits_shape) == 1:
            return diagonal
        if sample.coupling is None:
            return diagonal.diag()
        return (sample.coupling @ sample.coupling.T).neg_().diagonal_scatter(diagonal)

    def in_inputs(sample: Sample) -> Tensor:
        weighted = sample.inputs.T * sample.diagonal.sum(0)
        return weighted @ sample.inputs if len(inputs_shape) == 2 else (weighted * sample.inputs.T).sum(1)

    def own(sample: Sample) -> Tensor:
        return sample.diagonal @ sample.inputs.square()

    terms = [(in_logits, logits_shape), (in_inputs, inputs_shape), (own, (outputs, columns))]
    left, right, diagonal = _sums(samples, samples.dtype, list(terms))
    trace = left.trace() if left.dim() == 2 else left.sum()
    return left / trace.clamp(min=1e-30), right, diagonal
