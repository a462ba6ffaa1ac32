"""Calibration errors that group rows by confidence."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ic_tool.metrics.outcomes import Credit, Floats, Integers, weigh


def equal_width(confidence: Floats, bins: int) -> Integers:
    """Each row's bin. Bins are [low, high), but the last holds 1 too."""
    return np.clip((confidence * bins).astype(np.int64), 0, bins - 1)


def equal_mass(values: NDArray[Any], bins: int, weights: Floats | None = None) -> Integers:
    """Each row's bin. Equal values share one, so that the order of the rows cannot matter."""
    if weights is None:
        edges = np.sort(values)[np.arange(1, bins) * len(values) // bins]
    else:
        edges = weighted_quantiles(values, np.arange(1, bins) / bins, weights)
    return np.searchsorted(edges, values, side="right")


def weighted_quantiles(values: NDArray[Any], levels: Floats, weights: Floats) -> NDArray[Any]:
    """For each level, the least value with more than that share of the weight at or below it."""
    order = np.argsort(values)
    below = np.cumsum(weights[order])
    places = np.searchsorted(below, levels * below[-1] * (1 + 1e-11), side="right")
    return np.asarray(values[order[places.clip(max=len(values) - 1)]])


def calibration_error(confidence: Floats, correct: Credit, place: Integers, weights: Floats | None = None) -> float:
    """Weights have a mean of 1, here and below."""
    return float(np.abs(np.bincount(place, weigh(confidence - correct, weights))).sum() / len(place))


def maximum_error(confidence: Floats, correct: Credit, place: Integers, weights: Floats | None = None) -> float:
    sizes = np.bincount(place, weights)
    return float(np.abs(np.bincount(place, weigh(confidence - correct, weights))[sizes > 0] / sizes[sizes > 0]).max())
