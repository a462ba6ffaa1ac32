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
    rows: Tensor | None = None
    output: int | None = None

    def of(self, predictions: Predictions) -> Predictions:
        predictions = predictions if self.rows is None else predictions.take(self.rows)
        if self.output is None:
            return predictions
        column = slice(None), self.output, None
        return replace(predictions, outputs=predictions.outputs[column], targets=predictions.targets[column])


def parts_by_value(column: str, values: Sequence[str]) -> list[Part]:
    groups: dict[str, list[int]] = defaultdict(list)
    for row, value in enumerate(values):
        groups[value].append(row)
    if len(groups) > MOST_VALUES:
        raise InputError(
            f"--by {column}: the column has {len(groups):,} different values, and the limit is {MOST_VALUES:,}. "
            "Slice by a column of categories, or add one that groups these values."
        )
    return [Part(value, torch.tensor(rows)) for value, rows in sorted(groups.items())]
