"""Which reader a table's file gets."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from ic_tool.core.messages import Messages
from ic_tool.data.source import CONLL_SUFFIXES
from ic_tool.data.spec import TableSpec
from ic_tool.data.tables.arrow_files import read_parquet, read_saved_dataset
from ic_tool.data.tables.conll import looks_like_conll, read_conll
from ic_tool.data.tables.delimited import read_delimited
from ic_tool.data.tables.json_lines import read_json_lines
from ic_tool.data.tables.table import MOST_BYTES, DataTable
from ic_tool.data.text_file import read_text_file

_TEXT_LIMIT = MOST_BYTES, "4 GiB for a table. Save its numbers as an .npz file"


def read_table(
    path: Path,
    spec: TableSpec,
    wanted: Collection[str],
    messages: Messages,
    classes: Sequence[str] = (),
    fewest_columns: int = 2,
) -> DataTable:
    """`wanted` are names of columns, which show the header. The model's `classes` show a column of its tags."""
    suffix = path.suffix.lower()
    if path.is_dir():
        return read_saved_dataset(path)
    if suffix == ".parquet":
        return read_parquet(path)
    file = read_text_file(path, _TEXT_LIMIT, spec.file_encoding)
    if suffix in (".jsonl", ".ndjson"):
        table = read_json_lines(path, file.text)
    elif suffix in CONLL_SUFFIXES or (suffix in (".txt", ".tsv") and looks_like_conll(file.text)):
        table = read_conll(path, file.text, spec, classes, messages)
    else:
        table = read_delimited(path, file.text, spec, wanted, messages, fewest_columns)
    return replace(table, assumption=file.assumption)
