"""Reading a column's cells as numbers or as words."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ic_tool.core.errors import InputError
from ic_tool.data.tables.table import DataTable, holds_text
from ic_tool.tasks.labels import NO_WORD, fold, spell

_NO_NUMBER = (*NO_WORD, "none", "-", "–", "—", ".")
_SPACES = " \u00a0\u202f\u2009"
# Wider than what is read, so that "12%" is refused as a number instead of becoming a category.
_NUMBER_LIKE = rf"^[-+−(]?[$€£¥]? ?[-+−]?[.,]?[0-9][0-9.,'’{_SPACES}]*([eE][-+]?[0-9]+)?[{_SPACES}]?[$€£¥%]?[-)]?$"
_AMBIGUOUS = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"


def looks_numeric(cell: str) -> bool:
    return re.match(_NUMBER_LIKE, cell) is not None


def looks_missing(cell: str) -> bool:
    return cell.lower() in _NO_NUMBER


@dataclass(frozen=True, eq=False)
class Words:
    distinct: list[str]  # trimmed; numbers in one spelling; "" for a missing cell
    codes: NDArray[np.int64]  # (rows,)

    def rows(self) -> list[str]:
        return [self.distinct[code] for code in self.codes.tolist()]


@dataclass(frozen=True, eq=False)
class Cells:
    table: DataTable
    decimal: str

    def is_numeric(self, name: str) -> bool:
        """Whether most of the filled cells are meant as numbers."""
        column = self.table.cells(name)
        if _has_number_type(column) or pa.types.is_temporal(column.type):
            return True
        filled = pc.utf8_lower(pc.utf8_trim_whitespace(texts(self.table, name)[:10_000]))
        filled = filled.filter(pc.invert(pc.is_in(filled, pa.array(_NO_NUMBER))))
        return 2 * int(_matching(filled, rf"{_NUMBER_LIKE}|^(true|false)$").sum()) >= len(filled)

    def numbers(self, name: str, remedy: str) -> NDArray[np.float64]:
        """NaN for a missing cell. Any other cell that is not a finite number is refused."""
        column = self.table.cells(name)
        if pa.types.is_temporal(column.type):
            raise InputError(
                f'{self.table.name}: column "{name}" holds {column.type}, and nothing says which number the model '
                "takes for that. Save it as those numbers, or leave it out with --features."
            )
        if _has_number_type(column) or self.decimal == ".":
            with suppress(pa.ArrowException):
                numbers = np.array(pc.cast(column, pa.float64(), safe=False).to_numpy(), dtype=np.float64)
                if not np.isinf(numbers).any():
                    return numbers
        distinct, codes = _distinct(texts(self.table, name))
        numbers = _parse(distinct, self.decimal)
        missing = pc.is_in(pc.utf8_lower(distinct), pa.array(_NO_NUMBER)).to_numpy(zero_copy_only=False)
        if (bad := ~(np.isfinite(numbers) | missing)[codes]).any():
            row = int(bad.argmax())
            cell = distinct[codes[row]].as_py()
            if np.isfinite(_parse(pa.array([cell]), "," if self.decimal == "." else ".")[0]):
                remedy = f'The decimal mark here is "{self.decimal}": fix the cell, or set "decimal" under "table".'
            raise InputError(f'{self.table.place(row)}: "{cell[:60]}" in column "{name}" is not a number. {remedy}')
        return numbers[codes]

    def as_written(self, name: str) -> NDArray[Any]:
        """Numbers and times where the file has such types, else `str` objects, which take no common width."""
        column = self.table.cells(name)
        if (_has_number_type(column) or pa.types.is_temporal(column.type)) and not column.null_count:
            values = np.asarray(column.to_numpy())
            if getattr(column.type, "tz", None):  # NumPy's times would forget that they have a zone
                return np.datetime_as_string(values, timezone="UTC").astype(object)
            if values.dtype.kind != "O":
                return values
        if pa.types.is_fixed_size_binary(column.type):  # as a UUID is stored
            return np.array([(cell or b"").hex() for cell in column.to_pylist()], dtype=object)
        if pa.types.is_dictionary(column.type) and holds_text(column):
            coded = column.unify_dictionaries().combine_chunks()
            distinct = [*((cell or "").strip() for cell in coded.dictionary.to_pylist()), ""]
            codes = pc.fill_null(coded.indices.cast(pa.int64()), -1).to_numpy()
        else:
            cells, codes = _distinct(texts(self.table, name))
            distinct = cells.to_pylist()
        return np.asarray(np.array(distinct, dtype=object)[codes])

    def words(self, name: str, known: Collection[str] = (), missing: Collection[str] = NO_WORD) -> Words:
        """A cell such as "NA" is missing, unless it is among the `known` words."""
        distinct, codes = _distinct(texts(self.table, name))
        exact, spellings = set(known), {fold(word): word for word in known}
        words = [
            cell
            if cell in exact
            else spellings.get(
                fold(cell), "" if cell.lower() in missing else cell if np.isnan(number) else spell(number)
            )
            for cell, number in zip(distinct.to_pylist(), _parse(distinct, self.decimal, words=False), strict=True)
        ]
        return Words(words, codes)


def describe_gap(table: DataTable, name: str, row: int) -> str:
    cell = texts(table, name)[row].as_py().strip()
    return f'is "{cell}", which is read as missing' if cell else "is empty"


def texts(table: DataTable, name: str) -> pa.ChunkedArray:
    """The cells as they are written."""
    column = table.cells(name)
    if found := table.faults.get(table.index(name)):
        row, fault = found
        raise InputError(f'{table.place(row)}: "{column[row].as_py()[:60]}" in column "{name}" {fault}')
    try:
        return pc.fill_null(pc.cast(column, pa.string()), "")
    except pa.ArrowException as error:
        raise InputError(
            f'{table.name}: column "{name}" holds {column.type}, not one number or word a row. Give each value a '
            "column of its own, or save the inputs as an .npz file."
        ) from error


def find_decimal(table: DataTable, names: Sequence[str]) -> str:
    """By the cells that can be read only one way: in the named columns, or failing that in all."""
    used = [pc.cast(column, pa.string()) for column in map(table.cells, names) if holds_text(column)]
    has_commas = any(pc.any(pc.match_substring(column, ",")).as_py() for column in used)
    if not has_commas and table.separator != ";":
        return "."
    for columns in (used, [column for column in table.columns if holds_text(column)]):
        distinct = [_distinct(pc.fill_null(pc.cast(column, pa.string()), ""))[0] for column in columns]
        readable = [(np.isfinite(_parse(cells, ".")), np.isfinite(_parse(cells, ","))) for cells in distinct]
        if balance := sum(int(point.sum()) - int(comma.sum()) for point, comma in readable):
            return "." if balance > 0 else ","
    for name in names:
        if not holds_text(table.cells(name)):
            continue
        cells = _bare(pc.utf8_trim_whitespace(texts(table, name)))
        if (unclear := _matching(cells, _AMBIGUOUS)).any():
            row = int(unclear.argmax())
            raise InputError(
                f'{table.place(row)}: "{cells[row]}" in column "{name}" could hold a decimal mark or a thousands '
                'mark. Say which is the decimal mark under "table" in the spec: `decimal: "."` or `decimal: ","`.'
            )
    return "."


def _parse(cells: pa.Array, decimal: str, *, words: bool = True) -> NDArray[np.float64]:
    """NaN where a cell is not a number. With `words`, true and false are 1 and 0."""
    marks = f"[{',' if decimal == '.' else '.'}'’{_SPACES}]"
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}({marks}[0-9]{{3}})+)"
    bare = _bare(cells)
    valid = pc.match_substring_regex(bare, rf"^[-+]?({whole}([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][-+]?[0-9]+)?$")
    plain = pc.replace_substring(pc.replace_substring_regex(bare, rf"^\+|{marks}", ""), decimal, ".")
    numbers = np.array(pc.cast(pc.if_else(valid, plain, None), pa.float64()).to_numpy(zero_copy_only=False))
    if words:
        numbers[_matching(cells, "(?i)^true$")], numbers[_matching(cells, "(?i)^false$")] = 1, 0
    return np.where(np.isinf(numbers), np.nan, numbers)


def _bare(cells: pa.Array) -> pa.Array:
    """Without a currency sign, and with a plain minus."""
    return pc.replace_substring_regex(
        pc.replace_substring(cells, "−", "-"), rf"^(-?)[$€£¥] ?|[{_SPACES}]?[$€£¥]$", r"\1"
    )


def _distinct(column: pa.ChunkedArray) -> tuple[pa.Array, NDArray[np.int64]]:
    distinct = pc.unique(column)
    return pc.utf8_trim_whitespace(distinct), pc.index_in(column, distinct).to_numpy().astype(np.int64)


def _matching(cells: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False), dtype=bool)


def _has_number_type(column: pa.ChunkedArray) -> bool:
    kind = column.type
    return any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    )
