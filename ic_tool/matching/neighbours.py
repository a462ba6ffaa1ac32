"""Neighbouring rows that are alike, as the frames of a video, the slices of a scan or a document's sentences are."""

import math

import torch
from torch import Tensor

from ic_tool.data.rows import Rows
from ic_tool.matching.growing import Columns

_FEWEST_RUNS = 10


def scenes_in(drawn: Columns, rows: int) -> float | None:
    """How many independent rows these are worth, by the correlation between each one's mean features and the next's.

    None unless that is three standard errors above 0.
    """
    features, weights, owners = drawn["features"], drawn["weights"], drawn["owners"]
    sums = features.new_zeros(rows, features.shape[1])
    for block in torch.arange(len(owners)).split(4096):
        sums.index_add_(0, owners[block], features[block] * weights[block, None].to(features.dtype))
    sizes = owners.bincount(weights, rows)
    means = sums[sizes > 0] / sizes[sizes > 0, None]
    centred = means - means.mean(0)
    correlation = float((centred[1:] * centred[:-1]).sum() / centred.square().sum())
    return len(means) * (1 - correlation) / (1 + correlation) if correlation > 3 / math.sqrt(len(means)) else None


def groups_of(rows: Rows, *, in_runs: bool) -> Tensor:
    """Folds that mixed such neighbours would favour a refit that learns the scene."""
    numbers = torch.arange(len(rows))
    if not in_runs:
        return numbers if rows.groups is None else rows.groups
    runs = numbers * min(len(rows), max(_FEWEST_RUNS, math.isqrt(len(rows)))) // len(rows)
    return runs if rows.copies is None else runs[rows.copies]
