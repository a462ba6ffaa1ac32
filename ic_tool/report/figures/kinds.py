"""The figures that can be asked for by name."""

from pathlib import Path

from matplotlib.figure import Figure

from ic_tool.core.errors import InputError
from ic_tool.report.figures.changes import draw_changes
from ic_tool.report.figures.curves import curve_panels, draw_curves
from ic_tool.report.figures.reliability import draw_reliability
from ic_tool.report.record import Record


def draw(report: Record, kind: str, destination: Path) -> Figure:
    match kind:
        case "reliability":
            return draw_reliability(report, report.results)
        case "curves":
            if shown := curve_panels(report):
                return draw_curves(report, shown)
            raise InputError(
                f"{destination}: this run has no curves to draw. They come from --solver sgd, --ensemble, "
                "several counts in --mc-dropout, and training."
            )
        case "changes":
            if compared := [result for result in report.subjects if result.changes]:
                return draw_changes(report, compared)
            raise InputError(
                f"{destination}: changes are between two predictors, and this run has one. "
                "Add a second model, --baseline, --ensemble or --mc-dropout."
            )
    raise ValueError(f"unknown kind of figure: {kind}")
