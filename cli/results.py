"""Showing a command's result: as one JSON object, or for people."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

import typer

from ic_tool.core.progress import Progress, silent
from ic_tool.version import SCHEMA_VERSION

from .render.console import output, print_prose, print_warning

if TYPE_CHECKING:
    from ic_tool.report.report import Report

_FAILED = 1


class Outcome(Protocol):
    @property
    def warnings(self) -> tuple[str, ...]: ...
    @property
    def notes(self) -> tuple[str, ...]: ...
    @property
    def passed(self) -> bool: ...


def speaks() -> bool:
    """Under torchrun, only the first rank does."""
    return "TORCHELASTIC_RUN_ID" not in os.environ or os.environ.get("RANK", "0") == "0"


def progress_for(quiet: bool) -> Progress:
    if quiet or not speaks():
        return silent
    from .render.progress import Bars, Lines

    console = output(stderr=True)
    return Bars(console) if console.color_system and console.is_interactive else Lines(console)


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
        raise typer.Exit(_FAILED)


def show_facts(
    command: str,
    fields: Mapping[str, object],
    pairs: Sequence[tuple[str, str]],
    as_json: bool,
    outcome: Outcome | None = None,
) -> None:
    """For the commands that score no rows. Their JSON still has the fields that every command's has."""
    from ic_tool.report.sentences import warning_failure

    from .render.table import print_facts

    warnings, notes, passed = (outcome.warnings, outcome.notes, outcome.passed) if outcome else ((), (), True)
    for warning in warnings:
        print_warning(warning)
    if as_json:
        shared = {"schema_version": SCHEMA_VERSION, "command": command, "task": None, "rows": 0}
        said = {"warnings": warnings, "notes": notes, "passed": passed}
        print(json.dumps({**shared, "results": [], "gates": [], **fields, **said}, indent=2))
    else:
        for note in notes:
            print_prose(note, "dim")
        print_facts(pairs)
        if not passed:
            print_prose(warning_failure(len(warnings)), "bold red")
    if not passed:
        raise typer.Exit(_FAILED)
