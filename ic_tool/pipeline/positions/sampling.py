"""Choosing the positions of a row that a fit sees, each with the number of positions that it stands for."""

import torch
from torch import Tensor

_LEAST_DOUBT = 0.05


def sample_positions(logits: Tensor, targets: Tensor, count: float, seed: int) -> tuple[Tensor, Tensor]:
    """From (outputs, positions) and (labels, positions).

    Half of the sample is shared evenly among the row's classes, so that rare ones are kept. Everywhere, a position is
    the likelier the more the model doubts its label, since those carry the loss.
    """
    labelled = (targets >= 0).any(0).nonzero()[:, 0]
    if len(labelled) <= count:
        return labelled, torch.ones(len(labelled), dtype=torch.float64)
    if len(logits) > len(targets):
        classes = targets[0].clamp(min=0)
        doubt = 1 - (logits.gather(0, classes[None])[0] - logits.logsumexp(0)).exp()
    else:  # sigmoids: a position counts as of the rarest label that it has
        rarity = (targets == 1).sum(1).argsort(descending=True).argsort() + 1
        classes = ((targets == 1) * rarity[:, None]).amax(0)
        doubt = (logits.sigmoid() - targets).abs().where(targets >= 0, 0).amax(0)
    classes, sizes = classes[labelled], doubt[labelled].double() + _LEAST_DOUBT
    totals = classes.bincount(sizes)
    chances = count / 2 * sizes * (1 / (totals[classes] * totals.count_nonzero()) + 1 / sizes.sum())
    chosen = systematic_sample(chances.clamp_(max=1), seed)
    return labelled[chosen], 1 / chances[chosen]


def systematic_sample(chances: Tensor, seed: int) -> Tensor:
    """Each place appears as often as its chance says, to within one."""
    ends, start = chances.cumsum(0), torch.rand(1, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    marks = start + torch.arange(int(ends[-1]) + 1)
    return torch.searchsorted(ends, marks[marks < ends[-1]], right=True)
