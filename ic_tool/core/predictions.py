"""What a predictor said about some rows, beside the truth."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ic_tool.core.choices import Task

_SAMPLE_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class Predictions:
    """Classifiers' outputs are always logits, never probabilities, so nothing has to guess which it has."""

    task: Task
    outputs: Tensor  # (rows, outputs), float64: logits, or regression values in the data's own units
    targets: Tensor  # (rows,) int64 for one class a row; else (rows, outputs) float64, as soft labels are too
    groups: Tensor | None = None  # (rows,) int64: rows with one value are not independent of each other
    weights: Tensor | None = None  # (rows,) float64

    def __len__(self) -> int:
        return self.outputs.shape[0]

    def take(self, rows: Tensor | slice) -> "Predictions":
        groups, weights = (None if each is None else each[rows] for each in (self.groups, self.weights))
        return Predictions(self.task, self.outputs[rows], self.targets[rows], groups, weights)

    def thinned(self, most: int = 2**31) -> "Predictions":
        """Enough rows to see a gross fault, at a cost that does not grow."""
        if len(self) <= (rows := min(max(_SAMPLE_CELLS // max(self.outputs.shape[1], 32), 1000), most)):
            return self
        return self.take(torch.from_numpy(np.random.default_rng(0).choice(len(self), rows, replace=False)))


@dataclass(frozen=True)
class Labelling:
    """What a model's outputs stand for."""

    task: Task
    names: tuple[str, ...]  # one for each output, in the model's order; binary: (negative, positive)
    # Regression: value in the data's units = output * std + mean. One entry for each output, or none.
    target_mean: tuple[float, ...] = ()
    target_std: tuple[float, ...] = ()
    is_stated: bool = True  # the user or the model named the task, so fractions may be soft labels

    def in_model_units(self, values: Tensor) -> Tensor:
        if not self.target_std:
            return values
        return (values - values.new_tensor(self.target_mean)) / values.new_tensor(self.target_std)

    def in_data_units(self, outputs: Tensor) -> Tensor:
        if not self.target_std:
            return outputs
        return outputs * outputs.new_tensor(self.target_std) + outputs.new_tensor(self.target_mean)
