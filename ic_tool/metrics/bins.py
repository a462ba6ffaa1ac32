"""Rows grouped by confidence."""

import numpy as np

from ic_tool.metrics.outcomes import Flags, Floats, Integers


def equal_width(confidence: Floats, bins: int) -> Integers:
    """Each row's bin. Bins are [low, high), but the last holds 1 too."""
    return np.clip((confidence * bins).astype(np.int64), 0, bins - 1)


def calibration_error(confidence: Floats, correct: Flags, place: Integers) -> float:
    return float(np.abs(np.bincount(place, confidence - correct)).sum() / len(place))
