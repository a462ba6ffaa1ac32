"""How many times less some rows tell than as many independent rows of equal weight would (Kish's design effect)."""

import math

import torch

from ic_tool.core.head import Head
from ic_tool.fit.fit_data import FitData
from ic_tool.fit.solvers.parameterisations import Layer
from ic_tool.metrics.intervals import few_groups


def design_effect(rows: FitData, head: Head) -> float:
    """Rows of a group count as one as far as they pull the same way: on the head's bias, or on its scale."""
    table, layer = rows.scored, Layer.of(head).to(rows.table.dtype)
    if table.group_starts is None and next(iter(table)).weights is None:
        return 1.0
    starts = torch.arange(table.rows + 1) if table.group_starts is None else table.group_starts
    count = int((starts < table.rows).sum())
    sums, sizes = torch.zeros(count, head.outputs + 1, dtype=torch.float64), torch.zeros(count, dtype=torch.float64)
    squares = torch.zeros(head.outputs + 1, dtype=torch.float64)
    for block in table:
        logits, group = layer.logits(block.inputs), torch.searchsorted(starts, block.draws, right=True) - 1
        residuals = rows.loss.with_gradient(logits.clone(), block.targets)[1]
        pulls = torch.cat([residuals, (residuals * logits).sum(0, keepdim=True)]).double()
        squares += block.weigh(pulls.square()).sum(1)
        sums.index_add_(0, group, block.weigh(pulls).T)
        sizes.index_add_(0, group, block.weigh(torch.ones(len(block), dtype=torch.float64)))

    # A pull that all groups share is the miscalibration itself, and no sign of dependence.
    mean = sums.sum(0) / sizes.sum()
    between, within = sums.addr_(sizes, mean, alpha=-1).square_().sum(0), squares - sizes.sum() * mean.square()
    ratios = torch.stack([between[:-1].sum() / within[:-1].sum(), between[-1] / within[-1]])
    worst = float(sizes.square().sum() / sizes.sum())
    estimate = float(ratios.nan_to_num(worst, worst).max())
    estimate *= max(
        1 + math.sqrt(8 / count), few_groups(count) ** 2
    )  # two standard errors up, or as far as Student's t
    return max(1.0, min(estimate, worst))
