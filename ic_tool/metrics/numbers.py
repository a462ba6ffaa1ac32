"""Figures as people read them."""

import math

from ic_tool.metrics.catalogue import Metric
from ic_tool.metrics.values import Interval

MISSING = "n/a"


def figure_text(metric: Metric, value: float, *, signed: bool = False, like: float | None = None) -> str:
    """`like` is a figure in the same units, whose precision a regression figure follows."""
    if metric.percent and math.isfinite(value):
        return f"{_fixed(100 * value, 2, signed)}%"
    return _number(metric, value, value if like is None else like, 0, signed)


def interval_text(metric: Metric, interval: Interval, *, signed: bool = False, like: float | None = None) -> str:
    """One digit shorter than the figure, unless that would hide the interval's width."""
    if not all(map(math.isfinite, interval)):
        return MISSING
    width = interval.high - interval.low
    if metric.percent:
        return " to ".join(_fixed(100 * end, 1 if width > 0.003 else 2, signed) for end in interval)
    like = max(map(abs, interval)) if like is None else like
    fewer = 1 if width > 30 * 10.0 ** -_decimals(metric, like) else 0
    return " to ".join(_number(metric, end, like, fewer, signed) for end in interval)


def quantity_text(value: float, like: float) -> str:
    """A number in the data's units, with as many decimals as give `like` four digits."""
    return _fixed(value, _decimals_for_size(like), signed=False)


def _number(metric: Metric, value: float, like: float, fewer: int, signed: bool) -> str:
    return _fixed(value, max(_decimals(metric, like) - fewer, 0), signed)


def _decimals(metric: Metric, like: float) -> int:
    return _decimals_for_size(like) if metric.in_units else 4


def _decimals_for_size(size: float) -> int:
    return max(3 - math.floor(math.log10(abs(size))), 0) if size and math.isfinite(size) else 4


def _fixed(value: float, decimals: int, signed: bool) -> str:
    if not math.isfinite(value):
        return MISSING if math.isnan(value) else str(value)
    sign = "+" if signed and value else ""
    if value and (decimals > 7 or abs(value) >= 1e9):
        return f"{value:{sign}.2e}"
    value = value if sign or round(value, decimals) else 0.0  # no "-0.00"
    return f"{value:{sign},.{decimals if decimals <= 7 else 0}f}"
