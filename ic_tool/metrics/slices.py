"""Cutting predictions into the parts that `--by` names."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ic_tool.core.errors import InputError
from ic_tool.core.predictions import Predictions

MOST_VALUES = 1000


@dataclass(frozen=True, eq=False)
class Part:
    name: str
    rows: Tensor | None = None  # places among the decisions
    output: int | None = None

    def of(self, predictions: Predictions) -> Predictions:
        predictions = predictions if self.rows is None else predictions.take(self.rows)
        return predictions if self.output is None else predictions.column(self.output)

    def size(self, predictions: Predictions) -> int:
        """In rows of the data."""
        if predictions.owners is None:
            return len(predictions if self.rows is None else self.rows)
        return len((predictions.owners if self.rows is None else predictions.owners[self.rows]).unique())


@dataclass(frozen=True)
class Slicing:
    name: str
    values: Sequence[str] | None = None  # one for each row of the data; None to slice by class
    periods: Sequence[str] = ()  # those values in their order, if they are dates
    is_by_label: bool = False


def parts_by_value(column: str, values: Sequence[str], owners: Tensor | None = None) -> list[Part]:
    """`values` has one for each row of the data."""
    groups: dict[str, list[int]] = defaultdict(list)
    for row, value in enumerate(values):
        groups[value].append(row)
    if len(groups) > MOST_VALUES:
        raise InputError(
            f"--by {column}: has {len(groups):,} different values, and the limit is {MOST_VALUES:,}. "
            "Slice by a column of categories, or add one that groups these values."
        )
    parts = [Part(value, torch.tensor(rows)) for value, rows in sorted(groups.items())]
    if owners is None:
        return parts
    parts = [replace(each, rows=torch.isin(owners, torch.tensor(groups[each.name])).nonzero()[:, 0]) for each in parts]
    return [each for each in parts if each.rows is not None and len(each.rows)]
