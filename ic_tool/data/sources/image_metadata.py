"""The columns of a folder of images, from a metadata.csv in it, as Hugging Face's image folders have one."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.errors import InputError
from ic_tool.core.messages import Messages
from ic_tool.data.spec import TableSpec
from ic_tool.data.tables.cells import Cells, find_decimal, texts
from ic_tool.data.tables.table import DataTable
from ic_tool.data.tables.table_files import read_table

_FILE_NAME = "file_name"


class ImageMetadata:
    def __init__(self, folder: str, images: Sequence[str], messages: Messages) -> None:
        self._folder, self._images, self._messages = folder, images, messages
        self._path = Path(folder, "metadata.csv")

    def names(self) -> list[str]:
        if not self._path.is_file():
            return []
        return [name for place, name in enumerate(self._table.names) if place != self._table.index(_FILE_NAME)]

    def cells(self, name: str) -> NDArray[Any]:
        self._require(name)
        return Cells(self._table, ".").as_written(name)[self._rows]

    def numbers(self, name: str) -> NDArray[np.float64]:
        self._require(name)
        return Cells(self._table, find_decimal(self._table, [name])).numbers(name, "Fix the cell.")[self._rows]

    def _require(self, name: str) -> None:
        if not self._path.is_file():
            raise InputError(
                f'{self._folder}: has no columns, so none named "{name}". Add {self._path}, with that column and '
                f'each image\'s path as "{_FILE_NAME}".'
            )

    @cached_property
    def _table(self) -> DataTable:
        table = read_table(self._path, TableSpec(header=True), [_FILE_NAME], self._messages)
        if table.assumption:
            self._messages.note(table.assumption)
        return table

    @cached_property
    def _rows(self) -> list[int]:
        listed: dict[PurePosixPath, int] = {}
        for row, name in enumerate(texts(self._table, _FILE_NAME).to_pylist()):
            if listed.setdefault(PurePosixPath(name.strip().replace("\\", "/")), row) != row:
                raise InputError(f'{self._table.place(row)}: "{name}" is listed twice. Keep one line for it.')
        paths = [PurePosixPath(Path(image).relative_to(self._folder).as_posix()) for image in self._images]
        if absent := [path for path in paths if path not in listed]:
            raise InputError(f'{self._path}: has no line with the {_FILE_NAME} "{absent[0]}". Add one for each image.')
        return [listed[path] for path in paths]
