"""One HTML page that needs nothing else: no script, no font, no request."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.resources import files

import jinja2
from markupsafe import Markup
from matplotlib.figure import Figure

from ic_tool.metrics.results import Result, Slice, main_places
from ic_tool.report import sentences
from ic_tool.report.conclusion import conclusion
from ic_tool.report.figures.changes import draw_changes
from ic_tool.report.figures.curves import curve_panels, draw_curves
from ic_tool.report.figures.decisions import draw_abstention, draw_periods
from ic_tool.report.figures.reliability import draw_reliability
from ic_tool.report.figures.style import encode, house_style
from ic_tool.report.glossary import glossary
from ic_tool.report.record import Record
from ic_tool.report.review_tables import review_tables, reviewed_names, splits_table, worst_table
from ic_tool.report.slice_tables import slice_name, slice_tables, slicings
from ic_tool.report.tables import candidates_table, class_tables, further_table, summary_table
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
        review, slices = report.review, [_slice_pictures(report, each) for each in slicings(report)]
        abstention = [
            _picture(
                "Error against the share answered", draw_abstention(report, reviewed_names(report), review.results)
            )
            for review in filter(None, [report.review])
            if review.results
        ]
    summary, mistakes = report.calibration, review.worst if review else ()
    maps = ("Objects", "Detections") if report.has_boxes else _MAPS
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
        slices=list(zip(slice_tables(report), slices, strict=True)),
        review=list(review_tables(report)),
        abstention=abstention,
        mistakes=review and worst_table(review),
        examples=[
            (each, each.picture and _png("Input", each.picture)) for each in mistakes if each.picture or each.text
        ],
        splits=splits_table(report) if report.splits else None,
        candidates=candidates_table(summary) if summary and summary.candidates else None,
        changes=changes,
        curves=curves,
        worst=[(row, [_png(*pair) for pair in zip(maps, row.pictures, strict=True)]) for row in report.worst_rows],
    )


def _slice_pictures(report: Record, slices: Sequence[Slice]) -> list[Picture]:
    main, found = main_places([each.role for each in report.results])[-1], []
    if slices[0].is_period and slices[0].gap:
        found.append(_picture(f"Predicted and observed by {slices[0].by}", draw_periods(report, slices)))
    for part in slices:
        if part.diagrams:
            figures = vars(replace(part.measurements[main], comparison=None)) | vars(part.diagrams)
            result = Result(**figures, name=slice_name(part), role="model", changes=None)
            figure = draw_reliability(replace(report, results=(result,)), [result])
            found.append(_picture(f"Diagram of {part.by} {result.name}", figure))
    return found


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
