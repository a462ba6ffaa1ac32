"""Showing a command's result: as one JSON object, or for people."""

import io
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol, TypeVar, cast

import typer

from ic_tool.core.errors import InputError
from ic_tool.core.progress import Progress, silent
from ic_tool.version import SCHEMA_VERSION

from .render.console import output, print_doubt, print_prose

if TYPE_CHECKING:
    from ic_tool.report.report import Report

_FAILED = 1
Result = TypeVar("Result")


class Outcome(Protocol):
    @property
    def warnings(self) -> tuple[str, ...]: ...
    @property
    def notes(self) -> tuple[str, ...]: ...
    @property
    def doubts(self) -> tuple[str, ...]: ...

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


def unless_stopped(run: Callable[[], Result]) -> Result:
    """A doubt that stops a run is an outcome to show, and no error."""
    try:
        return run()
    except InputError as error:
        if error.report is None:
            raise
        return cast(Result, error.report)


def show_report(report: "Report", as_json: bool, verbose: bool, draw: Callable[["Report"], None] | None = None) -> None:
    if not speaks():
        return
    from .render.report import print_report

    for warning in report.warnings:
        print_doubt(warning)
    with _printing(report.calibration.outputs if report.calibration else ()):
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
    conclusion: str = "",
) -> None:
    """For the commands that score no rows. Their JSON still has the fields that every command's has."""
    from .render.table import print_facts

    warnings, notes, passed = (outcome.warnings, outcome.notes, outcome.passed) if outcome else ((), (), True)
    for warning in warnings:
        print_doubt(warning)
    with _printing(cast(Sequence[str], fields.get("outputs", ()))):
        if as_json:
            shared = {"schema_version": SCHEMA_VERSION, "command": command, "task": None, "rows": 0}
            said = {"doubts": outcome.doubts if outcome else (), "warnings": warnings, "notes": notes, "passed": passed}
            print(json.dumps({**shared, "results": [], "gates": [], **fields, **said}, indent=2))
        else:
            for note in notes:
                print_prose(note, "dim")
            print_facts(pairs)
            if conclusion:
                print_prose(conclusion, "bold" if passed else "bold red")
    if not passed:
        raise typer.Exit(_FAILED)


@contextmanager
def _printing(written: Sequence[str]) -> Iterator[None]:
    """By now the run's files are in place, and a failure must not say otherwise."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        sys.stdout = io.StringIO()  # what is left in the old one's buffer would fail again at exit
        done = f"wrote {', '.join(written)} and any reports" if written else "wrote any reports"
        raise InputError(
            f"Standard output cannot be written ({error.strerror}). The run itself finished, and {done}."
        ) from error
