"""A report on standard output. Its warnings belong on standard error, and are the caller's to print."""

from rich.text import Text

from ic_tool.metrics.verdicts import Status
from ic_tool.report import sentences
from ic_tool.report.report import Report
from ic_tool.report.slice_tables import slice_tables
from ic_tool.report.tables import (
    ReportTable,
    candidates_table,
    class_tables,
    further_table,
    summary_table,
)

from .console import output, print_prose, safe
from .table import print_facts, print_table

_MOST_SLICES = 20
_STYLES = {Status.PASSED: "bold green", Status.FAILED: "bold red", Status.UNDECIDED: "bold yellow"}


def print_report(report: Report, *, verbose: bool) -> None:
    summary, conclusion, report = report.calibration, report.conclusion, report.before_and_after(stages=verbose)
    for note in report.notes:
        print_prose(note, "dim")
    print_prose(sentences.scope(report), "yellow" if report.in_sample else "dim")
    print_prose()
    print_table(summary_table(report), intervals=True)
    for table in class_tables(report):
        _print_titled(table, intervals=True)
    if findings := sentences.findings(report):
        print_prose()
    for finding in findings:
        print_prose(finding)
    for table in slice_tables(report, None if verbose else _MOST_SLICES):
        _print_titled(table)
    if verbose:
        _print_details(report)
    if report.gates:
        _print_gates(report)
    print_prose()
    if summary:
        for line in dict.fromkeys([sentences.method(summary), *[summary.reason] * verbose]):
            print_prose(line)
    print_prose(conclusion, "bold red" if not report.passed else "bold yellow" if report.doubts else "bold")


def _print_details(report: Report) -> None:
    print_prose()
    print_table(further_table(report))
    if report.calibration and report.calibration.candidates:
        _print_titled(candidates_table(report.calibration))
    if report.provenance:
        print_prose()
        print_facts(list(report.provenance.items()))


def _print_titled(table: ReportTable, *, intervals: bool = False) -> None:
    print_prose()
    print_prose(table.title, "bold")
    print_table(table, intervals=intervals)


def _print_gates(report: Report) -> None:
    print_prose()
    for verdict in report.gates:
        gate = f"{verdict.gate} on {verdict.model}" if len(report.subjects) > 1 else verdict.gate
        output().print(Text.assemble((f"{verdict.status:<11}", _STYLES[verdict.status]), safe(gate)))
        print_prose(" " * 11 + verdict.message, "dim")
    print_prose(sentences.gate_tally(report), "" if report.passed else "bold red")
