"""One HTML page that needs nothing else: no script, no font, no request."""

import base64
from dataclasses import dataclass
from importlib.resources import files

import jinja2
from markupsafe import Markup
from matplotlib.figure import Figure

from ic_tool.report import sentences
from ic_tool.report.conclusion import conclusion
from ic_tool.report.figures.changes import draw_changes
from ic_tool.report.figures.curves import curve_panels, draw_curves
from ic_tool.report.figures.reliability import draw_reliability
from ic_tool.report.figures.style import encode, house_style
from ic_tool.report.glossary import glossary
from ic_tool.report.record import Record
from ic_tool.report.tables import candidates_table, class_tables, further_table, slices_table, summary_table
from ic_tool.report.text import visible
from ic_tool.version import VERSION

_MAPS = ("Input", "Confidence", "Errors")


@dataclass(frozen=True)
class Picture:
    description: str
    address: str  # a data: URL


def to_notebook(report: Record) -> str:
    return _render("notebook", report.before_and_after())


def to_html(report: Record) -> str:
    title, report = sentences.title(report), report.before_and_after()
    with house_style():
        changes = [
            _picture(f"Changes made by {each.name}", draw_changes(report, [each]))
            for each in report.subjects
            if each.changes
        ]
        curves = [
            _picture(f"{panel.metric} against {panel.axis}", draw_curves(report, [panel]))
            for panel in curve_panels(report)
        ]
    summary, maps = report.calibration, ("Objects", "Detections") if report.has_boxes else _MAPS
    return _render(
        "page",
        report,
        style=Markup(files("ic_tool.report").joinpath("page.css").read_text(encoding="utf-8")),
        glossary=glossary(report),
        version=VERSION,
        regression=report.is_quantity,
        title=title,
        scope=sentences.scope(report),
        method=summary and " ".join(dict.fromkeys([sentences.method(summary), summary.reason])),
        tally=sentences.gate_tally(report),
        findings=sentences.findings(report),
        further=further_table(report),
        slices=slices_table(report) if report.slices else None,
        candidates=candidates_table(summary) if summary and summary.candidates else None,
        changes=changes,
        curves=curves,
        worst=[(row, [_png(*pair) for pair in zip(maps, row.pictures, strict=True)]) for row in report.worst_rows],
    )


def _render(template: str, report: Record, **more: object) -> str:
    # A picture for each panel, so that they stack on a narrow screen instead of shrinking.
    with house_style():
        diagrams = [_picture(f"Diagram of {each.name}", draw_reliability(report, [each])) for each in report.results]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ic_tool", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_harmless,
    )
    return environment.get_template(f"{template}.html.jinja").render(
        report=report,
        positive=class_tables(report),
        opening=conclusion(report),
        summary=summary_table(report),
        diagrams=diagrams,
        **more,
    )


def _picture(description: str, figure: Figure) -> Picture:
    return Picture(description, f"data:image/svg+xml;base64,{base64.b64encode(encode(figure, 'svg')).decode()}")


def _png(description: str, content: bytes) -> Picture:
    return Picture(description, f"data:image/png;base64,{base64.b64encode(content).decode()}")


def _harmless(value: object) -> object:
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value
