"""Taking an unused column that repeats like an id as the group, where the user has named none."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ic_tool.core.choices import Split
from ic_tool.core.errors import InputError
from ic_tool.core.hashing import Hashes
from ic_tool.data.copies import among
from ic_tool.data.dataset import Dataset
from ic_tool.data.row_columns import group_ids
from ic_tool.data.source import Source
from ic_tool.tasks.labels import name_key

_SUBJECTS = (
    "patient|subject|subj|participant|person|user|customer|client|account|speaker|session|visit|study|case|video"
)
_ID_NAME = re.compile(
    rf"(.* )?(id|uid|uuid|guid|mrn|pid|pt)|({_SUBJECTS}|group)s? ?(id|no|nr|num|number|key|code|name)?"
)
_NO_GROUP_NAME = re.compile(
    r"\b(class|label|category|target|fold|split|type|age|year|month|week|day|hour|date|time|timestamp|count|length|"
    r"size|width|height|score|rating|rank|price|value|cost|amount|weight|step|position|index)s?\b"
)
_ID_VALUE = re.compile(r"[A-Za-z]+[ _-]?\d{2,}|[0-9a-fA-F-]{16,}")
_FEWEST_NAMED, _FEWEST_VALUES = 10, 20
_REPEATING_SHARE = 0.1
_CLEARLY = 3.0  # standard errors
_LARGEST_SHARE = 0.1  # of the rows, in one group of a column that neither its name nor its values mark as an id


class _Column(NamedTuple):
    name: str
    values: int  # how many
    is_marked: bool  # as an id, by its name or by the look of its values
    dependence: float  # how far rows with one value share their label, in standard errors
    ids: Hashes


def with_found_group(dataset: Dataset, sliced_by: Sequence[str]) -> Dataset:
    if dataset.deployment.group:
        return dataset
    sources = [each for split, each in dataset.sources.items() if split is not Split.TRAIN or len(dataset.given) == 1]
    taken = {*map(name_key, (*dataset.deployment.names, *sliced_by))}
    found = [
        column
        for name, is_input in sources[-1].unused().items()
        if not is_input and name_key(name) not in taken and (column := _as_group(name, sources, dataset))
    ]
    if not found:
        return dataset
    best = max(found, key=lambda each: (max(each.dependence, _CLEARLY), each.is_marked, -each.values))
    # A hospital's patients stay together too.
    name, count, *_ = min((each for each in found if each is best or _holds(each, best)), key=lambda each: each.values)
    dataset.messages.note(
        f'{dataset.name}: "{name}" repeats like an id ({count:,} values), so rows with one value are kept together, '
        "as a patient's must be. --group names another column, and --group none turns this off."
    )
    return replace(dataset, found_group=name)


def _as_group(name: str, sources: list[Source], dataset: Dataset) -> _Column | None:
    key = name_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    if _NO_GROUP_NAME.search(key) or not all(source.has_column(name) for source in sources):
        return None
    try:
        cells = sources[-1].cells(name)
        if cells.dtype.kind == "M" or _are_quantities(cells[:200]):
            return None
        ids = [group_ids(name, source.cells(name), source.place, may_lack=True) for source in sources]
    except InputError:  # it is not one value a row
        return None
    counts = np.unique(np.concatenate(ids), return_counts=True)[1]
    is_named = bool(_ID_NAME.fullmatch(key))
    if len(counts) < (_FEWEST_NAMED if is_named else _FEWEST_VALUES):
        return None
    column = _Column(name, len(counts), True, _dependence(sources[-1], ids[-1]), ids[-1])
    if len(counts) < _FEWEST_VALUES and column.dependence < _CLEARLY and not re.match(_SUBJECTS, key):
        return None  # so few groups, as of stores, would cost much for nothing
    if counts[counts > 1].sum() <= _REPEATING_SHARE * counts.sum():
        return None
    if is_named or all(_ID_VALUE.fullmatch(str(each)) for each in cells[:50]):
        return column
    # A category, such as a postcode, is in every split. Taken for a group, it would pass for a leak.
    others = [each for each in dataset.sources.values() if each is not sources[-1] and each.has_column(name)]
    if counts.max() > _LARGEST_SHARE * counts.sum() or any(_shares_values(name, ids[-1], each) for each in others):
        return None
    return column._replace(is_marked=False)


def _dependence(source: Source, ids: Hashes) -> float:
    """By the analysis of variance of the first label, or of having the commonest class."""
    labels, (_, group, sizes) = source.labels, np.unique(ids, return_inverse=True, return_counts=True)
    values = np.nan_to_num(labels.values[:, 0].astype(np.float64))
    distinct, counts = np.unique(values, return_counts=True)
    if labels.words or (len(distinct) < 100 and not (distinct % 1).any()):
        values = 1.0 * (values == distinct[counts.argmax()])
    if not 1 < len(sizes) < len(values) or not values.var():
        return 0.0
    between = float((np.bincount(group, values - values.mean()) ** 2 / sizes).sum() / values.var())
    return (between - len(sizes) + 1) / math.sqrt(2 * (len(sizes) - 1))


def _holds(outer: _Column, inner: _Column) -> bool:
    """Whether it is an id too, and no group of the inner one lies in two of its own."""
    return outer.is_marked and len(np.unique(np.stack([outer.ids, inner.ids]), axis=1)[0]) == len(np.unique(inner.ids))


def _are_quantities(cells: np.ndarray) -> bool:
    return any(re.fullmatch(r"-?\d*[.,]0*[1-9]\d*(e.*)?|\d{4}-\d\d-\d\d.*", str(each)) for each in cells.tolist())


def _shares_values(name: str, ids: np.ndarray, other: Source) -> bool:
    try:
        return bool(among(ids, group_ids(name, other.cells(name), other.place)).any())
    except InputError:
        return True
