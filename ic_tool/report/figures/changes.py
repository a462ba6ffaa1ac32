"""The histogram of how each row's confidence, or prediction, differs between two predictors."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ic_tool.metrics.results import Result
from ic_tool.report.figures.style import GREY, PALE_BLUE, RED, panels, short_name, tick_format
from ic_tool.report.record import Record


def draw_changes(report: Record, results: Sequence[Result]) -> Figure:
    figure, places = panels(len(results), height=2.6)
    what = "prediction" if report.is_quantity else "confidence"
    for place, result in zip(places, results, strict=True):
        assert result.changes is not None
        axes, edges, counts = figure.add_subplot(place), result.changes.edges, result.changes.counts
        mean = result.changes.mean
        axes.bar(edges[:-1], counts, edges[1] - edges[0], align="edge", color=PALE_BLUE, edgecolor="white", lw=0.3)
        axes.axvline(0, color=GREY, linewidth=0.6)
        label = f"Mean {mean:+,.0f}" if abs(mean) >= 100 else f"Mean {mean:+.3g}"
        axes.axvline(mean, color=RED, linestyle=(0, (3, 2)), linewidth=1.1, label=label)
        axes.set(
            xlabel=f"Change in {what}", ylabel="Positions" if report.positions else "Rows", xlim=(edges[0], edges[-1])
        )
        axes.set_title(f"{short_name(result.name)}\nminus {short_name(report.reference.name, 30)}")
        axes.xaxis.set_major_locator(MaxNLocator(6, symmetric=True, steps=[1, 2, 2.5, 5, 10]))
        axes.xaxis.set_major_formatter(tick_format(edges[-1]))
        axes.yaxis.set_major_formatter(tick_format(max(counts)))
        axes.legend(loc="upper right" if mean <= 0 else "upper left", handlelength=1.4, borderaxespad=0.1)
    return figure
