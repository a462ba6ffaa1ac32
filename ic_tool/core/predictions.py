"""What a predictor said about some rows, beside the truth."""

from dataclasses import dataclass

from torch import Tensor

from ic_tool.core.choices import Task


@dataclass(frozen=True, eq=False)
class Predictions:
    """Classifiers' outputs are always logits, never probabilities, so nothing has to guess which it has."""

    task: Task
    outputs: Tensor  # (rows, outputs), float64: logits, or regression values in the data's own units
    targets: Tensor  # multiclass: (rows,) int64; other tasks: (rows, outputs) float64

    def __len__(self) -> int:
        return self.outputs.shape[0]

    def take(self, rows: Tensor) -> "Predictions":
        return Predictions(self.task, self.outputs[rows], self.targets[rows])


@dataclass(frozen=True)
class Labelling:
    """What a model's outputs stand for."""

    task: Task
    names: tuple[str, ...]  # one for each output, in the model's order; binary: (negative, positive)
    # Regression: value in the data's units = output * std + mean. One entry for each output, or none.
    target_mean: tuple[float, ...] = ()
    target_std: tuple[float, ...] = ()
