"""From what `--by` names to each row's slice."""

import re
from collections.abc import Sequence

import numpy as np

from ic_tool.core.errors import InputError
from ic_tool.data.rows import Rows
from ic_tool.data.source import LABEL_NAMES
from ic_tool.metrics.slices import MOST_VALUES, Slicing
from ic_tool.tasks.labels import as_number, name_key

BY_CLASS = "class"
_PERIOD = re.compile(r"\b(year|quarter|month|week|day|date|period|hour|time)\b")


def sliced_columns(slicings: Sequence[str]) -> list[str]:
    return [name.strip() for by in slicings for name in (by, *by.split(","))]


def slicing_of(rows: Rows, by: str) -> Slicing:
    if by == BY_CLASS:
        return Slicing(by)
    source = rows.sources[0]
    names = [by] if source.has_column(by) else sliced_columns([by])[1:]
    if BY_CLASS in names and not source.has_column(BY_CLASS):
        raise InputError(f"--by {by}: only columns can be crossed. Name the column of labels in place of class.")
    columns = [rows.column(name) for name in names]
    targets = source.describe().get("target", ", ".join(LABEL_NAMES)).split(", ")
    is_by_label = bool({*map(name_key, names)} & {*map(name_key, targets)})
    if columns[1:]:
        return Slicing(by, [", ".join(map(spelt, each)) for each in zip(*columns, strict=True)], (), is_by_label)
    return Slicing(by, columns[0], _periods(by, columns[0], source.row_columns.time), is_by_label)


def spelt(value: str) -> str:
    return value if value.strip() else "(empty)"


def _periods(name: str, values: Sequence[str], time: str | None) -> list[str]:
    """Plain numbers are periods only if the column's name says so."""
    from ic_tool.data.times import time_order

    distinct = np.array(sorted(each for each in set(values) if each.strip()), dtype=object)
    is_named = name_key(name) == name_key(time or "") or _PERIOD.search(name_key(name))
    if not 1 < len(distinct) <= MOST_VALUES or (not is_named and np.isfinite([*map(as_number, distinct)]).all()):
        return []
    try:
        return [*distinct[time_order(name, [distinct], str).argsort(kind="stable")]]
    except InputError:
        return []
