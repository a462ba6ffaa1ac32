"""Reliability diagrams over confidence histograms; for regression, predicted against actual."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator

from ic_tool.metrics.catalogue import METRICS
from ic_tool.metrics.numbers import figure_text
from ic_tool.metrics.results import Result
from ic_tool.report.figures.rates import draw_coverage, draw_positive_class
from ic_tool.report.figures.style import (
    BLUE,
    GREY,
    INK,
    PALE_BLUE,
    RED,
    annotate,
    panels,
    percent_ticks,
    short_name,
    tick_format,
)
from ic_tool.report.record import Record

_OVER, _UNDER = "#f2b58a", BLUE
_FEW_ROWS = 10  # a bin with fewer is mostly noise, and is drawn faint


def draw_reliability(report: Record, results: Sequence[Result]) -> Figure:
    """`results` side by side, on axes that would suit any of the report's."""
    if report.reference.positive_reliability:
        return draw_positive_class(report, results)
    if report.reference.coverage_curve:
        return draw_coverage(report, results)
    if report.is_quantity:
        figure, places = panels(len(results), height=3.2)
        for place, result in zip(places, results, strict=True):
            _draw_scatter(figure.add_subplot(place), result, _value_range(report), report.reference.metrics["rmse"])
        return figure
    figure, places = panels(len(results), height=4.3)
    tallest = max(max(_shares(result)) for result in report.results)
    for place, result in zip(places, results, strict=True):
        halves = place.subgridspec(2, 1, height_ratios=(5, 2))
        above = figure.add_subplot(halves[0])
        _draw_diagram(above, result)
        _draw_histogram(figure.add_subplot(halves[1], sharex=above), result, tallest)
    return figure


def _draw_diagram(axes: Axes, result: Result) -> None:
    edge = _edge_width(result)
    for each in (each for each in result.reliability if each.rows):
        left, width, sure = each.low, each.high - each.low, each.rows >= _FEW_ROWS
        lower, upper = sorted((each.actual, each.predicted))
        opacity = 1.0 if sure else 0.25
        gap = _OVER if each.predicted > each.actual else _UNDER
        for bottom, top, colour in ((0, lower, PALE_BLUE), (lower, upper, gap)):
            bar = Rectangle((left, bottom), width, top - bottom, fc=colour, ec="white", lw=edge, alpha=opacity)
            axes.add_patch(bar)
        if sure and edge:
            axes.vlines(left + width / 2, *each.interval, color=INK, linewidth=0.7)
    axes.plot([0, 1], [0, 1], color=INK, linestyle=(0, (4, 3)), linewidth=0.8)
    axes.set(xlim=(0, 1), ylim=(0, 1), ylabel="Boxes that match" if result.per_category else "Accuracy")
    axes.tick_params(labelbottom=False)
    axes.set_title(short_name(result.name), pad=16, weight="bold")
    assert result.noise_floor is not None
    figures = f"ECE {result.metrics['ece']:.4f}, noise floor {result.noise_floor.mean:.4f}"
    axes.text(0.5, 1.025, figures, transform=axes.transAxes, ha="center", fontsize=8)
    key = [Patch(color=_OVER, label="Over-confident"), Patch(color=_UNDER, label="Under-confident")]
    if any(0 < each.rows < _FEW_ROWS for each in result.reliability):
        key.append(Patch(color=PALE_BLUE, alpha=0.25, lw=0, label=f"Under {_FEW_ROWS} rows"))
    axes.legend(handles=key, loc="upper left", handlelength=0.9, labelspacing=0.35, frameon=True, edgecolor="none")


def _draw_histogram(axes: Axes, result: Result, tallest: float) -> None:
    lows, width = [each.low for each in result.reliability], 1 / len(result.reliability)
    axes.bar(lows, _shares(result), width, align="edge", color="#b9c1cb", ec="white", lw=_edge_width(result))
    means = ("base_rate", "mean_probability") if result.per_category else ("accuracy", "mean_confidence")
    for name, colour, dashes in zip(means, (BLUE, RED), ("-", "--"), strict=True):
        label = f"{METRICS[name].label} {result.metrics[name]:.1%}"
        axes.axvline(result.metrics[name], color=colour, linestyle=dashes, linewidth=1.1, label=label, clip_on=False)
    counted = "Boxes" if result.per_category else "Positions" if result.per_class else "Rows"
    axes.set(xlabel="Confidence", ylabel=counted, ylim=(0, tallest * 1.05))
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    axes.yaxis.set_major_formatter(percent_ticks())
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, columnspacing=1, borderaxespad=0, borderpad=0.2)


def _edge_width(result: Result) -> float:
    """Lines between very many bars would hide them."""
    return 0.5 if len(result.reliability) <= 30 else 0.0


def _draw_scatter(axes: Axes, result: Result, span: tuple[float, float], size: float) -> None:
    assert result.scatter is not None
    opacity = min(max(12 / len(result.scatter.actual) ** 0.5, 0.25), 0.9)
    axes.scatter(result.scatter.predicted, result.scatter.actual, s=5, c=BLUE, alpha=opacity, lw=0, rasterized=True)
    axes.plot(span, span, color=GREY, linestyle=(0, (4, 3)), linewidth=0.9)
    means = np.array([(each.predicted, each.actual) for each in result.reliability]).T
    axes.plot(*means, color=RED, marker="o", markersize=3, linewidth=1.2, label="Mean of actual")
    axes.set(xlim=span, ylim=span, xlabel="Predicted", ylabel="Actual", aspect="equal")
    axes.set_title(short_name(result.name), weight="bold")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(tick_format(max(map(abs, span))))
    figures = [METRICS[name] for name in ("rmse", "e_avg", "slope")]
    annotate(axes, "\n".join(f"{m.label} {figure_text(m, result.metrics[m.name], like=size)}" for m in figures))
    axes.legend(loc="lower right", handlelength=1.6)


def _shares(result: Result) -> list[float]:
    total = sum(each.rows for each in result.reliability)
    return [each.rows / total for each in result.reliability]


def _value_range(report: Record) -> tuple[float, float]:
    """Every target, and all but the wildest predictions."""
    scatters = [result.scatter for result in report.results if result.scatter]
    ends = [np.quantile(each.predicted, [0.002, 0.998], method="nearest") for each in scatters]
    values = np.concatenate([scatters[0].actual, *ends])
    margin = 0.04 * float(np.ptp(values)) or max(abs(float(values[0])), 1.0) / 2
    return float(values.min()) - margin, float(values.max()) + margin
