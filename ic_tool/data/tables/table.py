"""A table's cells, whatever file they came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ic_tool.core.errors import InputError, suggestion
from ic_tool.tasks.labels import name_key

MOST_BYTES = 4 * 2**30
MOST_COLUMNS = 100_000
MOST_CELLS = 2**30


def check_size(path: Path, rows: int, columns: int) -> None:
    if not rows or not columns:
        raise InputError(f"{path}: is empty. Check that it was saved whole.")
    if columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        raise InputError(
            f"{path}: {rows:,} rows of {columns:,} columns are past the limit of {MOST_COLUMNS:,} columns and "
            f"{MOST_CELLS:,} cells. Save its numbers as an .npz file."
        )


def holds_text(column: pa.ChunkedArray) -> bool:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def holds_lists(column: pa.ChunkedArray) -> bool:
    return isinstance(
        column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    ) and not pa.types.is_map(column.type)


def positional_names(count: int) -> tuple[str, ...]:
    return tuple(f"column{number}" for number in range(1, count + 1))


@dataclass(frozen=True, eq=False)
class DataTable:
    name: str
    names: tuple[str, ...]
    columns: Sequence[pa.ChunkedArray]  # text, unless the format has types
    lines: NDArray[np.int64] | None  # where each row starts, in a file that has lines
    has_header: bool = True
    separator: str | None = None
    index_names: tuple[str, ...] = ()  # the columns that pandas saved its index in
    # By column's place: categories whose order the file stores.
    categories: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    class_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by column, for the numbers in it
    aliases: Mapping[str, int] = field(default_factory=dict)  # other names of columns, with their places
    # By column's place: the first row whose cell is no text though it is held as one, and what is wrong with it.
    faults: Mapping[int, tuple[int, str]] = field(default_factory=dict)
    assumption: str | None = None  # about the file's encoding
    empty_rows: tuple[int, ...] = ()  # the lines above the last row that hold only separators

    def __len__(self) -> int:
        return len(self.columns[0])

    def place(self, row: int) -> str:
        return f"{self.name}, row {row}" if self.lines is None else f"{self.name}, line {self.lines[row]}"

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(name_key(name), []).append(place)
        for place, name in enumerate(positional_names(len(self.names))):
            places.setdefault(name, [place])
        for name, place in self.aliases.items():
            places.setdefault(name_key(name), [place])
        return places

    def has(self, name: str) -> bool:
        return name_key(name) in self._places

    def index(self, name: str) -> int:
        places = self._places.get(name_key(name), [])
        exact = [place for place in places if self.names[place].strip() == name]
        if len(exact or places) == 1:
            return (exact or places)[0]
        if places:
            raise InputError(f'{self.name}: {len(places)} columns are named "{name}". Rename all but one.')
        if not self.has_header:
            raise InputError(
                f'{self.name}: has no header, so no column "{name}". Under "table" in the spec, name all '
                f"{len(self.names)} columns as `header: [a, b, ...]`, or call them column1 to {self.names[-1]}."
            )
        raise InputError(f'{self.name}: has no column "{name}". {suggestion(name, filter(None, self.names))}')

    def stored_categories(self, name: str) -> tuple[str, ...]:
        return self.categories.get(self.index(name), ())

    def named_classes(self, name: str) -> tuple[str, ...]:
        return self.class_names.get(self.names[self.index(name)], ())

    def cells(self, name: str) -> pa.ChunkedArray:
        return self.columns[self.index(name)]
