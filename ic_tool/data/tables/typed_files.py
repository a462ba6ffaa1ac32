"""Tables whose cells have types: JSON Lines, Parquet, and the folders that Hugging Face's `datasets` saves."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from ic_tool.core.errors import InputError, first_line
from ic_tool.core.messages import Messages
from ic_tool.data.source import DATASET_STATE
from ic_tool.data.spec import TableSpec
from ic_tool.data.tables.table import MOST_BYTES, MOST_COLUMNS, TEXT_LIMIT, DataTable
from ic_tool.data.text_file import read_text

MOST_CELLS = 2**30


def read_json_lines(path: Path, spec: TableSpec, wanted: Collection[str], messages: Messages) -> DataTable:
    records, lines = [], []
    for number, line in enumerate(read_text(path, TEXT_LIMIT, spec.file_encoding, messages).split("\n"), start=1):
        if line.strip():
            records.append(_record(f"{path}, line {number}", line))
            lines.append(number)
    names = tuple(dict.fromkeys(name for record in records for name in record))
    _check_size(path, len(records), len(names))
    columns = [pa.chunked_array([_column([record.get(name) for record in records])]) for name in names]
    return DataTable(str(path), names, columns, np.array(lines))


def read_parquet(path: Path, spec: TableSpec, wanted: Collection[str], messages: Messages) -> DataTable:
    from pyarrow import parquet

    try:
        with path.open("rb") as stream, parquet.ParquetFile(stream) as file:
            claims = file.metadata
            _check_size(path, claims.num_rows, claims.num_columns)
            if sum(claims.row_group(group).total_byte_size for group in range(claims.num_row_groups)) > MOST_BYTES:
                raise InputError(f"{path}: unpacks past the limit of 4 GiB for a table. Save it as an .npz file.")
            table = file.read(use_threads=False)
            table.validate(full=True)
            names, pandas = tuple(table.column_names), table.schema.pandas_metadata or {}
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read as Parquet ({first_line(error)}). Copy or save it again.") from error
    _check_size(path, len(table), len(names))
    index = tuple(name for name in pandas.get("index_columns", ()) if isinstance(name, str))
    coded = {each.get("field_name") for each in pandas.get("columns", ()) if each.get("pandas_type") == "categorical"}
    categories = {
        place: _categories(column)
        for place, (name, column) in enumerate(zip(names, table.columns, strict=True))
        if pa.types.is_dictionary(column.type) and (column.type.ordered or name in coded)
    }
    return DataTable(
        str(path), names, table.columns, None, index_names=index, categories=categories, class_names=_class_names(table)
    )


def read_saved_dataset(path: Path, spec: TableSpec, wanted: Collection[str], messages: Messages) -> DataTable:
    """One split, from `save_to_disk`. Its files are mapped, so images need not fit in memory."""
    try:
        names = [Path(each["filename"]).name for each in json.loads((path / DATASET_STATE).read_bytes())["_data_files"]]
        table = pa.concat_tables(pa.ipc.open_stream(pa.memory_map(str(path / name))).read_all() for name in names)
        table.validate(full=True)
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path}: cannot be read as a dataset ({first_line(error)}). Save it again with save_to_disk."
        ) from error
    _check_size(path, len(table), table.num_columns)
    return DataTable(str(path), tuple(table.column_names), table.columns, None, class_names=_class_names(table))


def _class_names(table: pa.Table) -> dict[str, tuple[str, ...]]:
    """Those of each ClassLabel, or list of them."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        features = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]
        inner = {name: each.get("feature", each) for name, each in features.items() if isinstance(each, dict)}
        return {name: tuple(map(str, each["names"])) for name, each in inner.items() if "names" in each}
    return {}


def _categories(column: pa.ChunkedArray) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(word).strip() for chunk in column.chunks for word in chunk.dictionary.to_pylist()))


def _record(place: str, line: str) -> dict[str, object]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", None) or first_line(error)
        raise InputError(f"{place}: is not valid JSON ({cause}). Write one whole object on each line.") from error
    if not isinstance(record, dict):
        raise InputError(f'{place}: is not a JSON object. Write one on each line, such as {{"x": 1.5, "label": 0}}.')
    return record


def _column(values: Sequence[object]) -> pa.Array:
    """As text where the types are mixed, so that a bad cell is refused by its line, and only if it is used."""
    if not any(isinstance(value, dict) for value in values):
        with suppress(pa.ArrowException, OverflowError, ValueError):
            return pa.array(values)
    return pa.array([None if value is None else str(value).encode(errors="replace") for value in values], pa.string())


def _check_size(path: Path, rows: int, columns: int) -> None:
    if not rows or not columns:
        raise InputError(f"{path}: is empty. Check that it was saved whole.")
    if columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        raise InputError(
            f"{path}: {rows:,} rows of {columns:,} columns are past the limit of {MOST_COLUMNS:,} columns and "
            f"{MOST_CELLS:,} cells. Save its numbers as an .npz file."
        )
