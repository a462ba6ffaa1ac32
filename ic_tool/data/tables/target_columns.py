"""A table's labels."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ic_tool.core.choices import Task
from ic_tool.core.errors import InputError
from ic_tool.data.spec import Spec
from ic_tool.data.tables.cells import Cells, describe_gap, looks_missing, texts
from ic_tool.data.tables.encoder import category_key
from ic_tool.tasks.labels import NO_CLASS_LABEL, NO_LABEL, Labels, as_number, spell

_REMEDY = "Fix the cell; if the labels are words, list them with --classes."


def read_labels(cells: Cells, names: Sequence[str], spec: Spec, model_classes: Sequence[str]) -> Labels:
    is_multilabel = spec.task is Task.MULTILABEL
    if len(names) > 1:
        values = np.stack([_numbers(cells, name, gaps=True) for name in names], axis=1)
        if not is_multilabel and not np.isin(values[~np.isnan(values)], (0, 1, *NO_LABEL)).all():
            values = np.stack([_numbers(cells, name) for name in names], axis=1)
        return Labels(values, columns=tuple(names))
    (name,) = names
    if pa.types.is_nested(cells.table.cells(name).type):
        return _lists(cells, name)
    if classes := cells.table.named_classes(name):
        return _numbered(cells, name, _numbers(cells, name), classes)
    if {cell.strip().lower() for cell in texts(cells.table, name).unique().to_pylist()} <= {"false", "true"}:
        return Labels(
            _numbers(cells, name).astype(np.int64)[:, None], ("false", "true"), numbered=True, columns=(name,)
        )
    known, stored = spec.classes or _spelt_with_care(model_classes), cells.table.stored_categories(name)
    words = cells.words(name, known or stored, missing=("",)) if known or not cells.is_numeric(name) else None
    if is_multilabel and not cells.is_numeric(name):
        return Labels.of_sets(cells.table.name, [_split(cell) for cell in texts(cells.table, name).to_pylist()])
    if spec.task is Task.REGRESSION or words is None or _all_numbers(words.distinct, known):
        return Labels(_numbers(cells, name)[:, None], columns=(name,))
    _refuse_gaps(cells, name, np.array([not word for word in words.distinct])[words.codes])
    return replace(Labels.of_words(words.rows(), stored), columns=(name,))


def _numbered(cells: Cells, name: str, numbers: np.ndarray, classes: tuple[str, ...]) -> Labels:
    if (fractions := numbers % 1 != 0).any():
        row = int(fractions.argmax())
        raise InputError(
            f'{cells.table.place(row)}: "{name}" is a ClassLabel, but holds {spell(numbers[row])}. Fix the row, or '
            "save the column as plain numbers."
        )
    return Labels(numbers.astype(np.int64)[:, None], classes, numbered=True, columns=(name,), none=(NO_CLASS_LABEL,))


def _spelt_with_care(classes: Sequence[str]) -> Sequence[str]:
    """The model's classes, if reading cells as numbers or gaps would lose one: "1.1" beside "1.10", or "none"."""
    return classes if len({*map(category_key, classes)}) < len({*classes}) or any(map(looks_missing, classes)) else ()


def _all_numbers(words: Sequence[str], known: Sequence[str]) -> bool:
    """Numbers that spell no class are the classes' places."""
    filled = [word for word in words if word in known or not looks_missing(word)]
    return bool(filled) and all(
        word not in known and word.lstrip("-").replace(".", "", 1).isdecimal() for word in filled
    )


def _numbers(cells: Cells, name: str, *, gaps: bool = False) -> np.ndarray:
    if not cells.is_numeric(name):
        words = cells.words(name)
        numbers = np.array([as_number(word) for word in words.distinct])
        if np.isfinite(numbers[[bool(word) or not gaps for word in words.distinct]]).all():  # yes and no
            return numbers[words.codes]
    numbers = cells.numbers(name, _REMEDY)
    _refuse_gaps(cells, name, np.isnan(numbers) & (not gaps))
    return numbers


def _split(cell: str) -> list[str]:
    """Both `a;b` and Python's `['a', 'b']`."""
    return [word for part in re.split(r"[;|,]", cell.strip(" []")) if (word := part.strip().strip("'\""))]


def _lists(cells: Cells, name: str) -> Labels:
    """Each cell lists its row's classes, by name or by number, or holds one value for each output."""
    rows = cells.table.cells(name).to_pylist()
    _refuse_gaps(cells, name, np.array([row is None for row in rows]))
    for place, row in enumerate(rows):
        if not isinstance(row, list) or not all(isinstance(each, str | int | float | None) for each in row):
            raise InputError(f'{cells.table.place(place)}: "{name}" is not a plain list of labels or numbers. Fix it.')
    if any(isinstance(each, str) for row in rows for each in row):
        return Labels.of_sets(cells.table.name, [list(map(str, filter(None, row))) for row in rows])
    classes, lengths = cells.table.named_classes(name), {len(row) for row in rows}
    if classes and lengths == {1} and [None] not in rows:
        return _numbered(cells, name, np.array(rows)[:, 0], classes)
    # A list of classes names each once. One that repeats its numbers has a 0 or a 1 for each output.
    if len(lengths) == 1 and rows[0] and not (classes and all(len({*row}) == len(row) < len(classes) for row in rows)):
        return Labels(np.array(rows, dtype=np.float64))
    for place, row in enumerate(rows if classes else ()):
        if strays := [each for each in row if each is not None and each not in range(len(classes))]:
            raise InputError(
                f"{cells.table.place(place)}: label {strays[0]} is not one of the data's own classes (0 to "
                f"{len(classes) - 1}). Remove it from the list; if the row has no labels, remove the row."
            )
    sets = Labels.of_sets(cells.table.name, [[spell(each) for each in row if each is not None] for row in rows])
    return replace(sets, numbered=True, set_names=classes)


def _refuse_gaps(cells: Cells, name: str, gaps: np.ndarray) -> None:
    if gaps.any():
        row = int(gaps.argmax())
        gap = "is empty" if pa.types.is_nested(cells.table.cells(name).type) else describe_gap(cells.table, name, row)
        as_class = "" if gap == "is empty" else " If it is a class, list all the model's with --classes."
        raise InputError(
            f'{cells.table.place(row)}: the target "{name}" {gap}. Fill it in, or remove the row.{as_class}'
        )
