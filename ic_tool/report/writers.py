"""Reports, figures and predictions as outputs, in the format that a file's suffix names.

Each `check_` function is for use before the model runs. The heavy libraries load only for the formats that need them.
"""

import os
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from ic_tool.core.errors import InputError, suggestion
from ic_tool.core.files import Addition, Output
from ic_tool.core.predictions import Labelling
from ic_tool.report.build import Entry
from ic_tool.report.junit_format import to_junit
from ic_tool.report.markdown_format import to_markdown
from ic_tool.report.report import Report


def _to_html(report: Report) -> str:
    from ic_tool.report.html_format import to_html

    return to_html(report)


_REPORT_FORMATS = {".html": _to_html, ".json": Report.to_json, ".md": to_markdown, ".xml": to_junit}


def check_report_path(path: Path) -> None:
    _check_path(path, "report", _REPORT_FORMATS if path.suffix else [""])


def check_figure_path(path: Path) -> None:
    _check_path(path, "figure", (".png", ".svg", ".pdf"))


def check_predictions_path(path: Path) -> None:
    _check_path(path, "predictions file", (".csv", ".parquet"))


def report_output(report: Report, path: Path) -> Output | Addition:
    """A name with no suffix, as $GITHUB_STEP_SUMMARY has, gets Markdown added to its end."""
    if not path.suffix:
        return Addition(path, f"\n{to_markdown(report)}".encode())
    content = _REPORT_FORMATS[path.suffix.lower()](report).rstrip("\n") + "\n"
    return Output(path, lambda draft: draft.write_bytes(content.encode()))


def figure_output(report: Report, path: Path, kind: str = "reliability") -> Output:
    """`kind` is reliability, curves or changes."""
    from ic_tool.report.figures.kinds import draw
    from ic_tool.report.figures.style import encode, house_style

    with house_style():
        content = encode(draw(report, kind, path), path.suffix.lower()[1:])
    return Output(path, lambda draft: draft.write_bytes(content))


def predictions_output(entries: Sequence[Entry], labelling: Labelling, places: Sequence[str], path: Path) -> Output:
    """`places` names each row. The stages between an original and its final model are left out."""
    from ic_tool.report.predictions_file import write_rows

    return Output(path, partial(write_rows, [entry for entry in entries if entry.role != "stage"], labelling, places))


def _check_path(path: Path, kind: str, suffixes: Collection[str]) -> None:
    try:
        if path.is_dir():
            raise InputError(f"{path}: is a folder. Give the {kind} a file name.")
        folder = next(each for each in path.absolute().parents if each.exists())
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}). Choose another name.") from error
    if path.suffix.lower() not in suffixes:
        hint = suggestion("", suffixes)
        raise InputError(f"{path}: the suffix says which format a {kind} takes, and this one is not known. {hint}")
    if not folder.is_dir():
        raise InputError(f"{path}: cannot be written, as {folder} is a file. Choose another folder.")
    if not os.access(path if not path.suffix and path.exists() else folder, os.W_OK):
        raise InputError(f"{path}: cannot be written (permission denied). Choose another folder.")
