"""What the other layers ask of a task, so that none has to know which it has."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ic_tool.core.errors import listing
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.metrics.catalogue import Metric
from ic_tool.metrics.evidence import Evidence
from ic_tool.metrics.slices import Part, parts_by_value
from ic_tool.metrics.values import Diagrams
from ic_tool.tasks.loss import Loss
from ic_tool.tasks.targets import LabelledRows

FEWEST_ROWS = 30  # to call a model no better than chance
CHECK_INPUTS = (
    "Check the preprocessing (normalisation, standardising, image size, order of the features) and the labels."
)


class TaskDefinition(ABC):
    loss: Loss
    metrics: tuple[Metric, ...]
    has_classes: bool
    one_class_a_row = False
    finds_boxes = False  # its decisions are its own, and two models do not share them
    conformal_rows = 0  # the fewest on which its intervals can be set; none where it has no intervals

    @abstractmethod
    def targets(self, rows: LabelledRows, labelling: Labelling) -> NDArray[Any]:
        """As Predictions holds them. A row that does not fit the model is refused."""

    @abstractmethod
    def nll(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """(rows,), and differentiable. For regression, that of a Gaussian of variance 1."""

    @abstractmethod
    def mix(self, mean: Tensor, outputs: Tensor, count: int) -> Tensor:
        """The outputs of a mixture of `count` predictors, from those of the ones before the last."""

    @abstractmethod
    def usable(self, outputs: Tensor) -> Tensor:
        """A mask of the rows whose outputs are an answer."""

    @abstractmethod
    def headline(self, predictions: Predictions, bins: int) -> dict[str, float]:
        """The figures of the default table; cheap enough to take at every epoch."""

    @abstractmethod
    def evidence(self, predictions: Predictions, bins: int, seed: int) -> Evidence: ...

    @abstractmethod
    def diagram(self, evidence: Evidence, names: Sequence[str], bins: int, seed: int) -> Diagrams:
        """Several labels or outputs are pooled."""

    @abstractmethod
    def pool(
        self, variants: Sequence[Predictions], labelled: Tensor, anchor: int, bins: int
    ) -> list[dict[str, Tensor]]:
        """For one image under each variant: the `outputs`, `targets`, `counts` and means of a Pooled.

        Only the decisions that are `labelled` count. Changed ones are counted against the variant at `anchor`.
        """

    @abstractmethod
    def parts(self, predictions: Predictions, names: Sequence[str]) -> list[Part]:
        """For `--by class`."""

    def parts_by_value(self, predictions: Predictions, column: str, values: Sequence[str]) -> list[Part]:
        return parts_by_value(column, values, predictions.owners)

    @abstractmethod
    def columns(self, predictions: Predictions, rows: slice) -> dict[str, Tensor]:
        """For `--predictions`: (rows, outputs) gives a column for each output, and whole numbers (rows,) name one."""

    @abstractmethod
    def mismatch(self, predictions: Predictions, labelling: Labelling) -> str | None:
        """The fault and its remedy, if classes are out of order or a target is in other units."""

    @abstractmethod
    def doubt(self, predictions: Predictions) -> str | None:
        """What to say if the model knows next to nothing of these rows, which are FEWEST_ROWS or more."""

    @abstractmethod
    def rescaled_losses(self, predictions: Predictions) -> Tensor:
        """Each row's loss once the outputs have their best scale and offsets.

        It compares ways to feed a model. As it stands, an over-confident one would favour whatever shrinks its inputs,
        and one that was trained with class weights whatever moves it toward the common class.
        """

    @abstractmethod
    def blind_loss(self, targets: Tensor) -> float:
        """That of the best constant prediction."""

    def tempered_losses(self, predictions: Predictions) -> Tensor:
        """The same without a classifier's offsets, which would hide a wrong mean in its normalisation."""
        return self.rescaled_losses(predictions)

    def gaps(self, rows: LabelledRows, labelling: Labelling) -> NDArray[np.bool_]:
        """The labels that are missing and may be: their targets are NaN."""
        return np.zeros(rows.values.shape, dtype=bool)

    def metrics_of(self, labelling: Labelling) -> tuple[Metric, ...]:
        """Those that gates may name."""
        return self.metrics

    def named(self, labelling: Labelling, label_columns: Sequence[str]) -> Labelling:
        """With a name for each output, where the labels' own do not serve."""
        return labelling

    def output_scale(self, mean: Sequence[float], std: Sequence[float]) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """What takes each output to the data's units, given the mean and std of its target."""
        return tuple(mean), tuple(std)

    def point_predictions(self, predictions: Predictions) -> Predictions:
        """One output for each target, where the model gives a spread too."""
        return predictions

    def loss_to_fit(self, outputs: Tensor, targets: Tensor) -> tuple[Loss, Tensor | None]:
        """And what to divide each output by first, if a penalty would otherwise depend on the target's units."""
        return self.loss, None

    def conformal_offsets(self, held_out: Predictions) -> Tensor:
        """What to add to each output, in the data's units, for its intervals to hold their coverage."""
        return held_out.outputs.new_zeros(held_out.outputs.shape[1])

    def by_class(self, predictions: Predictions) -> Predictions:
        """With an output for each class, where each row has just one."""
        return predictions

    def with_missed(self, predictions: Predictions) -> Predictions:
        """With the positives that the model gave no decision for, at a probability of 0."""
        return predictions

    def has_positive_class(self, labelling: Labelling) -> bool:
        return self.one_class_a_row and len(labelling.names) == 2

    def describe_missing(self, missing: Tensor, names: Sequence[str]) -> str:
        """`missing` is (2, outputs): where there is no negative row, and no positive one."""
        return f"have no row of class {quoted_among(names, missing.any(0))}"

    def better_order(self, predictions: Predictions, names: Sequence[str]) -> str | None:
        """What to say if another order of the classes fits clearly better, though not so well as to be a `mismatch`."""
        return None

    def outliers(self, predictions: Predictions) -> list[int]:
        """The few rows whose errors dwarf all others, worst first."""
        return []

    def looks_memorised(self, held_out: Predictions, train: Predictions | None) -> bool:
        """Whether the model does as well on held-out rows as networks do on those they were trained on."""
        return False

    def sharpening(self, before: Predictions, after: Predictions) -> float:
        """How many times as confident a calibration makes the model, as far as these rows show it too unsure."""
        return 1.0

    def large_move(self, before: Predictions, after: Predictions, has_dropout: bool) -> str | None:
        """What a refit did to the outputs' scale, if calibration cannot explain it."""
        return None


def quoted_among(names: Sequence[str], mask: Tensor) -> str:
    return listing([f'"{names[index]}"' for index in mask.nonzero()[:, 0].tolist()])


def luck(rows: int) -> float:
    """The correlation that so many rows can show by chance."""
    return min(3 / math.sqrt(rows), 0.2)
