"""What a predictor said about some rows, beside the truth."""

from dataclasses import dataclass

from torch import Tensor

from ic_tool.core.choices import Task


@dataclass(frozen=True, eq=False)
class Predictions:
    """Classifiers' outputs are always logits, never probabilities, so nothing has to guess which it has."""

    task: Task
    outputs: Tensor  # (rows, outputs), float64: logits, or regression values in the data's own units
    targets: Tensor  # (rows,) int64 for one class a row; else (rows, outputs) float64, as soft labels are too

    def __len__(self) -> int:
        return self.outputs.shape[0]

    def take(self, rows: Tensor) -> "Predictions":
        return Predictions(self.task, self.outputs[rows], self.targets[rows])

    @property
    def is_soft(self) -> bool:
        """Whether a classifier's targets are probabilities, and not only 0 and 1."""
        if self.task is Task.REGRESSION or not self.targets.is_floating_point():
            return False
        return self.task is Task.MULTICLASS or bool(((self.targets > 0) & (self.targets < 1)).any())

    def hardened(self) -> "Predictions":
        """With the likeliest class in place of each soft label."""
        if not self.is_soft:
            return self
        targets = self.targets.argmax(1) if self.task is Task.MULTICLASS else (self.targets > 0.5).double()
        return Predictions(self.task, self.outputs, targets)


@dataclass(frozen=True)
class Labelling:
    """What a model's outputs stand for."""

    task: Task
    names: tuple[str, ...]  # one for each output, in the model's order; binary: (negative, positive)
    # Regression: value in the data's units = output * std + mean. One entry for each output, or none.
    target_mean: tuple[float, ...] = ()
    target_std: tuple[float, ...] = ()
    is_stated: bool = True  # the user or the model named the task, so fractions may be soft labels
