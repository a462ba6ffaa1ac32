"""A claimed probability against the rate that was seen: of the positive class, or of targets below a quantile."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from ic_tool.metrics.catalogue import METRICS
from ic_tool.metrics.numbers import figure_text
from ic_tool.metrics.results import Result
from ic_tool.metrics.values import Interval
from ic_tool.report.figures.style import BLUE, GREY, annotate, panels, percent_ticks, short_name
from ic_tool.report.record import Record

_RARE = 0.1  # a class below this share gets logarithmic axes
_LOWEST = 1e-6


def draw_positive_class(report: Record, results: Sequence[Result]) -> Figure:
    figure, places = panels(len(results), height=3.2)
    name, least = short_name(report.positive_class or "yes", 16), 0.0
    if report.reference.metrics["base_rate"] < _RARE:
        least = max(min(one.positive_reliability[0].predicted for one in report.results) / 2, _LOWEST)
    for place, result in zip(places, results, strict=True):
        axes, bins = figure.add_subplot(place), result.positive_reliability
        if least:
            axes.set(xscale="log", yscale="log")
        _draw_rates(axes, report, result, [(each.predicted, each.actual, each.interval) for each in bins], least)
        axes.set(xlabel=f'Probability of "{name}"', ylabel=f'Rate of "{name}"')
    return figure


def draw_coverage(report: Record, results: Sequence[Result]) -> Figure:
    figure, places = panels(len(results), height=3.2)
    for place, result in zip(places, results, strict=True):
        axes = figure.add_subplot(place)
        _draw_rates(
            axes, report, result, [(each.level, each.share, each.interval) for each in result.coverage_curve], 0
        )
        axes.set(xlabel="Level of the quantile", ylabel="Targets below it")
    return figure


def _draw_rates(
    axes: Axes, report: Record, result: Result, points: Sequence[tuple[float, float, Interval]], least: float
) -> None:
    """What falls below logarithmic axes is drawn on their edge."""
    claimed, seen, low, high = (
        [max(value, least) for value in each] for each in zip(*((x, y, *ends) for x, y, ends in points), strict=True)
    )
    axes.plot([least, 1], [least, 1], color=GREY, linestyle=(0, (4, 3)), linewidth=0.9)
    axes.vlines(claimed, low, high, color=BLUE, linewidth=0.8)
    axes.plot(claimed, seen, color=BLUE, marker="o", markersize=3.5, linewidth=1.2, clip_on=False)
    axes.set(xlim=(least, 1), ylim=(least, 1), aspect="equal")
    axes.set_title(short_name(result.name), weight="bold")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(percent_ticks())
        axis.set_minor_locator(NullLocator())
    shown = [
        METRICS[name]
        for name in ("ece", "mean_probability", "base_rate", "coverage", "width")
        if name in result.metrics
    ]
    like = report.reference.metrics.get("rmse")
    annotate(
        axes, "\n".join(f"{each.label} {figure_text(each, result.metrics[each.name], like=like)}" for each in shown)
    )
