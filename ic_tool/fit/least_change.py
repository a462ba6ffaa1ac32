"""The weights that give a fitted change where a model answers, and do the least at its other positions.

A fit wants the logits to move by Δh + c at a prompt's last position. A language model's head has no bias for c, and
meets every other token too. So the rows move by the D that minimises

    E_last |Dh − Δh − c|² + WEIGHT × E_other |Dh|²

Both expectations come from fewer rows than h may have features, so their covariances are shrunk to their diagonals.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ic_tool.core.head import Head

WEIGHT = 0.01
_LEAST_SHRINKAGE, _JITTER = 1e-3, 1e-10


@dataclass(frozen=True, eq=False)
class _Moments:
    """E hhᵀ = factorᵀ factor + diag(diagonal)"""

    mean: Tensor  # (width,)
    factor: Tensor  # (rows + 1, width)
    diagonal: Tensor  # (width,)

    @staticmethod
    def of(states: Tensor) -> "_Moments":
        mean = states.double().mean(0)
        centred = (states - mean) / len(states) ** 0.5
        variance = centred.square().sum(0)
        share = _shrinkage(centred[:, variance > 0] / variance[variance > 0].sqrt())
        return _Moments(mean, torch.cat([centred.mul_((1 - share) ** 0.5), mean[None]]), share * variance)


@dataclass(frozen=True, eq=False)
class LeastChange:
    last: _Moments
    cholesky: Tensor  # (width, width)

    @staticmethod
    def of(last: Tensor, others: Tensor | None) -> "LeastChange":
        """Both are the head's inputs, (positions, width)."""
        own = _Moments.of(last)
        matrix = own.factor.T @ own.factor
        matrix.diagonal().add_(own.diagonal)
        if others is not None:
            other = _Moments.of(others)
            matrix.addmm_(other.factor.T, other.factor, alpha=WEIGHT).diagonal().add_(other.diagonal, alpha=WEIGHT)
        matrix.diagonal().mul_(1 + _JITTER).add_(_JITTER**2 * float(matrix.diagonal().max()) + 1e-300)
        return LeastChange(own, torch.linalg.cholesky(matrix))

    def weight_for(self, change: Head) -> Tensor:
        """(outputs, width)"""
        last, wanted = self.last, change.weight
        target = wanted @ last.factor.T @ last.factor + wanted * last.diagonal
        if change.bias is not None:
            target += change.bias[:, None] * last.mean
        return torch.cholesky_solve(target.T, self.cholesky).T


def _shrinkage(standard: Tensor) -> float:
    """Ledoit and Wolf's, toward the identity. The columns of `standard` are centred, with a norm of 1."""
    rows, width = standard.shape
    size = float((standard @ standard.T if rows < width else standard.T @ standard).square().sum())
    noise = float(standard.square().sum(1).square().sum()) - size / rows
    return min(1.0, max(noise / (size - width), _LEAST_SHRINKAGE)) if size > width * (1 + 1e-9) else 1.0
