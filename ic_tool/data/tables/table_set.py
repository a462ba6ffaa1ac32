"""The tables of one dataset, which share their columns' roles and one encoding."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import pyarrow as pa

from ic_tool.core.choices import Split
from ic_tool.core.errors import InputError, listing
from ic_tool.core.messages import Messages
from ic_tool.data.source import Kind
from ic_tool.data.sources.image_files import IMAGE_SUFFIXES
from ic_tool.data.spec import Spec
from ic_tool.data.tables.cells import Cells, find_decimal
from ic_tool.data.tables.delimited import read_delimited
from ic_tool.data.tables.encoder import Encoder
from ic_tool.data.tables.recipe import EncoderRecipe
from ic_tool.data.tables.table import Table, name_key
from ic_tool.data.tables.typed_files import read_json_lines, read_parquet

_READERS = {".jsonl": read_json_lines, ".ndjson": read_json_lines, ".parquet": read_parquet}
_USUAL_TARGETS = ("label", "labels", "target", "y", "class")
_USUAL_TEXTS = ("text", "sentence")
_ROW_NUMBERS = re.compile(r"|unnamed: \d+|index level \d+")  # as pandas saves its index


@dataclass(frozen=True)
class Roles:
    kind: Kind
    inputs: tuple[str, ...]  # the features, or the one column of text or of image paths
    targets: tuple[str, ...]


class TableSet:
    def __init__(self, place: str, spec: Spec, paths: Mapping[Split, Path], messages: Messages) -> None:
        self.place = place
        self.spec = spec
        self.paths = paths
        self._messages = messages
        self._tables: dict[Path, Table] = {}
        self._cells: dict[Path, Cells] = {}

    def cells(self, split: Split) -> Cells:
        path = self.paths[split]
        if path not in self._cells:
            table, roles = self._table(split), self.roles
            may_be_numbers = (*roles.targets, *(roles.inputs if roles.kind == "tensors" else ()))
            self._cells[path] = Cells(table, self.spec.table.decimal or find_decimal(table, may_be_numbers))
        return self._cells[path]

    @cached_property
    def roles(self) -> Roles:
        """Where the spec leaves the features open, they are in the order of the earliest split."""
        features, text = self.spec.table.features, self.spec.text
        splits = [split for split in Split if split in self.paths]
        table = self._table(splits[-1] if features or text else splits[0])
        targets = self._stated_targets or self._usual_target(table)
        taken = {table.index(name) for name in targets}
        if text:
            return Roles("text", (text.column,), targets)
        inputs = features or tuple(
            name.strip()
            for place, name in enumerate(table.names)
            if place not in taken and not _ROW_NUMBERS.fullmatch(name_key(name))
        )
        if not inputs or taken & {table.index(name) for name in inputs}:
            raise InputError(
                f'{table.name}: needs inputs apart from the target. Set "features" under "table" in a spec.'
            )
        images = [name for name in inputs if _lists_images(table.cells(name))]
        if len(images) == 1 and (len(inputs) == 1 or not features):
            return Roles("images", (images[0],), targets)
        prose = [name for name in inputs if name_key(name) in _USUAL_TEXTS]
        return Roles("text", (prose[0],), targets) if prose and not features else Roles("tensors", inputs, targets)

    @cached_property
    def encoder(self) -> Encoder:
        training = partial(self.cells, Split.TRAIN) if Split.TRAIN in self.paths else None
        scored = partial(self.cells, next(split for split in reversed(Split) if split in self.paths))
        return EncoderRecipe(self.place, self.spec.table, training, scored).build(self.roles.inputs)

    @property
    def _stated_targets(self) -> tuple[str, ...] | None:
        return (self.spec.text and self.spec.text.target) or self.spec.table.target

    def _table(self, split: Split) -> Table:
        path = self.paths[split]
        if path not in self._tables:
            inputs = (self.spec.text.column,) if self.spec.text else self.spec.table.features or ()
            read = _READERS.get(path.suffix.lower(), read_delimited)
            wanted = (*(self._stated_targets or _USUAL_TARGETS), *inputs)
            self._tables[path] = read(path, self.spec.table, wanted, self._messages)
        return self._tables[path]

    def _usual_target(self, table: Table) -> tuple[str, ...]:
        if not table.has_header:
            self._messages.note(
                f'{table.name}: has no header, so its last column is taken as the target. Set "target" under "table" '
                "in a spec to pin or change that."
            )
            return (table.names[-1],)
        usual = tuple(name.strip() for name in table.names if name_key(name) in _USUAL_TARGETS)
        if len(usual) != 1:
            raise InputError(
                f"{table.name}: which column is the target? It has {listing(table.names, 20)}. Pass --data a YAML spec "
                f"with the lines `test: {Path(table.name).name}` and `table: {{target: COLUMN, features: [...]}}`."
            )
        return usual


def _lists_images(column: pa.ChunkedArray) -> bool:
    cells = column[:20].to_pylist() if pa.types.is_string(column.type) or pa.types.is_large_string(column.type) else []
    return 2 * sum((cell or "").strip().lower().endswith(IMAGE_SUFFIXES) for cell in cells) > len(cells)
