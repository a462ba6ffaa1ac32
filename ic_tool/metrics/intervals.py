"""95 % intervals in closed form, for figures that are means over rows or behave like one."""

import math

import numpy as np

from ic_tool.metrics.outcomes import Floats
from ic_tool.metrics.values import Interval

Z = 1.959963984540054
UNKNOWN = Interval(math.nan, math.nan)
_SMALL_STUDENT = (12.7062, 4.3027, 3.1824, 2.7764)


def mean_interval(value: float, influence: Floats) -> Interval:
    """Student's interval around `value`, which varies as the mean of `influence` does.

    Losses have a long tail, and a sample that misses it understates both mean and spread. So the side of the tail
    is widened by the first Cornish-Fisher term. The other is not narrowed: a sample's skewness is too unsteady.
    """
    rows = len(influence)
    if rows < 2 or not math.isfinite(value) or not np.isfinite(influence).all():
        return UNKNOWN
    centred = influence - influence.mean()
    spread = math.sqrt(centred @ centred / (rows - 1))
    if spread == 0:
        return Interval(value, value)
    centred /= spread
    lean = float(np.square(centred) @ centred) / rows**1.5 * (2 * Z**2 + 1) / 6
    reach, error = _student(rows - 1), spread / math.sqrt(rows)
    return Interval(value - (reach + max(-lean, 0)) * error, value + (reach + max(lean, 0)) * error)


def share_interval(share: float, rows: float) -> Interval:
    """Wilson's interval."""
    pull = Z**2 / rows
    centre = (share + pull / 2) / (1 + pull)
    reach = Z * math.sqrt(share * (1 - share) / rows + pull / (4 * rows)) / (1 + pull)
    return Interval(min(max(centre - reach, 0.0), share), max(min(centre + reach, 1.0), share))


def accuracy_interval(accuracy: Floats) -> Interval:
    """From each row's accuracy. A row with many labels counts for as many rows as its steadiness is worth."""
    share, variance = float(accuracy.mean()), float(accuracy.var())
    return share_interval(share, len(accuracy) * (share * (1 - share) / variance if variance > 1e-12 else 1))


def accuracy_change_interval(change: Floats, decisions: int) -> Interval:
    """Agresti and Min's paired interval: half a decision is added each way, so that few changes prove little."""
    rows, value = len(change) + 2, float(change.mean())
    centre = float(change.sum()) / rows
    reach = Z * math.sqrt(((float(change @ change) + 1 / decisions**2) / rows - centre**2) / rows)
    return Interval(max(min(centre - reach, value), -1.0), min(max(centre + reach, value), 1.0))


def _student(freedom: int) -> float:
    """The 97.5 % point of Student's t, to three decimals."""
    if freedom <= len(_SMALL_STUDENT):
        return _SMALL_STUDENT[freedom - 1]
    return Z + 2.372271 / freedom + 2.822499 / freedom**2 + 2.555850 / freedom**3 + 1.589534 / freedom**4
