"""A table's labels."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ic_tool.core.choices import Task
from ic_tool.core.errors import InputError
from ic_tool.data.labels import Labels, as_number, spell
from ic_tool.data.spec import Spec
from ic_tool.data.tables.cells import Cells, texts

_REMEDY = 'Mend the cell; if the labels are words, list them under "classes" in a spec.'


def read_labels(cells: Cells, names: Sequence[str], spec: Spec) -> Labels:
    if len(names) > 1:
        return Labels(np.stack([_numbers(cells, name) for name in names], axis=1), columns=tuple(names))
    (name,) = names
    if pa.types.is_nested(cells.table.cells(name).type):
        return _lists(cells, name)
    if {cell.strip().lower() for cell in texts(cells.table, name).unique().to_pylist()} <= {"false", "true"}:
        return Labels(
            _numbers(cells, name).astype(np.int64)[:, None], ("false", "true"), numbered=True, columns=(name,)
        )
    words = cells.words(name, spec.classes or ()) if spec.classes or not cells.is_numeric(name) else None
    if spec.task is Task.MULTILABEL and not cells.is_numeric(name):
        return Labels.of_sets(cells.table.name, [_split(cell) for cell in texts(cells.table, name).to_pylist()])
    if spec.task is Task.REGRESSION or words is None or _all_numbers(words.distinct, spec):
        return Labels(_numbers(cells, name)[:, None], columns=(name,))
    _refuse_gaps(cells, name, np.array([not word for word in words.distinct])[words.codes])
    return replace(Labels.of_words(words.rows()), columns=(name,))


def _all_numbers(words: Sequence[str], spec: Spec) -> bool:
    """Numbers that spell no class are the classes' places."""
    known = spec.classes or ()
    return all(not word or (word not in known and word.lstrip("-").replace(".", "", 1).isdecimal()) for word in words)


def _numbers(cells: Cells, name: str) -> np.ndarray:
    if not cells.is_numeric(name):
        words = cells.words(name)
        if np.isfinite(numbers := np.array([as_number(word) for word in words.distinct])).all():  # yes and no
            return numbers[words.codes]
    numbers = cells.numbers(name, _REMEDY)
    _refuse_gaps(cells, name, np.isnan(numbers))
    return numbers


def _split(cell: str) -> list[str]:
    """Both `a;b` and Python's `['a', 'b']`."""
    return [word for part in re.split(r"[;|,]", cell.strip(" []")) if (word := part.strip().strip("'\""))]


def _lists(cells: Cells, name: str) -> Labels:
    """Each cell lists its row's classes, by name or by number, or holds one value for each output."""
    rows = cells.table.cells(name).to_pylist()
    _refuse_gaps(cells, name, np.array([row is None for row in rows]))
    for place, row in enumerate(rows):
        if not isinstance(row, list) or not all(isinstance(each, str | int | float) for each in row):
            raise InputError(f'{cells.table.place(place)}: "{name}" is not a plain list of labels or numbers. Mend it.')
    if any(isinstance(each, str) for row in rows for each in row):
        return Labels.of_sets(cells.table.name, [list(map(str, row)) for row in rows])
    if len({len(row) for row in rows}) == 1 and rows[0]:
        return Labels(np.array(rows, dtype=np.float64))
    return replace(Labels.of_sets(cells.table.name, [[spell(each) for each in row] for row in rows]), numbered=True)


def _refuse_gaps(cells: Cells, name: str, gaps: np.ndarray) -> None:
    if gaps.any():
        raise InputError(
            f'{cells.table.place(int(gaps.argmax()))}: the target "{name}" is empty. Fill it in, or remove the row.'
        )
