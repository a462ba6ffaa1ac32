"""Which of a table's columns are the model's inputs, and of what kind."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from ic_tool.core.choices import ScoreKind
from ic_tool.core.errors import InputError
from ic_tool.data.source import Kind
from ic_tool.data.sources.image_files import IMAGE_SUFFIXES
from ic_tool.data.spec import Spec
from ic_tool.data.tables.score_columns import score_columns
from ic_tool.data.tables.table import DataTable, holds_lists
from ic_tool.data.tables.word_lists import USUAL_WORDS
from ic_tool.tasks.labels import name_key

USUAL_TARGETS = ("label", "labels", "target", "y", "class")
USUAL_TEXTS = ("text", "sentence")
_USUAL_PAIRS = (
    *(("text", "text pair"), ("text a", "text b"), ("premise", "hypothesis"), ("question", "sentence")),
    *((f"{stem}{gap}1", f"{stem}{gap}2") for stem in ("sentence", "question", "text") for gap in ("", " ")),
)
_ROW_NUMBERS = re.compile(r"|unnamed: \d+|index level \d+")  # as pandas saves its index


@dataclass(frozen=True)
class Roles:
    targets: tuple[str, ...]
    features: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()  # one column, or a sentence pair
    images: tuple[str, ...] = ()  # columns of paths
    arguments: Mapping[str, str | tuple[str, ...]] = field(default_factory=dict)  # the spec's "inputs"

    @property
    def kind(self) -> Kind:
        return "text" if self.texts else "images" if self.images else "tensors"

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.features, *self.texts, *self.images)


def find_roles(table: DataTable, spec: Spec, targets: tuple[str, ...], scores: ScoreKind | None) -> Roles:
    features, texts = spec.table.features, (spec.text and spec.text.column) or ()
    if spec.table.inputs or texts:
        roles = _stated_roles(table, spec, targets, texts)
    else:
        taken = {table.index(name) for name in (*targets, *filter(table.has, spec.row_columns.names))}
        others = [name.strip() for place, name in enumerate(table.names) if place not in taken]
        inputs = features or tuple(name for name in others if not is_index(table, name))
        if scores and not features:
            features = score_columns(table, inputs, next(iter(targets), None), scores)
        roles = Roles(targets, features) if scores and features else _usual_roles(table, inputs, spec, targets)
    if not roles.inputs or {*map(table.index, targets)} & {*map(table.index, roles.inputs)}:
        raise InputError(f"{table.name}: needs inputs apart from the target. Name them with --features.")
    if spec.text and not roles.texts:
        raise InputError(f"{table.name}: which column holds the text? Name it, or a pair, with --text.")
    return roles


def is_index(table: DataTable, name: str) -> bool:
    return name in table.index_names or _ROW_NUMBERS.fullmatch(name_key(name)) is not None


def holds_prose(column: pa.ChunkedArray) -> bool:
    cells = _first_texts(column)
    return 2 * sum(len(cell.split()) > 3 for cell in cells) > len(cells)


def _stated_roles(table: DataTable, spec: Spec, targets: tuple[str, ...], texts: tuple[str, ...]) -> Roles:
    images = tuple(name for name in spec.table.input_columns if _lists_images(table.cells(name)))
    arguments = dict(spec.table.inputs or {})
    for argument, columns in arguments.items():
        if not isinstance(columns, str) and set(columns) & set(images):
            if len(columns) > 1:
                raise InputError(f'{table.name}: "{argument}" mixes image paths with other columns. Give each its own.')
            arguments[argument] = columns[0]
    if images and texts:
        raise InputError(
            f"{table.name}: a row cannot hold both a text and an image. Give the model's inputs as arrays."
        )
    features = tuple(name for name in spec.table.input_columns if name not in images)
    return Roles(targets, features, texts, images, arguments)


def _usual_roles(table: DataTable, inputs: tuple[str, ...], spec: Spec, targets: tuple[str, ...]) -> Roles:
    if words := [
        name for name in inputs if name_key(name) in USUAL_WORDS and targets and holds_lists(table.cells(targets[0]))
    ]:
        return Roles(targets, texts=(words[0],))
    images = tuple(name for name in inputs if _lists_images(table.cells(name)))
    if len(images) == 1 and (len(inputs) == 1 or not spec.table.features):
        return Roles(targets, images=images)
    by_key = {name_key(name): name for name in reversed(inputs)}
    singles = [(name_key(name),) for name in inputs if name_key(name) in USUAL_TEXTS]
    pairs = [
        pair for pair in _USUAL_PAIRS if all(key in by_key and _first_texts(table.cells(by_key[key])) for key in pair)
    ]
    # Columns such as question1 and question2 may as well be a survey's answers.
    pairs = [pair for pair in pairs if singles or holds_prose(table.cells(by_key[pair[0]]))]
    if (pairs or singles) and not spec.table.features:
        return Roles(targets, texts=tuple(by_key[key] for key in [*pairs, *singles][0]))
    return Roles(targets, features=inputs)


def holds_images(column: pa.ChunkedArray) -> bool:
    """Their files' bytes, as Hugging Face's `datasets` stores them."""
    return bool(pa.types.is_struct(column.type)) and {each.name for each in column.type} == {"bytes", "path"}


def _lists_images(column: pa.ChunkedArray) -> bool:
    cells = _first_texts(column)
    return holds_images(column) or 2 * sum(cell.strip().lower().endswith(IMAGE_SUFFIXES) for cell in cells) > len(cells)


def _first_texts(column: pa.ChunkedArray) -> list[str]:
    return [cell for cell in column[:20].to_pylist() if isinstance(cell, str)]
