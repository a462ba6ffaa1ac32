"""From a source's labels to the targets of one model, refusing any row that does not fit it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.choices import Task
from ic_tool.core.errors import InputError, listing
from ic_tool.core.predictions import Labelling
from ic_tool.tasks.class_names import AMBIGUOUS, class_places, numbered_places
from ic_tool.tasks.labels import NO_LABEL, YES_AND_NO, Labelled, Labels, as_number, fold, spell


@dataclass(frozen=True, eq=False)
class LabelledRows:
    source: Labelled
    positions: NDArray[np.int64]

    @property
    def labels(self) -> Labels:
        return self.source.labels

    @cached_property
    def values(self) -> NDArray[Any]:
        """(rows, columns)"""
        return self.labels.values[self.positions]

    def refuse(self, bad: NDArray[np.bool_], cause: Callable[[Any], str]) -> None:
        if bad.any():
            row, column = np.argwhere(bad)[0]
            raise InputError(f"{self.source.place(int(self.positions[row]))}: {cause(self.values[row, column])}")

    def require_columns(self, count: int, hint: str = "") -> None:
        if (found := self.values.shape[1]) != count:
            raise InputError(
                f"{self.source.name}: has {found} target value{'s' * (found != 1)} a row, but the model has {count} "
                f"output{'s' * (count != 1)}. Give one value for each output, or check --task.{hint}"
            )


def gaps_in(rows: LabelledRows, labelling: Labelling) -> NDArray[np.bool_]:
    """The entries with no label, of rows that have a column for each."""
    if rows.labels.words or rows.values.shape[1] == 1:
        return np.zeros(rows.values.shape, dtype=bool)
    return np.asarray(np.isnan(rows.values) | np.isin(rows.values, labelling.ignored))


def soft_labels(rows: LabelledRows, count: int, gaps: NDArray[np.bool_] | np.bool_ = np.False_) -> NDArray[np.float64]:
    rows.require_columns(count)
    rows.refuse(
        ((rows.values < 0) | (rows.values > 1)) & ~gaps,
        lambda value: f"soft label {spell(value)} is not between 0 and 1. Fix the row, or check --task.",
    )
    return np.where(gaps, np.nan, rows.values.astype(np.float64))


def classes(rows: LabelledRows, labelling: Labelling) -> NDArray[np.int64]:
    if rows.labels.sets or rows.values.shape[1] > 1:
        present = memberships(rows, labelling)
        rows.refuse(
            present.sum(axis=1, keepdims=True) != 1,
            lambda _: "the row does not have exactly one class. If rows may have several, pass --task multilabel.",
        )
        return np.asarray(present.argmax(axis=1), dtype=np.int64)
    words = rows.labels.words
    by_name = (numbered_places if rows.labels.numbered else class_places)(words, labelling.names) if words else None
    if by_name is None:
        return _classes_of_numbers(rows, labelling)
    rows.refuse(
        ~rows.labels.are_named(rows.values),
        lambda value: (
            f"label {value} is not one of the data's own classes (0 to {len(words) - 1}: {listing(words)}). If it "
            f"marks a missing label, pass --ignore {value}."
        ),
    )
    places = by_name[rows.values]
    rows.refuse(places < 0, lambda code: unknown_label(words[code], labelling))
    return np.asarray(places[:, 0], dtype=np.int64)


def _classes_of_numbers(rows: LabelledRows, labelling: Labelling) -> NDArray[np.int64]:
    """A number is a class's name where all the names are numbers, and otherwise its place."""
    numbers = class_numbers(labelling.names)
    order = np.argsort(numbers)
    places = order[np.searchsorted(numbers[order], rows.values).clip(max=len(numbers) - 1)]
    if np.array_equal(numbers, np.arange(len(numbers))):
        expected = "0 or 1" if len(numbers) == 2 else f"0 to {len(numbers) - 1}"
    else:
        expected = listing(labelling.names)
    rows.refuse(
        numbers[places] != rows.values,
        lambda value: (
            f"label {spell(value)} is not one of the model's classes ({expected}). {_remedy_for(value, labelling)} "
            "If the classes are numbered another way, list them with --classes."
        ),
    )
    return np.asarray(places[:, 0], dtype=np.int64)


