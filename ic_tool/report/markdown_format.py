"""Markdown for a pull request or a CI job's summary."""

import re
from collections.abc import Iterable

from ic_tool.report import sentences
from ic_tool.report.conclusion import conclusion
from ic_tool.report.glossary import glossary
from ic_tool.report.record import Record
from ic_tool.report.review_tables import splits_table
from ic_tool.report.slice_tables import slice_tables
from ic_tool.report.tables import (
    Cell,
    ReportTable,
    Row,
    candidates_table,
    class_tables,
    further_table,
    summary_table,
)
from ic_tool.report.text import visible

_MOST_SLICES = 50  # a pull request's comment holds 65,536 characters
_MARKUP = re.compile(r"[\\`*\[\]<>|$&~#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)")
_LIST_MARK = re.compile(r"^(\d*)([-+]|[.)](?=\s|$))")
_MARKS = {"passed": "✅", "failed": "❌", "undecided": "⚠️"}


def to_markdown(report: Record) -> str:
    parts = [f"## {_text(sentences.title(report))}", f"**{_text(conclusion(report))}**"]
    report = report.before_and_after()
    if report.warnings:
        parts += ["### Doubts", _bullets(report.warnings), "### Results"]
    parts += [_text(glossary(report)), _text(sentences.scope(report))]
    if summary := report.calibration:
        parts.append(_text(" ".join(dict.fromkeys([sentences.method(summary), summary.reason]))))
    parts.append(_table(summary_table(report)))
    parts += [f"### {_text(each.title)}\n\n{_table(each)}" for each in class_tables(report)]
    parts += ["In brackets: 95% intervals.", _bullets(sentences.findings(report))]
    if report.gates:
        parts += [f"**{_text(sentences.gate_tally(report))}**", _table(_gates_table(report))]
    if report.notes:
        parts += ["### Notes", _bullets(report.notes)]
    for slices in slice_tables(report, _MOST_SLICES):
        parts += [f"### {_text(slices.title)}", _table(slices)]
    parts += [_table(splits_table(report))] * bool(report.splits)
    hashes = {name: value for name, value in report.provenance.items() if name.startswith("SHA-256")}
    parts.append(_bullets(f"{name}: {value}" for name, value in hashes.items()))
    parts += ["<details><summary>Further figures, and how this was made</summary>", _table(further_table(report))]
    if report.calibration and report.calibration.candidates:
        parts.append(_table(candidates_table(report.calibration)))
    facts = [f"{name}: {value}" for name, value in report.provenance.items() if name not in hashes]
    parts += [_bullets(facts), "</details>"]
    return "\n\n".join(part for part in parts if part) + "\n"


def _gates_table(report: Record) -> ReportTable:
    rows = tuple(
        Row(each.gate, (Cell(each.model), Cell(f"{_MARKS[each.status]} {each.status}"), Cell(each.message)))
        for each in report.gates
    )
    return ReportTable("Gates", ("Gate", "Model", "Status", "Why"), rows, words_last=True)


def _table(table: ReportTable) -> str:
    rule = [":--", *["--:"] * (len(table.columns) - 2), ":--" if table.words_last else "--:"]
    lines = [[_text(column) for column in table.columns], rule]
    for row in table.rows:
        label = _text(row.label)
        marked = {"main": f"<b>{label}</b>", "change": f"*{label}*"}.get(row.kind, label)
        lines.append([marked, *(_cell(cell, row.kind != "plain") for cell in row.cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(cell: Cell, with_interval: bool) -> str:
    text = _text(cell.text)
    return f"{text} ({cell.interval})" if with_interval and cell.interval else text


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join("- " + _LIST_MARK.sub(r"\1\\\2", _text(line.strip())) for line in lines)


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", visible(text))
