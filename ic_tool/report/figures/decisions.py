"""Figures for those who act on a model: what abstaining buys, and predicted against observed over time."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from ic_tool.metrics.results import Slice
from ic_tool.metrics.review import Confusions
from ic_tool.report.figures.style import BLUE, GREY, RED, panels, percent_ticks, short_name
from ic_tool.report.record import Record

_MOST_TICKS = 6


def draw_abstention(report: Record, names: Sequence[str], results: Sequence[Confusions]) -> Figure:
    figure, (place,) = panels(1, height=2.8)
    axes, metrics = figure.add_subplot(place), report.subjects[-1].metrics
    for name, each, colour in zip(names, results, (GREY, BLUE)[-len(results) :], strict=True):
        axes.plot(each.answered, each.errors, color=colour, linewidth=1.2, label=short_name(name))
    if "selective_error" in metrics:
        axes.plot(metrics["answered"], metrics["selective_error"], "o", color=RED, markersize=4, label="The rule")
    axes.set(xlim=(0, 1), xlabel="Answered, the surest first", ylabel="Wrong among those")
    axes.set_ylim(bottom=0)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(percent_ticks())
    axes.legend(loc="upper left")
    return figure


def draw_periods(report: Record, periods: Sequence[Slice]) -> Figure:
    figure, (place,) = panels(1, height=2.8)
    axes, gaps = figure.add_subplot(place), [each.gap for each in periods if each.gap]
    steps = range(len(gaps))
    axes.vlines(steps, *zip(*(each.interval for each in gaps), strict=True), color=BLUE, linewidth=0.8)
    axes.plot(steps, [each.observed for each in gaps], "o", color=BLUE, markersize=3.5, label="Observed")
    axes.plot(steps, [each.predicted for each in gaps], color=RED, linewidth=1.2, label="Predicted")
    ticks = steps[:: 1 + (len(steps) - 1) // _MOST_TICKS]
    axes.set_xticks(ticks, [short_name(periods[at].name, 12) for at in ticks], rotation=30, ha="right")
    axes.set_title(f"By {short_name(periods[0].by)}", weight="bold", pad=16)
    if not report.is_quantity:
        axes.yaxis.set_major_formatter(percent_ticks())
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, borderaxespad=0, borderpad=0.2)
    return figure
