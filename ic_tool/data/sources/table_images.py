"""A table's columns of images and of masks: paths, or files' bytes as Hugging Face's `datasets` stores them."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from ic_tool.core.choices import Exif
from ic_tool.core.errors import InputError
from ic_tool.core.messages import Messages
from ic_tool.data.sources.image_files import IMAGE_SUFFIXES, ImageFiles
from ic_tool.data.sources.mask_names import MASK_WORD
from ic_tool.data.sources.masks import Masks
from ic_tool.data.tables.cells import texts
from ic_tool.data.tables.roles import Roles, holds_images
from ic_tool.data.tables.table import DataTable


@dataclass(frozen=True)
class TableImages:
    columns: dict[str, ImageFiles]
    masks: Masks | None
    are_embedded: bool

    @staticmethod
    def of(table: DataTable, roles: Roles, is_labelled: bool, messages: Messages) -> "TableImages":
        target = roles.targets[0] if is_labelled else ""
        has_masks = is_labelled and len(roles.images) == len(roles.targets) == 1 and _has_files(table, target)
        columns = {name: _files(table, name, messages, one_size=not has_masks) for name in roles.images}
        masks = Masks(columns[roles.images[0]], _files(table, target, messages), messages) if has_masks else None
        return TableImages(columns, masks, any(holds_images(table.cells(name)) for name in roles.images))

    @property
    def exif(self) -> Exif | None:
        """`datasets` turns each photo that it decodes."""
        return Exif.TURN if self.are_embedded else self.masks.exif if self.masks else None


def mask_columns(table: DataTable) -> tuple[str, ...]:
    """Those that are named as masks, and hold pictures."""
    return tuple(name.strip() for name in table.names if MASK_WORD.search(name.lower()) and _has_files(table, name))


def _has_files(table: DataTable, name: str) -> bool:
    column = table.cells(name)
    first = column[0].as_py() if len(column) else None
    return holds_images(column) or (isinstance(first, str) and first.strip().lower().endswith(IMAGE_SUFFIXES))


def _files(table: DataTable, name: str, messages: Messages, one_size: bool = True) -> ImageFiles:
    if holds_images(column := table.cells(name)):
        return ImageFiles(table.name, _Embedded(column), lambda row: f"{table.place(row)}: {name}", messages, one_size)
    cells = [cell.strip() for cell in texts(table, name).to_pylist()]
    if "" in cells:
        raise InputError(f'{table.place(cells.index(""))}: "{name}" is empty. Fill it in, or remove the row.')
    paths = [str(Path(table.name).parent / cell.replace("\\", "/")) for cell in cells]
    return ImageFiles(table.name, paths, lambda row: f"{table.place(row)}: {paths[row]}", messages, one_size)


@dataclass(frozen=True)
class _Embedded:
    column: pa.ChunkedArray

    def __len__(self) -> int:
        return len(self.column)

    def __getitem__(self, row: int) -> str | bytes:
        cell = self.column[row].as_py() or {}
        return cell.get("bytes") or cell.get("path") or b""
