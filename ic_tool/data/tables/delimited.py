"""CSV and its relatives."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from ic_tool.core.errors import InputError, first_line, listing
from ic_tool.core.messages import Doubt, Messages
from ic_tool.data.spec import TableSpec
from ic_tool.data.tables.cells import looks_missing, looks_numeric
from ic_tool.data.tables.layout import Layout, find_layout
from ic_tool.data.tables.table import DataTable, positional_names
from ic_tool.tasks.labels import name_key

_BLOCK_BYTES = 16 * 2**20  # no row may be longer
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)


def read_delimited(
    path: Path, text: str, spec: TableSpec, wanted: Collection[str], messages: Messages, fewest_columns: int
) -> DataTable:
    given_names = spec.header if isinstance(spec.header, tuple) else None
    header = spec.header if isinstance(spec.header, bool) else None
    layout = find_layout(str(path), text, spec.separator, header, given_names or wanted, fewest_columns)
    if given_names and len(given_names) != layout.width:
        raise InputError(
            f'{path}: has {layout.width} columns, but "header" in the spec names {len(given_names)}. Name each once.'
        )
    columns, lines = _parse(path, text[layout.start :], layout, text.count("\n", 0, layout.start) + 1, messages)
    if not len(lines):
        raise InputError(f"{path}: has a header but no rows. Check that it was saved whole.")
    _refuse_totals(path, columns, lines)
    if layout.header:
        _refuse_units(path, columns, lines)
    own_names = layout.header or ()
    if not own_names and re.search(r"\w", text[: layout.start].replace("sep=", "")):
        messages.note(f"{path}: has no header, and what stands above line {lines[0]} is taken for a title.")
    # The file's own header wins where it has the same names, because their order may differ.
    renamed = given_names and set(map(name_key, given_names)) != set(map(name_key, own_names))
    names = (given_names if renamed else own_names) or positional_names(layout.width)
    table = DataTable(str(path), names, columns, lines, bool(given_names or own_names), layout.separator)
    if lines[-1] - lines[0] < len(lines):
        return table
    empty = re.compile(rf" *(?:{re.escape(layout.separator)} *)+")
    between = enumerate(text.split("\n")[lines[0] : lines[-1]], int(lines[0]) + 1)
    return replace(table, empty_rows=tuple(number for number, line in between if empty.fullmatch(line)))


def _parse(
    path: Path, body: str, layout: Layout, first: int, messages: Messages
) -> tuple[list[pa.ChunkedArray], NDArray[np.int64]]:
    """The columns without their blank rows, and each row's line."""
    separator = layout.separator
    if separator == " ":
        body, separator = _spaces_to_tabs(body), "\t"
    body, quoted = (
        (body, False)
        if _quotes_are_text(path, body, separator, layout.width, first, messages)
        else _checked_quotes(path, body, separator, first)
    )
    odd_rows: list[csv.InvalidRow] = []

    def set_aside(row: csv.InvalidRow) -> str:
        odd_rows.append(row)
        return "skip"

    names, content = positional_names(layout.width), (body or "\n").encode(errors="replace")
    del body  # as large as the file
    try:
        table = csv.read_csv(
            pa.BufferReader(content),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=_BLOCK_BYTES),
            csv.ParseOptions(
                delimiter=separator,
                quote_char='"' if quoted else False,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowException as error:
        raise InputError(f"{path}: cannot be read as a table ({first_line(error)}). Save it again as CSV.") from error

    regular = np.ones(len(table) + len(odd_rows), dtype=bool)
    regular[[row.number - 1 for row in odd_rows]] = False
    heights = np.ones(len(regular), dtype=np.int64)
    if quoted:
        heights[regular] += sum(pc.count_substring(column, "\n").to_numpy() for column in table.columns)
    lines = first + np.cumsum(heights) - heights
    for row in odd_rows:
        if row.text.replace(separator, "").strip():
            raise InputError(
                f"{path}, line {lines[row.number - 1]}: the table has {layout.width} columns, but this line has "
                f"{row.actual_columns}. Fix or remove it; a cell that holds the separator needs double quotes."
            )
    filled = _filled_rows(table)
    return (table if filled.all() else table.filter(filled)).columns, lines[regular][filled]


def _refuse_totals(path: Path, columns: Sequence[pa.ChunkedArray], lines: NDArray[np.int64]) -> None:
    """A spreadsheet's last row would pass for one very large example."""
    column = next((each for each in columns if each[-1].as_py().strip()), columns[0])
    cell = column[-1].as_py()
    if _TOTAL.fullmatch(cell.strip()) and pc.sum(pc.equal(column, cell)).as_py() == 1:
        raise InputError(
            f'{path}, line {lines[-1]}: "{cell.strip()}" starts a row of totals, not an example. Remove it.'
        )


def _refuse_units(path: Path, columns: Sequence[pa.ChunkedArray], lines: NDArray[np.int64]) -> None:
    """Words at the top of every column of numbers are a second header."""
    heads = [[cell.strip() for cell in column[:30].to_pylist()] for column in columns]
    below = [(top, [cell for cell in rest if not looks_missing(cell)]) for top, *rest in heads]
    tops = [top for top, rest in below if len(rest) > 1 and all(map(looks_numeric, rest))]
    words = [top for top in tops if not looks_missing(top)]
    is_alone = sum(not looks_missing(top) for top, _ in below) == 1
    if (len(words) > 1 or (words and is_alone)) and not any(map(looks_numeric, words)):
        raise InputError(
            f"{path}, line {lines[0]}: looks like a row of units or a second header ({listing(words, 4)}), not an "
            "example. Remove it."
        )


def _filled_rows(table: pa.Table) -> NDArray[np.bool_]:
    filled = np.zeros(len(table), dtype=bool)
    for column in table.columns:
        filled |= pc.utf8_length(pc.utf8_trim_whitespace(column)).to_numpy() > 0
        if filled.all():
            break
    return filled


def _spaces_to_tabs(body: str) -> str:
    trimmed = re.sub(r"^[ \t]+|(?<![ \t])[ \t]+$", "", body, flags=re.MULTILINE)
    return re.sub(r'("[^"\n]*")|[ \t]+', lambda match: match[1] or "\t", trimmed)


def _quotes_are_text(path: Path, body: str, separator: str, width: int, first: int, messages: Messages) -> bool:
    """Tab-separated text is often written with no quoting. Two lone quotes would then swallow the rows between them."""
    if '"' not in body or any(line.count(separator) != width - 1 for line in body.split("\n") if line.strip()):
        return False
    quoted_cell = re.compile(rf'(?<![^{re.escape(separator)}\n]) *"[^"]*(?:""[^"]*)*" *(?![^{re.escape(separator)}\n])')
    spanning = next((match for match in quoted_cell.finditer(body) if "\n" in match[0]), None)
    if separator == "\t":
        return spanning is not None or '"' in quoted_cell.sub("", body)
    if spanning:
        start, end = (first + body.count("\n", 0, place) for place in spanning.span())
        messages.doubt(
            Doubt.ROWS,
            f"{path}, lines {start} to {end}: are read as one row, since a quoted cell spans them, yet each looks "
            'like a whole row. If those quotes are part of the text, quote each cell and write them as "".',
        )
    return False


def _checked_quotes(path: Path, body: str, separator: str, first: int) -> tuple[str, bool]:
    """The text without spaces around quoted cells, and whether it quotes. An open quote would swallow rows."""
    if '"' not in body:
        return body, False
    ends = re.escape(separator) + r"\n"
    quoted_cell = re.compile(rf'(?<![^{ends}]) *("[^"]*(?:""[^"]*)*)(" *(?![^{ends}]))?')
    broken = next((match for match in quoted_cell.finditer(body) if match[2] is None), None)
    if broken is None:
        return quoted_cell.sub(r'\1"', body) if ' "' in body or '" ' in body else body, True
    if separator == "\t":  # tab-separated text often has no quoting, and its quotes are just characters
        return body, False
    line = first + body.count("\n", 0, broken.start())
    raise InputError(
        f'{path}, line {line}: a cell opens a quote but does not end with one. Close it; inside, write a quote as "".'
    )
