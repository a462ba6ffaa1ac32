"""Tables, and names beside their values."""

from collections.abc import Sequence

from rich import box
from rich.table import Column, Table
from rich.text import Text

from ic_tool.report.tables import ReportTable

from .console import output, safe

_TONES = {"better": "green", "worse": "red"}
_ANY_WIDTH = 10_000  # no name is cut or folded: many are paths and commands


def print_table(content: ReportTable, *, intervals: bool = False) -> None:
    """With `intervals`, the rows that the run is about get theirs underneath."""
    table = _table(content, " to " if intervals else None)
    if intervals and output(_ANY_WIDTH).measure(table).maximum > output().width:
        table = _table(content, "..")
    output(_ANY_WIDTH).print(table)


def _table(content: ReportTable, joint: str | None) -> Table:
    columns = [Column(safe(name), justify="right" if place else "left") for place, name in enumerate(content.columns)]
    columns[-1].justify = "left" if content.words_last else "right"
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for row in content.rows:
        cells = (Text(safe(cell.text), _TONES.get(cell.tone, "")) for cell in row.cells)
        table.add_row(safe("  " * (row.kind == "change") + row.label), *cells, style="bold" * (row.kind == "main"))
        if joint and row.kind != "plain":
            table.add_row("  95% CI", *(cell.interval.replace(" to ", joint) for cell in row.cells), style="dim")
    return table


def print_facts(pairs: Sequence[tuple[str, str]]) -> None:
    table = Table.grid(Column(style="bold"), Column(), padding=(0, 2))
    for name, value in pairs:
        table.add_row(safe(name), "\n".join(map(safe, value.split("\n"))))
    output(_ANY_WIDTH).print(table)
