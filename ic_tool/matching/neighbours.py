"""Neighbouring rows that are alike, as the frames of a video, the slices of a scan or a document's sentences are."""

import math

import torch
from torch import Tensor

from ic_tool.data.rows import Rows

_FEWEST_RUNS = 10


def scenes_in(means: Tensor) -> float | None:
    """How many independent rows these are worth, by the correlation between each one's mean logits and the next's.

    None unless that is three standard errors above 0.
    """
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
