"""Reliability diagrams over confidence histograms; for regression, predicted against actual."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ic_tool.core.choices import Task
from ic_tool.metrics.catalogue import METRICS
from ic_tool.metrics.numbers import figure_text
from ic_tool.report.figures.style import BLUE, GREY, INK, PALE_BLUE, RED, annotate, panels, short_name, tick_format
from ic_tool.report.report import Report, Result


def draw_reliability(report: Report, results: Sequence[Result]) -> Figure:
    """`results` side by side, on axes that would suit any of the report's."""
    if report.task is Task.REGRESSION:
        figure, places = panels(len(results), height=3.2)
        for place, result in zip(places, results, strict=True):
            _draw_scatter(figure.add_subplot(place), result, _value_range(report), report.reference.metrics["rmse"])
        return figure
    figure, places = panels(len(results), height=4.1)
    tallest = max(max(_shares(result)) for result in report.results)
    for place, result in zip(places, results, strict=True):
        halves = place.subgridspec(2, 1, height_ratios=(5, 2))
        above = figure.add_subplot(halves[0])
        _draw_diagram(above, result)
        _draw_histogram(figure.add_subplot(halves[1], sharex=above), result, tallest)
    return figure


def _draw_diagram(axes: Axes, result: Result) -> None:
    bins = [each for each in result.reliability if each.rows]
    width, few = bins[0].high - bins[0].low, len(result.reliability) <= 30
    centres = np.array([each.low + width / 2 for each in bins])
    actual, predicted = np.array([(each.actual, each.predicted) for each in bins]).T
    low, high = np.array([each.interval for each in bins]).T
    axes.bar(centres, actual, width, color=PALE_BLUE, edgecolor="white", linewidth=0.6 * few, label="Accuracy")
    gap = {"facecolor": (RED, 0.22), "edgecolor": (RED, 0.9), "linewidth": 0.5 * few, "label": "Gap to confidence"}
    axes.bar(centres, predicted - actual, width * 0.96, bottom=actual, **gap)
    if few:
        axes.vlines(centres, low, high, color=INK, linewidth=0.7, alpha=0.6)
    axes.plot([0, 1], [0, 1], color=INK, linestyle=(0, (4, 3)), linewidth=0.8)
    axes.set(xlim=(0, 1), ylim=(0, 1), ylabel="Accuracy", title=short_name(result.name))
    axes.tick_params(labelbottom=False)
    assert result.noise_floor is not None
    annotate(axes, f"ECE {result.metrics['ece']:.4f}\nNoise floor {result.noise_floor.mean:.4f}")
    axes.legend(loc="upper left", bbox_to_anchor=(0.01, 0.85), handlelength=1, borderaxespad=0.2, labelspacing=0.3)


def _draw_histogram(axes: Axes, result: Result, tallest: float) -> None:
    bins = result.reliability
    width = bins[0].high - bins[0].low
    edge = {"edgecolor": "white", "linewidth": 0.6 * (len(bins) <= 30)}
    axes.bar([each.low for each in bins], _shares(result), width, align="edge", color="#b9c1cb", **edge)
    for name, colour, dashes in (("accuracy", BLUE, "-"), ("mean_confidence", RED, (0, (3, 2)))):
        label = f"{METRICS[name].label} {result.metrics[name]:.1%}"
        axes.axvline(result.metrics[name], color=colour, linestyle=dashes, linewidth=1.1, label=label, clip_on=False)
    axes.set(xlabel="Confidence", ylabel="Rows", ylim=(0, tallest * 1.05))
    axes.yaxis.set_major_locator(MaxNLocator(3))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    side = "left" if result.metrics["mean_confidence"] > 0.5 else "right"
    axes.legend(loc=f"upper {side}", handlelength=1.4, borderaxespad=0.3, labelspacing=0.3)


def _draw_scatter(axes: Axes, result: Result, span: tuple[float, float], size: float) -> None:
    assert result.scatter is not None
    opacity = min(max(12 / len(result.scatter.actual) ** 0.5, 0.25), 0.9)
    axes.scatter(result.scatter.predicted, result.scatter.actual, s=5, c=BLUE, alpha=opacity, lw=0, rasterized=True)
    axes.plot(span, span, color=GREY, linestyle=(0, (4, 3)), linewidth=0.9)
    means = np.array([(each.predicted, each.actual) for each in result.reliability]).T
    axes.plot(*means, color=RED, marker="o", markersize=3, linewidth=1.2, label="Mean of actual")
    axes.set(xlim=span, ylim=span, xlabel="Predicted", ylabel="Actual", title=short_name(result.name), aspect="equal")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(tick_format(max(map(abs, span))))
    figures = [METRICS[name] for name in ("rmse", "e_avg", "slope")]
    annotate(axes, "\n".join(f"{m.label} {figure_text(m, result.metrics[m.name], like=size)}" for m in figures))
    axes.legend(loc="lower right", handlelength=1.6)


def _shares(result: Result) -> list[float]:
    total = sum(each.rows for each in result.reliability)
    return [each.rows / total for each in result.reliability]


def _value_range(report: Report) -> tuple[float, float]:
    """Every target, and all but the wildest predictions."""
    scatters = [result.scatter for result in report.results if result.scatter]
    ends = [np.quantile(each.predicted, [0.002, 0.998], method="nearest") for each in scatters]
    values = np.concatenate([scatters[0].actual, *ends])
    margin = 0.04 * float(np.ptp(values)) or max(abs(float(values[0])), 1.0) / 2
    return float(values.min()) - margin, float(values.max()) + margin
