"""Reading each row's group and weight."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.errors import InputError
from ic_tool.core.hashing import Hashes, hash_texts
from ic_tool.tasks.labels import NO_WORD, fold, spell

Place = Callable[[int], str]

_WHOLE_NUMBER = re.compile(r"\+?0*([1-9]\d*|0)(\.0*)?")


def distinct_cells(cells: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Each value once, and each row's place among those. Only numbers and times come sorted."""
    if cells.dtype.kind != "O":
        return np.unique(cells, return_inverse=True)
    places: dict[object, int] = {}
    codes = np.fromiter((places.setdefault(cell, len(places)) for cell in cells), np.intp, len(cells))
    return np.array([*places], dtype=object), codes


def group_ids(name: str, cells: NDArray[Any], place: Place, *, may_lack: bool = False) -> Hashes:
    """Alike however an id is typed or stored: "P 7" is "p 7", and 007 is 7.0. A row that lacks one is alone."""
    distinct, codes = distinct_cells(cells)
    words = [fold(spell(each) if isinstance(each, float) else str(each)) for each in distinct.tolist()]
    if (missing := np.array([word in (*NO_WORD, "none") for word in words])[codes]).any() and not may_lack:
        raise InputError(
            f'{place(int(missing.argmax()))}: the group "{name}" is missing. Fill it in; a row that belongs with no '
            "other needs an id of its own."
        )
    ids = hash_texts(whole[1] if (whole := _WHOLE_NUMBER.fullmatch(word)) else word for word in words)[codes]
    if missing.any():
        ids[missing] = hash_texts(map(place, np.flatnonzero(missing).tolist()))
    return ids


def checked_weights(name: str, weights: NDArray[np.float64], source: str, place: Place) -> NDArray[np.float64]:
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        value = weights[row := int(bad.argmax())]
        raise InputError(
            f'{place(row)}: the weight "{name}" is {"missing or NaN" if np.isnan(value) else spell(value)}. '
            "Give each row a finite weight of 0 or more."
        )
    if not weights.any():
        raise InputError(f'{source}: every weight in "{name}" is 0, so no row counts. Check the column.')
    return weights
