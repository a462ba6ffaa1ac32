"""Tables in Arrow's types: Parquet, and the folders that Hugging Face's `datasets` saves."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ic_tool.core.errors import InputError, first_line
from ic_tool.data.source import DATASET_STATE
from ic_tool.data.tables.table import MOST_BYTES, DataTable, check_size

_DATASET_INFO = "dataset_info.json"


def read_parquet(path: Path) -> DataTable:
    from pyarrow import parquet

    try:
        with path.open("rb") as stream, parquet.ParquetFile(stream) as file:
            claims = file.metadata
            check_size(path, claims.num_rows, claims.num_columns)
            if sum(claims.row_group(group).total_byte_size for group in range(claims.num_row_groups)) > MOST_BYTES:
                raise InputError(f"{path}: unpacks past the limit of 4 GiB for a table. Save it as an .npz file.")
            table = file.read(use_threads=False)
            table.validate(full=True)
            pandas = table.schema.pandas_metadata or {}
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read as Parquet ({first_line(error)}). Copy or save it again.") from error
    index = tuple(name for name in pandas.get("index_columns", ()) if isinstance(name, str))
    coded = {each.get("field_name") for each in pandas.get("columns", ()) if each.get("pandas_type") == "categorical"}
    categories = {
        place: _categories(column)
        for place, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True))
        if pa.types.is_dictionary(column.type) and (column.type.ordered or name in coded)
    }
    return replace(_data_table(path, table), index_names=index, categories=categories)


def read_saved_dataset(path: Path) -> DataTable:
    """One split, from `save_to_disk`. Its files are mapped, so images need not fit in memory."""
    try:
        state = json.loads((path / DATASET_STATE).read_bytes())
        table = _shards(path, state["_data_files"])
        if chosen := state.get("_indices_data_files"):  # as early releases saved a shuffle or a selection
            table = table.take(_shards(path, chosen).column(0))
        info = json.loads((path / _DATASET_INFO).read_bytes()) if (path / _DATASET_INFO).is_file() else {}
        features = info.get("features")  # they outrank those in the shards, as in `load_from_disk`
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: cannot be read as a dataset ({first_line(error)}). Save it again with save_to_disk."
        ) from error
    return _data_table(path, table, features)


def _shards(folder: Path, files: Sequence[Mapping[str, str]]) -> pa.Table:
    paths = [folder / Path(each["filename"]).name for each in files]
    parts = [pa.ipc.open_stream(pa.memory_map(str(path))).read_all() for path in paths]
    table = pa.concat_tables(parts) if parts else pa.table({})
    table.validate(full=True)
    return table


def _data_table(path: Path, table: pa.Table, features: Any = None) -> DataTable:
    check_size(path, len(table), table.num_columns)
    if not isinstance(features, dict):
        features = {}
        with suppress(ValueError, KeyError, TypeError):  # most Parquet files have none
            features = dict(json.loads(table.schema.metadata[b"huggingface"])["info"]["features"])
    names, columns = tuple(table.column_names), [_plain(column) for column in table.columns]
    class_names = {name: _class_names(features.get(name), each.type) for name, each in zip(names, columns, strict=True)}
    return DataTable(str(path), names, columns, None, class_names=class_names)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow has several layouts for the same values."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):  # whether it is known as one depends on what has been imported
        return _plain(pa.chunked_array([chunk.storage for chunk in column.chunks], kind.storage_type))
    if pa.types.is_run_end_encoded(kind):
        return _plain(pc.run_end_decode(column))
    if pa.types.is_string_view(kind):
        return pa.chunked_array([pa.array(chunk.to_pylist(), pa.large_string()) for chunk in column.chunks])
    if pa.types.is_binary_view(kind):
        return pa.chunked_array([pa.array(chunk.to_pylist(), pa.large_binary()) for chunk in column.chunks])
    return column


def _class_names(feature: Any, kind: pa.DataType) -> tuple[str, ...]:
    """Those of a ClassLabel, or of a list of them. They outlive a column that was since replaced by words."""
    while isinstance(feature, list) or (isinstance(feature, dict) and "feature" in feature):
        feature = next(iter(feature), None) if isinstance(feature, list) else feature["feature"]
        kind = getattr(kind, "value_type", kind)
    is_class_label = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    holds_numbers = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    return tuple(map(str, feature.get("names") or ())) if is_class_label and holds_numbers else ()


def _categories(column: pa.ChunkedArray) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(word).strip() for chunk in column.chunks for word in chunk.dictionary.to_pylist()))
