"""Headline figures along an axis."""

from collections.abc import Iterable

from ic_tool.core.curves import Curve
from ic_tool.core.predictions import Predictions
from ic_tool.metrics.scores import headline


def curve_of(name: str, axis: str, points: Iterable[tuple[int, Predictions]], bins: int) -> Curve:
    figures = {step: headline(predictions, bins) for step, predictions in points}
    names = next(iter(figures.values()))
    return Curve(name, axis, tuple(figures), {each: tuple(point[each] for point in figures.values()) for each in names})
