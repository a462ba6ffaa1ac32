"""A report on standard output. Its warnings belong on standard error, and are the caller's to print."""

from rich.console import Console
from rich.text import Text

from ic_tool.metrics.verdicts import Status
from ic_tool.report import sentences
from ic_tool.report.report import Report
from ic_tool.report.tables import ReportTable, candidates_table, further_table, slices_table, summary_table

from .console import output, print_failure, print_note, print_prose, safe
from .facts import print_facts
from .table import print_table

_MOST_SLICES = 20
_STYLES = {Status.PASSED: "bold green", Status.FAILED: "bold red", Status.UNDECIDED: "bold yellow"}


def print_report(report: Report, *, verbose: bool) -> None:
    console, summary = output(), report.calibration
    for note in report.notes:
        print_note(note)
    print_prose(console, sentences.scope(report), "yellow" if report.in_sample else "dim")
    console.print()
    print_table(console, summary_table(report), intervals=True)
    if findings := sentences.findings(report):
        console.print()
    for finding in findings:
        print_prose(console, finding)
    if report.slices:
        _print_titled(console, slices_table(report, None if verbose else _MOST_SLICES))
    if verbose:
        _print_details(console, report)
    if report.gates:
        _print_gates(console, report)
    if report.failed_on_warning:
        console.print()
        print_failure(sentences.warning_failure(len(report.warnings)))
    if summary:
        console.print()
        if verbose or summary.mode == "none":
            print_prose(console, summary.reason)
        console.print(Text(safe(console, sentences.choice(summary)), "bold"))


def _print_details(console: Console, report: Report) -> None:
    console.print()
    print_table(console, further_table(report))
    if report.calibration and report.calibration.candidates:
        _print_titled(console, candidates_table(report.calibration))
    if report.provenance:
        console.print()
        print_facts(list(report.provenance.items()))


def _print_titled(console: Console, table: ReportTable) -> None:
    console.print()
    print_prose(console, table.title, "bold")
    print_table(console, table)


def _print_gates(console: Console, report: Report) -> None:
    console.print()
    for verdict in report.gates:
        gate = f"{verdict.gate} on {verdict.model}" if len(report.subjects) > 1 else verdict.gate
        console.print(Text.assemble((f"{verdict.status:<11}", _STYLES[verdict.status]), safe(console, gate)))
        print_prose(console, verdict.message, "dim", indent=" " * 11)
    print_prose(console, sentences.gate_tally(report), "" if report.passed else "bold red")
