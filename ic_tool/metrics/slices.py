"""Cutting predictions into the parts that `--by` names."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ic_tool.core.choices import Task
from ic_tool.core.errors import InputError
from ic_tool.core.predictions import Labelling, Predictions

MOST_VALUES = 1000


@dataclass(frozen=True, eq=False)
class Part:
    name: str
    rows: Tensor | None = None
    output: int | None = None

    def of(self, predictions: Predictions) -> Predictions:
        if self.rows is not None:
            return predictions.take(self.rows)
        task = Task.BINARY if predictions.task is Task.MULTILABEL else predictions.task
        return Predictions(task, predictions.outputs[:, self.output, None], predictions.targets[:, self.output, None])


def parts_by_class(predictions: Predictions, labelling: Labelling) -> list[Part]:
    """The rows of each true class; or, where outputs are not rivals, each output on all rows."""
    if predictions.task in (Task.MULTILABEL, Task.REGRESSION):
        return [Part(name, output=index) for index, name in enumerate(labelling.names)]
    labels = predictions.hardened().targets.flatten().long()
    groups = labels.argsort(stable=True).split(labels.bincount().tolist())
    return [Part(labelling.names[label], rows) for label, rows in enumerate(groups) if len(rows)]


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
