"""Laying a table out. A name is never cut or folded: one that is too long gets a line to itself."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ic_tool.report.tables import ReportTable

from .console import safe

_GAP = 2
_INTERVAL_LABEL = "  95% CI"
_TONES = {"better": "green", "worse": "red"}

_Line = tuple[str, Sequence[tuple[str, str]], str]  # a label, each cell's text and style, the label's style


def print_table(console: Console, table: ReportTable, *, intervals: bool = False) -> None:
    """With `intervals`, the rows that the run is about get theirs underneath."""
    limit = max(console.width, 80)
    layouts = []
    for joint in (" to ", ".."):  # the second only where it keeps more names beside their figures
        lines = _lines(console, table, joint if intervals else None)
        widths = _widths(lines, len(table.columns) - 1 - table.words_last, limit)
        layouts.append([_laid_out(line, widths) for line in lines])
    header, *rows = min(layouts, key=lambda layout: sum("\n" in text.plain for text in layout))
    length = min(max(cell_len(line) for text in (header, *rows) for line in text.plain.split("\n")), limit)
    for text in (header, Text(("-" if console.options.ascii_only else "─") * length, "dim"), *rows):
        console.print(text)


def _lines(console: Console, table: ReportTable, joint: str | None) -> list[_Line]:
    lines: list[_Line] = [(table.columns[0], [(column, "bold") for column in table.columns[1:]], "bold")]
    for row in table.rows:
        weight = "bold" if row.kind == "subject" else ""
        label = f"  {row.label}" if row.kind == "change" else row.label
        lines.append((label, [(cell.text, _TONES.get(cell.tone, weight)) for cell in row.cells], weight))
        if joint and row.kind != "plain":
            lines.append(
                (_INTERVAL_LABEL, [(each.interval.replace(" to ", joint), "dim") for each in row.cells], "dim")
            )
    return [(safe(console, label), [(safe(console, t), s) for t, s in cells], style) for label, cells, style in lines]


def _widths(lines: Sequence[_Line], count: int, limit: int) -> list[int]:
    """Of the columns that align right. The first takes in the labels."""
    widths = [_GAP + max(cell_len(cells[index][0]) for _, cells, _ in lines) for index in range(count)]
    apart = widths[0] + max(cell_len(label) for label, _, _ in lines)
    # Where room is short, a label may run into the blank part of the first column.
    needed = [cell_len(label) + _GAP + cell_len(cells[0][0]) for label, cells, _ in lines]
    widths[0] = max([widths[0], *(each for each in (apart, *needed) if each <= limit - sum(widths[1:]))])
    return widths


def _laid_out(line: _Line, widths: Sequence[int]) -> Text:
    label, cells, style = line
    text, used = Text.assemble((label, style)), cell_len(label)
    if used + _GAP + cell_len(cells[0][0]) > widths[0]:
        text.append("\n")
        used = 0
    for index, (content, cell_style) in enumerate(cells):
        padding = widths[index] - used - cell_len(content) if index < len(widths) else _GAP
        text.append(" " * padding).append(content, cell_style)
        used = 0
    text.rstrip()
    return text
