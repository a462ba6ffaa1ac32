"""95 % intervals in closed form, for figures that are means over rows or behave like one."""

import math
from statistics import NormalDist

import numpy as np
from scipy.special import stdtrit

from ic_tool.metrics.outcomes import Floats
from ic_tool.metrics.values import Interval

Z = 1.959963984540054
UNKNOWN = Interval(math.nan, math.nan)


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


def accuracy_interval(accuracy: Floats, *, grouped: bool = False, cases: int | None = None) -> Interval:
    """From each row's accuracy. A row with many labels counts for as many rows as its steadiness is worth.

    It serves any share. `cases` is the number of rows that it is a share of, where that is not all of them.
    """
    share, variance = float(accuracy.mean().clip(0, 1)), float(accuracy.var())
    if variance <= 1e-12 or not 0 < share < 1:
        return share_interval(share, min(len(accuracy), cases or len(accuracy)))
    worth = len(accuracy) * share * (1 - share) / variance
    return share_interval(share, worth / few_groups(len(accuracy)) ** 2 if grouped else worth)


def widened(value: float, interval: Interval, looks: int) -> Interval:
    """So that of so many looks, chance puts the truth past a given end of any of them 5 % of the time at most."""
    times = max(NormalDist().inv_cdf(1 - 0.05 / looks) / Z, 1.0)
    return Interval(*(value + times * (end - value) for end in interval))


def few_groups(count: int) -> float:
    """How much wider a normal interval must be when its spread is estimated from so many groups."""
    return _student(count - 1) / Z * math.sqrt(count / (count - 1)) if count > 1 else 1.0


def accuracy_change_interval(change: Floats, step: float) -> Interval:
    """Agresti and Min's paired interval: half a change of `step` is added each way, so that few prove little."""
    rows, value = len(change) + 2, float(change.mean())
    centre = float(change.sum()) / rows
    reach = Z * math.sqrt(((float(change @ change) + step**2) / rows - centre**2) / rows)
    return Interval(max(min(centre - reach, value), -1.0), min(max(centre + reach, value), 1.0))


def _student(freedom: int) -> float:
    return float(stdtrit(freedom, 0.975))
