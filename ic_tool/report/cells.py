"""Tables that ictool writes for other programs. In CSV, no text of the user's becomes a formula."""

import json
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

_FORMULA, _NUMBER = r"^\s*[=+\-@]", r"^\s*[+-](\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?\s*$"


def write_tables(tables: Iterable[pa.Table], path: Path) -> None:
    """One after another, with the same columns."""
    if path.suffix.lower() == ".parquet":
        from pyarrow.parquet import ParquetWriter as Writer
    else:
        from pyarrow.csv import CSVWriter as Writer

        tables = map(_for_spreadsheets, tables)
    first = next(tables := iter(tables))
    with path.open("wb") as file, Writer(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    return pa.table([*map(_inert, table.columns)], _inert(pa.array(table.column_names)).to_pylist())


def _inert(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A spreadsheet runs a cell that starts like a formula, quoted or not; an apostrophe keeps it text."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_nested(column.type) or "binary" in str(column.type):
        cells = (
            each.hex() if isinstance(each, bytes) else json.dumps(each, default=str) for each in column.to_pylist()
        )
        column = pa.array(cells, pa.string())
    if "string" not in str(column.type):
        return column
    is_formula = pc.match_substring_regex(column := column.cast(pa.string()), _FORMULA)
    if not pc.any(is_formula).as_py():
        return column
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(column, _NUMBER))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", column, ""), column)
