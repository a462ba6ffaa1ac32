"""How far rows with no labels lie from the labelled ones."""

import math
from dataclasses import dataclass

import numpy as np

from ic_tool.metrics.outcomes import Floats

LEAST_DISTANCE = 0.05  # between two distributions: with many rows, a smaller one is sure but harmless
_FALSE_ALARMS = 0.002


@dataclass(frozen=True)
class Move:
    """Of one input column, or of one category's share."""

    name: str
    distance: float
    labelled: float  # its mean
    unlabeled: float


@dataclass(frozen=True)
class Drift:
    source: str
    rows: int
    differs: bool
    distance: float  # the largest
    columns: tuple[Move, ...]  # that clearly moved, the furthest first
    metric: str  # that the model has an expectation of
    expected: float
    caveat: str | None  # why that cannot be relied on


def distance_between(first: Floats, second: Floats, first_weights: Floats, second_weights: Floats) -> float:
    """Kolmogorov and Smirnov's: the largest gap between the two distribution functions."""
    rank = np.unique(np.concatenate([first, second]), return_inverse=True)[1]
    steps = np.concatenate([first_weights / first_weights.sum(), -second_weights / second_weights.sum()])
    return float(np.abs(np.bincount(rank, steps).cumsum()).max())


def clear_distance(first_rows: float, second_rows: float, looks: int) -> float:
    """The least that counts as a move, in any of so many looks at so many independent rows."""
    return max(math.sqrt(math.log(2 * looks / _FALSE_ALARMS) / 2 * (1 / first_rows + 1 / second_rows)), LEAST_DISTANCE)
