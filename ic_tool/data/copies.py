"""Telling copies of a row from rows that agree by chance.

Copies must stay on one side of a split, or a refit is scored on rows that it has seen. But in data with few distinct
rows, such as a handful of categories, equal rows are independent draws. Those show by often differing in their labels.
"""

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.hashing import Hashes, repeated

_CHANCE_SHARE = 0.1  # of the inputs that repeat, those with several labels


def agree_by_chance(inputs: Hashes, labels: Hashes) -> bool:
    if (firsts := first_copies(inputs)) is None:
        return False
    repeating, mixed = (
        np.unique(firsts[each]) for each in (firsts != np.arange(len(firsts)), labels != labels[firsts])
    )
    return len(mixed) > _CHANCE_SHARE * len(repeating)


def first_copies(inputs: Hashes) -> NDArray[np.int64] | None:
    """For each row, the place of the first with its input. None if no input repeats."""
    places = np.flatnonzero(among(inputs, repeated(inputs)))
    if not len(places):
        return None
    _, first, group = np.unique(inputs[places], return_index=True, return_inverse=True)
    firsts = np.arange(len(inputs))
    firsts[places] = places[first][group]
    return firsts


def among(values: NDArray[np.integer], others: NDArray[np.integer]) -> NDArray[np.bool_]:
    ordered = np.sort(others)
    if not len(ordered):
        return np.zeros(len(values), dtype=bool)
    return np.asarray(ordered.take(np.searchsorted(ordered, values), mode="clip") == values)
