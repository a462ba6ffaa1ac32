"""Showing a workflow's result: as one JSON object, or for people."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import typer

from ic_tool.core.progress import Progress
from ic_tool.version import SCHEMA_VERSION

from .render.console import print_warning, progress_bars

if TYPE_CHECKING:
    from ic_tool.report.report import Report

_GATE_FAILED = 1


def speaks() -> bool:
    """Under torchrun, only the first rank does."""
    return "TORCHELASTIC_RUN_ID" not in os.environ or os.environ.get("RANK", "0") == "0"


def progress_for(quiet: bool) -> Progress:
    return progress_bars(quiet or not speaks())


def show_report(report: "Report", as_json: bool, verbose: bool, draw: Callable[["Report"], None] | None = None) -> None:
    if not speaks():
        return
    from .render.report import print_report

    for warning in report.warnings:
        print_warning(warning)
    if as_json:
        print(report.to_json())
    elif draw:
        draw(report)
    else:
        print_report(report, verbose=verbose)
    if not report.passed:
        raise typer.Exit(_GATE_FAILED)


def show_facts(
    command: str, fields: Mapping[str, object], pairs: Sequence[tuple[str, str]], warnings: Sequence[str], as_json: bool
) -> None:
    """For the commands that score no rows. Their JSON still has the fields that every command's has."""
    from .render.facts import print_facts

    for warning in warnings:
        print_warning(warning)
    if as_json:
        shared = {"schema_version": SCHEMA_VERSION, "command": command, "task": None, "rows": 0}
        print(json.dumps({**shared, "results": [], "gates": [], **fields, "warnings": list(warnings)}, indent=2))
    else:
        print_facts(pairs)
