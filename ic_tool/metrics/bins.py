"""Calibration errors that group rows by confidence."""

import numpy as np

from ic_tool.metrics.outcomes import Credit, Floats, Integers


def equal_width(confidence: Floats, bins: int) -> Integers:
    """Each row's bin. Bins are [low, high), but the last holds 1 too."""
    return np.clip((confidence * bins).astype(np.int64), 0, bins - 1)


def equal_mass(values: Floats, bins: int) -> Integers:
    """Each row's bin. Equal values share one, so that the order of the rows cannot matter."""
    edges = np.sort(values)[np.arange(1, bins) * len(values) // bins]
    return np.searchsorted(edges, values, side="right")


def calibration_error(confidence: Floats, correct: Credit, place: Integers) -> float:
    return float(np.abs(np.bincount(place, confidence - correct)).sum() / len(place))


def maximum_error(confidence: Floats, correct: Credit, place: Integers) -> float:
    gaps = np.bincount(place, confidence - correct) / np.maximum(np.bincount(place), 1)
    return float(np.abs(gaps).max())
