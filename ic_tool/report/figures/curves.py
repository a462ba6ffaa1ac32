"""Figures against epochs, passes or ensemble size."""

from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ic_tool.core.curves import Curve
from ic_tool.metrics.catalogue import METRICS
from ic_tool.report.figures.style import PALETTE, panels, percent_ticks, short_name, tick_format
from ic_tool.report.record import Record

_AXIS_LABELS = {"epoch": "Epoch", "passes": "Forward passes", "members": "Ensemble size"}


class Panel(NamedTuple):
    axis: str
    metric: str


def curve_panels(report: Record) -> list[Panel]:
    return list(
        dict.fromkeys(Panel(curve.axis, name) for curve in report.curves if curve.steps for name in curve.metrics)
    )


def draw_curves(report: Record, shown: Sequence[Panel]) -> Figure:
    figure, places = panels(len(shown), height=2.5, most_across=3)
    kept_epoch = _kept_epoch(report)
    for place, panel in zip(places, shown, strict=True):
        curves = [curve for curve in report.curves if curve.axis == panel.axis]
        _draw_panel(figure.add_subplot(place), panel, curves, kept_epoch)
    return figure


def _kept_epoch(report: Record) -> int | None:
    """The one whose weights a training run wrote."""
    if report.command != "train":
        return None
    [curve] = (each for each in report.curves if each.name == "validation")
    if report.provenance.get("kept") == "last":
        return curve.steps[-1]
    losses = curve.metrics.get("nll") or curve.metrics["rmse"]
    return curve.steps[losses.index(min(losses))]


def _draw_panel(axes: Axes, panel: Panel, curves: Sequence[Curve], kept_epoch: int | None) -> None:
    lines, names = [], []
    for curve, colour, dashes in zip(curves, cycle(PALETTE), cycle(("-", "--", "-.", ":"))):
        if panel.metric in curve.metrics:
            marker = "o" if len(curve.steps) <= 15 else ""
            values = curve.metrics[panel.metric]
            lines += axes.plot(curve.steps, values, color=colour, linestyle=dashes, lw=1.3, marker=marker, ms=3)
            names.append(short_name(curve.name, 28))
    if kept_epoch is not None:
        lines.append(axes.axvline(kept_epoch, color="#6b7480", linestyle=":", lw=1))
        names.append(f"kept: epoch {kept_epoch}")
    metric = METRICS.get(panel.metric)
    axes.set(xlabel=_AXIS_LABELS.get(panel.axis, panel.axis), ylabel=metric.label if metric else panel.metric)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    largest = max(map(abs, axes.get_ylim()))
    axes.yaxis.set_major_formatter(percent_ticks() if metric and metric.percent else tick_format(largest))
    axes.grid(axis="y", color="#e3e7ec", linewidth=0.6)
    axes.legend(lines, names)