def memberships(rows: LabelledRows, labelling: Labelling) -> NDArray[np.float64]:
    present = np.zeros((len(rows.values), len(labelling.names)))
    if rows.labels.sets:
        words, own = rows.labels.words, rows.labels.set_names
        names = tuple(map(str, range(len(labelling.names)))) if rows.labels.numbered else labelling.names
        places = class_places(words, names)
        if own and (by_name := numbered_places(own, labelling.names)) is not None:
            words, places = tuple(own[int(word)] for word in words), by_name[[*map(int, words)]]
        for word, place, has in zip(words, places, rows.values.T != 0, strict=True):
            if place < 0 and has.any():
                raise InputError(f"{rows.source.place(int(rows.positions[has][0]))}: {unknown_label(word, labelling)}")
            present[has, place] = 1
        return present
    if rows.values.shape[1] == 1 and len(labelling.names) > 1:
        present[np.arange(len(present)), classes(rows, labelling)] = 1
        return present
    rows.require_columns(len(labelling.names))
    values = np.where(gaps := gaps_in(rows, labelling), np.nan, numbers_of(rows))
    rows.refuse(
        (values != 0) & (values != 1) & ~gaps,
        lambda value: f"label {spell(value)} is neither 0 nor 1. {_remedy_for(value, labelling)}",
    )
    return in_model_order(values, rows.labels, labelling)


def numbers_of(rows: LabelledRows) -> NDArray[np.float64]:
    if not rows.labels.words or rows.labels.numbered:
        return rows.values.astype(np.float64)
    numbers = np.array([as_number(word) for word in rows.labels.words])[rows.values]
    rows.refuse(
        ~np.isfinite(numbers),
        lambda code: f'the target "{rows.labels.words[code]}" is not a number. Fix the row, or check --task.',
    )
    return np.asarray(numbers, dtype=np.float64)


def in_model_order(values: NDArray[np.float64], labels: Labels, labelling: Labelling) -> NDArray[np.float64]:
    places = class_places(labelling.names, labels.columns)
    is_complete = np.array_equal(np.sort(places), np.arange(values.shape[1]))
    return np.ascontiguousarray(values[:, places]) if is_complete else values


def class_numbers(names: Sequence[str]) -> NDArray[np.float64]:
    numbers = np.array([as_number(name) for name in names])
    by_value = np.isfinite(numbers).all() and not any(fold(name) in YES_AND_NO for name in names)
    return numbers if by_value else np.arange(len(names), dtype=np.float64)


def ignored_outputs(labelling: Labelling) -> list[int]:
    numbers = class_numbers(labelling.names) + labelling.first_label
    return list(map(int, np.flatnonzero(np.isin(numbers, labelling.ignored))))


def _remedy_for(value: float, labelling: Labelling) -> str:
    if value in NO_LABEL:
        return f"If it marks a missing label, pass --ignore {spell(value)}; for quantities, --task regression."
    if 0 < value < 1 and labelling.task is not Task.MULTICLASS:
        return f"For soft labels, pass --task {labelling.task}; for quantities, --task regression."
    loss = "" if float(value).is_integer() or len(labelling.names) > 20 else " (for quantiles or a Gaussian, --loss)"
    return f"Fix or remove the row; for quantities, pass --task regression{loss}."


def unknown_label(word: str, labelling: Labelling) -> str:
    if class_places((word,), labelling.names)[0] == AMBIGUOUS:
        return f'label "{word}" names several of the model\'s classes. Label the rows by number, or by wnid.'
    return (
        f'label "{word}" is not among the model\'s classes ({listing(labelling.names)}). '
        "Fix the label, or pass --classes with the data's names in the model's order."
    )
