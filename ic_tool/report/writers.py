"""Reports, figures and predictions as outputs, in the format that a file's suffix names.

The heavy libraries load only for the formats that need them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from ic_tool.core.files import Addition, Output
from ic_tool.pipeline.measure import Measured
from ic_tool.report.json_format import to_json
from ic_tool.report.junit_format import to_junit
from ic_tool.report.markdown_format import to_markdown
from ic_tool.report.record import Record


def _to_html(report: Record) -> str:
    from ic_tool.report.html_format import to_html

    return to_html(report)


_REPORT_FORMATS = {".html": _to_html, ".json": to_json, ".md": to_markdown, ".xml": to_junit}
SUFFIXES = {"report": (*_REPORT_FORMATS,), "figure": (".png", ".svg", ".pdf"), "predictions file": (".csv", ".parquet")}


def report_output(report: Callable[[], Record], path: Path) -> Output | Addition:
    """A name with no suffix, as $GITHUB_STEP_SUMMARY has, gets Markdown added to its end."""
    if not path.suffix:
        return Addition(path, lambda: f"\n{to_markdown(report())}".encode())
    render = _REPORT_FORMATS[path.suffix.lower()]
    return Output(path, lambda draft: draft.write_bytes(render(report()).rstrip("\n").encode() + b"\n"))


def figure_output(report: Record, path: Path, kind: str = "reliability") -> Output:
    """`kind` is reliability, curves or changes."""
    from ic_tool.report.figures.kinds import draw
    from ic_tool.report.figures.style import encode, house_style

    with house_style():
        content = encode(draw(report.before_and_after(), kind, path), path.suffix.lower()[1:])
    return Output(path, lambda draft: draft.write_bytes(content))


def predictions_output(measured: Measured, path: Path, shorten: Callable[[str], str] = str) -> Output:
    """The stages between an original and its final model are left out."""
    from ic_tool.report.predictions_file import write_rows

    entries = [replace(entry, name=shorten(entry.name)) for entry in measured.entries if entry.role != "stage"]
    places = [shorten(measured.rows.place(row)) for row in range(len(measured.rows))]
    return Output(path, partial(write_rows, entries, measured.labelling, places))
