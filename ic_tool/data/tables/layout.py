"""Finding the separator, the header and the first row of a table of text."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from ic_tool.core.errors import InputError
from ic_tool.data.tables.cells import looks_missing, looks_numeric
from ic_tool.data.tables.table import MOST_COLUMNS
from ic_tool.tasks.labels import fold, name_key

# In a tie the earlier wins: commas and spaces also turn up inside cells.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_RECORDS_SAMPLED = 200
_CELLS_SAMPLED = 3 * MOST_COLUMNS


@dataclass(frozen=True)
class Layout:
    separator: str  # " " stands for any run of spaces
    header: tuple[str, ...] | None
    width: int
    start: int  # where the first row starts in the text


@dataclass(frozen=True)
class _Record:
    cells: tuple[str, ...]
    start: int
    end: int

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def find_layout(
    name: str, text: str, separator: str | None, header: bool | None, wanted: Collection[str], fewest: int = 2
) -> Layout:
    """`wanted` are column names to look for: the row that has most of them is the header. `fewest` are columns."""
    start = 0
    if hint := re.match(r'"?sep=([\t;|,])"?[\t;|,]*\n', text, re.IGNORECASE):  # as Excel writes it
        separator, start = separator or hint[1], hint.end()
    keys = set() if header is False else {name_key(each) for each in wanted if not looks_numeric(each)}
    if (
        fewest == 1
        and not separator
        and (top_line := re.match(r"[^\n\t;|,]*\n", text))
        and name_key(top_line[0].strip('"\n')) in keys
    ):
        separator = "\t"  # a lone column, whose texts hold spaces and commas
    readings = {each: list(islice(_records(text, each, start), _RECORDS_SAMPLED)) for each in separator or _SEPARATORS}
    separator = max(readings, key=lambda each: _plausibility(readings[each], keys, each))
    records = readings[separator]
    if not records:
        raise InputError(f"{name}: is empty. Check that it was saved whole.")
    width = _usual_width(records)
    if width < fewest:
        raise InputError(
            f"{name}: has one column, where inputs and labels need two or more. If its cells are separated in an "
            'unusual way, set "separator" under "table" in the spec.'
        )
    if width > MOST_COLUMNS:
        raise InputError(f"{name}: is past the limit of {MOST_COLUMNS:,} columns. Save its numbers as an .npz file.")
    if width == 1:
        is_named = name_key(records[0].cells[0]) in keys or (_looks_like_header(records) if header is None else header)
        return (
            _below_header(separator, records[0], records[1:])
            if is_named
            else Layout(separator, None, 1, records[0].start)
        )
    top = _named_header(records, keys, width)
    if top is None:
        top = next(
            place for place, record in enumerate(records) if not _is_title(record, width) or record is records[-1]
        )
        if not (_looks_like_header(records[top:]) if header is None else header):
            return Layout(separator, None, width, records[top].start)
    return _below_header(separator, records[top], records[top + 1 :])


def _records(text: str, separator: str, start: int) -> Iterator[_Record]:
    """Those that are not blank, read leniently: the table's own parser judges them."""
    gap = " +" if separator == " " else re.escape(separator)
    cell = re.compile(rf' *(?:"([^"]*(?:""[^"]*)*)" *(?={gap}|\n|\Z)|([^{re.escape(separator)}\n]*))({gap}|\n|\Z)')
    cells: list[str] = []
    for match in islice(cell.finditer(text, start), _CELLS_SAMPLED):
        cells.append((match[2] if match[1] is None else match[1].replace('""', '"')).strip())
        if match[3] in ("\n", ""):
            if any(cells):
                yield _Record(tuple(filter(None, cells) if separator == " " else cells), start, match.end())
            cells, start = [], match.end()
    if any(cells):
        yield _Record(tuple(cells), start, len(text))


def _usual_width(records: Sequence[_Record]) -> int:
    counts = Counter(len(record.cells) for record in records)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _plausibility(records: Sequence[_Record], keys: set[str], separator: str) -> tuple[bool, bool, int, int]:
    width = _usual_width(records)
    regular = sum(len(record.cells) == width for record in records) if width > 1 else 0
    # Prose splits at spaces too, so they count only where no mark gives most rows one width.
    return (
        2 * regular > len(records),
        regular > 0 and separator != " ",
        max((_matches(record, keys) for record in records if len(record.cells) > 1), default=0),
        regular,
    )


def _matches(record: _Record, keys: set[str]) -> int:
    return len(keys.intersection(map(name_key, record.filled))) if keys else 0


def _named_header(records: Sequence[_Record], keys: set[str], width: int) -> int | None:
    """A row of data may spell a name by chance, so look no lower than the first row that is plainly data."""
    is_data = [len(each.cells) == width and 2 * sum(map(looks_numeric, each.filled)) > width for each in records]
    matches = [
        _matches(record, keys) * (len(record.filled) > 1) for record in records[: [*is_data, True].index(True) + 1]
    ]
    best = max(range(len(matches)), key=lambda place: (matches[place], len(records[place].cells) == width))
    if matches[best] != 1:
        return best if matches[best] else None
    cells = records[best].cells
    column = next(place for place, cell in enumerate(cells) if name_key(cell) in keys)
    recurs = any(each.cells != cells and each.cells[column : column + 1] == (cells[column],) for each in records)
    below_rows = any(len(each.cells) == width and all(each.cells) for each in records[:best])
    return None if recurs or below_rows else best


def _is_title(record: _Record, width: int) -> bool:
    filled = record.filled
    if record.cells[0].startswith("#") and len(record.cells) != width:
        return True
    if looks_numeric(filled[0]) or 2 * sum(map(looks_numeric, filled)) > len(filled):
        return False
    return len(filled) == 1 or (len(record.cells) != width and len(filled) < width - 1)


def _looks_like_header(records: Sequence[_Record]) -> bool:
    """Only on evidence: a row of data that was taken for the header would be lost without a word."""
    top, *rest = records
    if len(top.filled) > 2 and top.filled == [str(number) for number in range(len(top.filled))]:  # as pandas names them
        return True
    if 2 * sum(map(looks_numeric, top.filled)) > len(top.filled):
        return False
    above_numbers = []
    for place, name in enumerate(top.cells):
        below = [each.cells[place] for each in rest if place < len(each.cells) and not looks_missing(each.cells[place])]
        if below and not looks_missing(name) and 10 * sum(map(looks_numeric, below)) >= 9 * len(below):
            above_numbers.append(not looks_numeric(name) and fold(name) not in ("true", "false"))
    return 2 * sum(above_numbers) > len(above_numbers)


def _below_header(separator: str, header: _Record, rows: Sequence[_Record]) -> Layout:
    """A separator may trail the header or the rows, and not the other."""
    names, width = header.cells, _usual_width(rows)
    if width > len(names) and not any(any(row.cells[len(names) :]) for row in rows):
        names += ("",) * (width - len(names))
    elif rows and width < len(names) and not any(names[width:]):
        names = names[:width]
    return Layout(separator, names, len(names), header.end)
