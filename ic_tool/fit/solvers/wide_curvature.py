"""The curvature of a head with too many weights for its exact Hessian.

An output's block of the Hessian is the second moment of the inputs, weighted by that output's curvature. It is
modelled by the output's own mean and variances, and correlations that all outputs share. Both of its own parts
matter: a class's rows lie far from the centre, and a sparse feature fires for a few classes only. Between the blocks
lies only which classes a softmax confuses: those hardly resist moving together.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ic_tool.fit.products import product
from ic_tool.fit.solvers.curvature import LARGEST_FACTOR, Inverse, RowCurvatures, Samples, rounding

_TINY = 1e-30
_LEAST_COUPLED = 0.2  # a smaller eigenvalue holds on few rows, and would license a long step
_FLAT = 0.25  # of a feature's usual variance


@dataclass(frozen=True, eq=False)
class SharedCorrelations:
    mass: Tensor  # (outputs, 1): each output's mean curvature
    means: Tensor  # (outputs, width)
    scatter: Tensor  # (outputs, width): mass × variance
    variances: Tensor  # (width,): the shared covariance's diagonal
    values: Tensor  # (width,): its eigenvalues
    vectors: Tensor | None  # (width, width); None for the identity
    tied: Tensor | None  # as in Samples
    confusion: Tensor | None  # (outputs, outputs): the mean of p pᵀ

    def inverse(self, ridge: Tensor) -> Inverse:
        outputs, width = self.means.shape
        ridge = ridge.view(outputs, -1)
        floor = rounding(self.values) * float(self.mass.max()) + _TINY
        solve_weights = self._weights_inverse(ridge, floor)
        bias_gain = (self.mass + ridge[:, width:] + floor).reciprocal()

        def solve_each(gradient: Tensor) -> Tensor:
            if gradient.shape[1] == width:
                return solve_weights(gradient)
            alone = gradient[:, width:] * bias_gain
            weights = solve_weights(torch.addcmul(gradient[:, :width], self.means, self.mass * alone, value=-1))
            return torch.cat([weights, alone - self.mass * bias_gain * _dots(self.means, weights)], 1)

        if self.tied is None:
            return lambda vector: solve_each(vector.view(outputs, -1)).ravel()

        # Only the ridge resists a shift of all the tied outputs, and under a slight one they should not drift.
        tied = self.tied
        shares = tied / tied.sum()
        shift_gain = shares @ ridge / (shares @ ridge + floor).square()
        mixing = None if self.confusion is None else _decoupling(self.confusion, float(ridge.max()) + floor)

        def solve(vector: Tensor) -> Tensor:
            gradient = vector.view(outputs, -1)
            shift = shares @ gradient
            gradient = torch.addr(gradient, tied, shift, alpha=-1)
            step = solve_each(gradient) if mixing is None else mixing @ solve_each(mixing.T @ gradient)
            return step.addr_(tied, shift * shift_gain - shares @ step).ravel()

        return solve

    def _weights_inverse(self, ridge: Tensor, floor: float) -> Inverse:
        """Of scatter + ridge + pull × mean meanᵀ, which is what remains once the bias is eliminated."""
        width = self.means.shape[1]
        common = float(ridge.max()) + floor
        stretch = ((self.mass * self.variances + common) / (self.scatter + ridge[:, :width] + floor)).sqrt_()
        pull = self.mass
        if ridge.shape[1] > width:
            pull = self.mass * (ridge[:, width:] + floor) / (self.mass + ridge[:, width:] + floor)

        # Collinear features are so for every output, and stretching would tilt that flat direction into a steep
        # one. So the stretched gains are capped, and flat directions get the rest of theirs unstretched.
        capped = (self.mass * self.values.maximum(_FLAT * self.variances.mean()) + common).reciprocal_()
        rest = (self.mass * self.values + common).reciprocal_().sub_(capped)
        gains = torch.stack([capped, rest]).sqrt_().to(self.values.dtype)
        stretches = torch.stack([stretch, torch.ones_like(stretch)]).to(gains.dtype)

        def whiten(matrix: Tensor) -> Tensor:
            stretched = stretches * matrix.to(gains.dtype)
            return (stretched if self.vectors is None else stretched @ self.vectors).mul_(gains).double()

        # Sherman and Morrison's formula, in whitened coordinates so that rounding cannot turn a step uphill.
        offsets = whiten(self.means).mul_(pull.sqrt())
        offsets /= (1 + _dots(offsets, offsets)).sqrt()

        def solve(gradient: Tensor) -> Tensor:
            whitened = whiten(gradient)
            step = whitened.addcmul_(offsets, _dots(offsets, whitened), value=-1).to(gains.dtype).mul_(gains)
            return (step if self.vectors is None else step @ self.vectors.T).mul_(stretches).sum(0).double()

        return solve


def shared_correlations(samples: Samples) -> SharedCorrelations:
    """Means and variances come from every row; correlations, which cost more, from a sample."""
    outputs, width, dtype = samples.outputs, samples.width, samples.dtype
    mass, drawn_mass = torch.zeros(2, outputs, 1, dtype=dtype)
    first, second, drawn_first = torch.zeros(3, outputs, width, dtype=dtype)
    products = torch.zeros(width, width, dtype=dtype) if width <= LARGEST_FACTOR else None
    confusion = torch.zeros(outputs, outputs, dtype=dtype) if samples.is_coupled else None
    for part in samples.read_every_row():
        if confusion is not None and part.coupling is not None:
            confusion.addmm_(part.coupling, part.coupling.T)
        squares = part.inputs.square()
        mass += part.curvature.sum(1, keepdim=True)
        first += product(part.curvature, part.inputs)
        second += product(part.curvature, squares)
        if products is not None:
            inputs, curvature = _draw(part, squares.mean(1), samples.drawn_per_mass)
            drawn_mass += curvature.sum(1, keepdim=True)
            drawn_first += product(curvature, inputs)
            products += product(inputs.T * curvature.sum(0), inputs)

    mass, first, second = (samples.total(each).double() for each in (mass, first, second))
    means = first / mass.clamp(min=_TINY)
    scatter = (second - first * means).clamp_(min=0)
    variances = (scatter.sum(0) / mass.sum().clamp(min=_TINY)).to(dtype)
    values, vectors = variances, None
    if products is not None:
        drawn_mass, drawn_first, products = map(samples.total, (drawn_mass, drawn_first, products))
        products.addmm_(drawn_first.T, drawn_first / drawn_mass.clamp(min=_TINY), alpha=-1)
        products /= drawn_mass.sum().clamp(min=_TINY)
        variances = variances.maximum(products.diagonal())
        values, vectors = _eigen(products.diagonal_scatter(variances))
    confusion = None if confusion is None else samples.total(confusion).double()
    return SharedCorrelations(mass, means, scatter, variances, values, vectors, samples.tied, confusion)


def _decoupling(confusion: Tensor, ridge: float) -> Tensor:
    """M, such that M D⁻¹ Mᵀ inverts the logits' mean Hessian, whose diagonal is D. A common shift is left alone."""
    between = confusion.clone().fill_diagonal_(0)
    own = between.sum(1)
    hessian = (own + ridge).diag() - between + own.outer(own) / own.sum().clamp(min=_TINY)
    roots = (own + ridge).sqrt()
    values, vectors = torch.linalg.eigh(hessian / roots.outer(roots))
    root: Tensor = (vectors * values.clamp(min=_LEAST_COUPLED).rsqrt()) @ vectors.T
    return root * roots / roots[:, None]


def _draw(part: RowCurvatures, sizes: Tensor, drawn_per_mass: float | None) -> tuple[Tensor, Tensor]:
    """Rows in proportion to their share of the Hessian's trace, which keeps those in which a rare feature fires."""
    if drawn_per_mass is None:
        return part.inputs, part.curvature
    chances = (part.curvature.sum(0) * sizes * drawn_per_mass).clamp_(max=1)
    kept = (part.lots < chances).nonzero()[:, 0]
    return part.inputs[kept], part.curvature[:, kept] / chances[kept]


def _dots(first: Tensor, second: Tensor) -> Tensor:
    """One for each output, which is the last axis but one."""
    return (first * second).sum(-1).view(-1, first.shape[-2]).sum(0)[:, None]


def _eigen(matrix: Tensor) -> tuple[Tensor, Tensor]:
    try:
        values, vectors = torch.linalg.eigh(matrix)
    except RuntimeError:
        # Single precision can fail to converge where many features are dead.
        values, vectors = (part.to(matrix.dtype) for part in torch.linalg.eigh(matrix.double()))
    return values.clamp(min=0), vectors
