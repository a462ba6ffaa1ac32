"""The tables of one dataset, which share their columns' roles and one encoding."""

from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from pathlib import Path

import pyarrow.compute as pc

from ic_tool.core.choices import ScoreKind, Split
from ic_tool.core.errors import InputError, listing, suggestion
from ic_tool.core.messages import Doubt, Messages
from ic_tool.core.model_facts import ModelFacts
from ic_tool.data.source import MASK_NAMES
from ic_tool.data.sources.table_images import mask_columns
from ic_tool.data.spec import Spec
from ic_tool.data.tables.build_encoder import EncoderBuilder
from ic_tool.data.tables.cells import Cells, find_decimal
from ic_tool.data.tables.encoder import Encoder
from ic_tool.data.tables.roles import USUAL_TARGETS, USUAL_TEXTS, Roles, find_roles
from ic_tool.data.tables.score_columns import USUAL_TRUTHS, truth_columns, with_finite_masks
from ic_tool.data.tables.table import DataTable, holds_lists, holds_text
from ic_tool.data.tables.table_files import read_table
from ic_tool.data.tables.word_lists import USUAL_TAGS
from ic_tool.data.text_file import NAME_THE_ENCODING
from ic_tool.tasks.labels import name_key

_USUAL_FILES = ("path", "file", "file name", "filename", "image", "image path", "id")


class TableSet:
    def __init__(
        self,
        place: str,
        spec: Spec,
        paths: Mapping[Split, Path],
        model: ModelFacts,
        messages: Messages,
        is_labelled: bool = True,
    ) -> None:
        self.is_labelled = is_labelled
        self.model = model
        self.place = place
        self.spec = spec
        self.paths = paths
        self.messages = messages
        self._tables: dict[Path, DataTable] = {}
        self._cells: dict[Path, Cells] = {}

    def cells(self, path: Path) -> Cells:
        if path not in self._cells:
            table, roles = self.table(path), self.roles
            optional = (*roles.targets, self.spec.sample_weight)  # unlabeled rows have neither
            may_be_numbers = (*(name for name in optional if name and table.has(name)), *roles.features)
            self._cells[path] = Cells(table, self.spec.table.decimal or find_decimal(table, may_be_numbers))
            if table.assumption:
                self._weigh_encoding(self._cells[path])
        return self._cells[path]

    def _weigh_encoding(self, cells: Cells) -> None:
        """ASCII is the same in every likely encoding, and a wrong one spoils a number or a path visibly."""
        table, roles = cells.table, self.roles
        for name in filter(table.has, (*roles.texts, *roles.targets, *roles.features)):
            column = table.cells(name)
            words = pc.list_flatten(column) if holds_lists(column) else column
            if not holds_text(words) or (row := pc.index(pc.string_is_ascii(words), False).as_py()) < 0:
                continue
            if name in roles.texts or holds_lists(column) or not cells.is_numeric(name):
                text = words[row].as_py()
                start = max(0, next(at for at, letter in enumerate(text) if not letter.isascii()) - 20)
                self.messages.doubt(
                    Doubt.INPUTS,
                    f'{table.assumption} Column "{name}" then has "{text[start : start + 40]}". If only that line is '
                    f"damaged, fix it. {NAME_THE_ENCODING}",
                )
                return
        self.messages.note(f"{table.assumption} No text, category or label depends on that.")

    @cached_property
    def roles(self) -> Roles:
        """Where the spec leaves the features open, they are in the order of the earliest split."""
        splits = [split for split in Split if split in self.paths]
        table = self.table(self.paths[splits[-1] if self._stated_inputs else splits[0]])
        signature = self.model.signature
        for argument in self.spec.table.inputs or ():
            if not signature.takes(argument) and argument != "x":
                raise InputError(
                    f'{self.place}: "{argument}" under "inputs" is not an argument of the model. '
                    f"{suggestion(argument, signature.names)}"
                )
        if self.is_labelled:
            targets = self._stated_targets or self._usual_target(table)
        else:
            inputs = {*map(name_key, self._stated_inputs)}
            named = self._stated_targets or (name for name in table.names if name_key(name) in USUAL_TARGETS)
            targets = tuple(name for name in named if table.has(name) and name_key(name) not in inputs)
        roles = find_roles(table, self.spec, targets, self.model.scores)
        if len(roles.features) > 1 and not self._stated_inputs and not self.model.scores:
            self.messages.note(f"{table.name}: the features go in in the file's order: {listing(roles.features)}.")
        return roles

    @cached_property
    def encoder(self) -> Encoder:
        training = partial(self.cells, self.paths[Split.TRAIN]) if Split.TRAIN in self.paths else None
        scored = partial(self.cells, next(self.paths[split] for split in reversed(Split) if split in self.paths))
        return EncoderBuilder(self.place, self.spec.table, training, scored, self.messages).build(self.roles.features)

    def has_all(self, names: Iterable[str]) -> bool:
        return all(map(self.table(next(iter(self.paths.values()))).has, names))

    @property
    def _stated_targets(self) -> tuple[str, ...] | None:
        return (self.spec.text and self.spec.text.target) or self.spec.table.target

    @property
    def _stated_inputs(self) -> tuple[str, ...]:
        texts = (self.spec.text and self.spec.text.column) or ()
        return (*texts, *(self.spec.table.features or self.spec.table.input_columns))

    def table(self, path: Path) -> DataTable:
        if path not in self._tables:
            is_labelled = path in self.paths.values()
            wanted = (*(self._stated_targets or USUAL_TARGETS), *self._stated_inputs, *self.spec.row_columns.names)
            wanted += MASK_NAMES if is_labelled else self.roles.inputs
            wanted += () if self.is_labelled else (*USUAL_TEXTS, *_USUAL_FILES)  # no label shows the header
            wanted += USUAL_TRUTHS * bool(self.model.scores)
            classes = self.spec.classes or self.model.classes
            table = read_table(
                path, self.spec.table, wanted, self.messages, classes, 1 + (is_labelled and self.is_labelled)
            )
            self._tables[path] = with_finite_masks(table) if self.model.scores is ScoreKind.LOGITS else table
        return self._tables[path]

    def _usual_target(self, table: DataTable) -> tuple[str, ...]:
        if not table.has_header:
            self.messages.note(
                f"{table.name}: has no header, so its last column is taken as the target. --target names another."
            )
            return (table.names[-1],)
        usual = tuple(name.strip() for name in table.names if name_key(name) in USUAL_TARGETS)
        lists = [name for name, column in zip(table.names, table.columns, strict=True) if holds_lists(column)]
        usual = usual or tuple(name for key in USUAL_TAGS for name in lists if name_key(name) == key)[:1]
        usual = usual or mask_columns(table)
        if not usual and self.model.scores and (truths := truth_columns(table)):
            return truths
        if len(usual) != 1:
            raise InputError(
                f"{table.name}: which column is the target? It has {listing(table.names, 20)}. Pass --target COLUMN, "
                "and --features A,B unless the model takes all the others."
            )
        return usual
