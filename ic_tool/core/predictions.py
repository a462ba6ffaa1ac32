"""What a predictor said about some rows, beside the truth."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ic_tool.core.choices import Task
from ic_tool.core.deployment import ALWAYS_IGNORED, TrainedLoss

_SAMPLE_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class Predictions:
    """Classifiers' outputs are always logits, never probabilities, so nothing has to guess which it has."""

    task: Task
    outputs: Tensor  # (rows, outputs), float64: logits, or regression values in the data's own units
    targets: Tensor  # (rows,) int64 for one class a row; else (rows, outputs) float64, as soft labels are too
    groups: Tensor | None = None  # (rows,) int64: rows with one value are not independent of each other
    weights: Tensor | None = None  # (rows,) float64
    loss: TrainedLoss = field(default_factory=TrainedLoss)  # as in Labelling
    threshold: float | None = None  # two classes: the probability from which a row is called positive
    strata: Tensor | None = None  # (rows,) int64: the classes, where weights have fixed their shares

    def __len__(self) -> int:
        return self.outputs.shape[0]

    def take(self, rows: Tensor | slice) -> "Predictions":
        groups, weights = (None if each is None else each[rows] for each in (self.groups, self.weights))
        outputs, targets = self.outputs[rows], self.targets[rows]
        return replace(self, outputs=outputs, targets=targets, groups=groups, weights=weights, strata=None)

    def without_values(self) -> "Predictions":
        """Only the groups and weights, which are cheap to take rows of."""
        return replace(self, outputs=self.outputs[:, :0], targets=self.outputs[:, :0])

    @cached_property
    def relative_weights(self) -> NDArray[np.float64] | None:
        """With a mean of 1."""
        return None if self.weights is None else (self.weights / self.weights.mean()).numpy()

    @property
    def independent_rows(self) -> float:
        """How many rows of equal weight these are worth, if those of a group are all alike."""
        weights = np.ones(len(self)) if self.relative_weights is None else self.relative_weights
        sizes = weights if self.groups is None else np.bincount(self.groups.numpy(), weights)
        return float(sizes.sum() ** 2 / np.square(sizes).sum())

    def mean(self, values: NDArray[Any]) -> float:
        """Of one value for each row, or of one row of values."""
        by_row = values if values.ndim == 1 else values.mean(axis=1)
        return float(np.average(by_row, weights=self.relative_weights))

    def thinned(self, most: int = 2**31) -> "Predictions":
        """Enough rows to see a gross fault, at a cost that does not grow."""
        if len(self) <= (rows := min(max(_SAMPLE_CELLS // max(self.outputs.shape[1], 32), 1000), most)):
            return self
        return self.take(torch.from_numpy(np.random.default_rng(0).choice(len(self), rows, replace=False)))


def joined(first: Predictions, second: Predictions) -> Predictions:
    """Without their groups, whose numbers do not compare."""
    parts, classes = [first.targets, second.targets], first.outputs.shape[1]
    if first.targets.ndim != second.targets.ndim:  # only one has soft labels
        parts = [torch.nn.functional.one_hot(each, classes).double() if each.ndim == 1 else each for each in parts]
    weights = None if first.weights is None or second.weights is None else torch.cat([first.weights, second.weights])
    outputs = torch.cat([first.outputs, second.outputs])
    return replace(first, outputs=outputs, targets=torch.cat(parts), groups=None, weights=weights, strata=None)


@dataclass(frozen=True)
class Labelling:
    """What a model's outputs stand for."""

    task: Task
    names: tuple[str, ...]  # one for each output, in the model's order; binary: (negative, positive)
    # Regression: value in the data's units = output * std + mean. One entry for each output, or none.
    target_mean: tuple[float, ...] = ()
    target_std: tuple[float, ...] = ()
    is_stated: bool = True  # the user or the model named the task, so fractions may be soft labels
    loss: TrainedLoss = field(default_factory=TrainedLoss)  # of a regression
    target_transform: str | None = None  # "log" or "log1p": the data's units are then those
    ignored: tuple[int, ...] = (ALWAYS_IGNORED,)  # labels that stand for none
    position_axes: int = 0  # as in ModelFacts
    classes_last: bool = False
    first_label: int = 0  # that stands for the first class; lower ones are ignored
    tag_scheme: str | None = None  # the model's, where the data's tags are in another

    def in_model_units(self, values: Tensor) -> Tensor:
        if not self.target_std:
            return values
        return (values - values.new_tensor(self.target_mean)) / values.new_tensor(self.target_std)

    def in_data_units(self, outputs: Tensor) -> Tensor:
        if not self.target_std:
            return outputs
        return outputs * outputs.new_tensor(self.target_std) + outputs.new_tensor(self.target_mean)
