"""Choosing some of a row's labelled positions, each with the number of positions that it stands for."""

from collections.abc import Callable

import torch
from torch import Tensor

from ic_tool.core.predictions import systematic_sample

_LEAST_DOUBT = 0.05
_CANDIDATES = 16  # for each position that is chosen by its loss


def sample_positions(
    kinds: Tensor, labelled: Tensor, count: float, seed: int, losses: Callable[[Tensor], Tensor] | None = None
) -> tuple[Tensor, Tensor]:
    """`kinds` has each position's class. Half of the sample is shared evenly among those, so that rare ones are kept.

    With `losses`, a position is the likelier the more the model doubts its label, since those carry a fit.
    """
    points = labelled.nonzero()[:, 0]
    weights = torch.ones(len(points), dtype=torch.float64)
    if len(points) > (candidates := count * _CANDIDATES if losses else count):
        points, weights = _draw(points, weights, kinds[points], weights, candidates, seed)
    if losses and len(points) > count:
        doubt = 1 - losses(points).double().neg().exp()
        points, weights = _draw(points, weights, kinds[points], weights * (doubt + _LEAST_DOUBT), count, seed + 2**32)
    return points, weights


def _draw(
    points: Tensor, weights: Tensor, kinds: Tensor, sizes: Tensor, count: float, seed: int
) -> tuple[Tensor, Tensor]:
    totals = kinds.bincount(sizes)
    chances = (count / 2 * (1 / (totals * totals.count_nonzero()) + 1 / totals.sum()))[kinds].mul_(sizes).clamp_(max=1)
    chosen = systematic_sample(chances, seed)
    return points[chosen], weights[chosen] / chances[chosen]
