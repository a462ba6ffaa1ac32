"""What the other layers ask of a task, so that none has to know which it has."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from ic_tool.core.errors import listing
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.metrics.catalogue import Metric
from ic_tool.metrics.evidence import Evidence
from ic_tool.metrics.slices import Part
from ic_tool.metrics.values import Bin, Scatter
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
    def diagram(self, evidence: Evidence, bins: int, seed: int) -> tuple[tuple[Bin, ...], Scatter | None]:
        """Several labels or outputs are pooled."""

    @abstractmethod
    def parts(self, predictions: Predictions, names: Sequence[str]) -> list[Part]:
        """For `--by class`."""

    @abstractmethod
    def columns(self, predictions: Predictions, rows: slice) -> dict[str, Tensor]:
        """For `--predictions`: (rows, outputs) gives a column for each output, and whole numbers (rows,) name one."""

    @abstractmethod
    def mismatch(self, predictions: Predictions, labelling: Labelling) -> str | None:
        """The fault and its remedy, if classes are out of order or a target is in other units."""

    @abstractmethod
    def doubt(self, predictions: Predictions) -> str | None:
        """A warning if the model knows next to nothing of these rows, which are FEWEST_ROWS or more."""

    @abstractmethod
    def rescaled_losses(self, predictions: Predictions) -> Tensor:
        """Each row's loss once the outputs are rescaled as well as they can be.

        It compares ways to feed a model. As it stands, an over-confident one would favour whatever shrinks its inputs.
        """

    @abstractmethod
    def blind_loss(self, targets: Tensor) -> float:
        """That of the best constant prediction."""

    def describe_missing(self, missing: Tensor, names: Sequence[str]) -> str:
        """`missing` is (2, outputs): where there is no negative row, and no positive one."""
        return f"have no row of class {quoted_among(names, missing.any(0))}"

    def outliers(self, predictions: Predictions) -> list[int]:
        """The few rows whose errors dwarf all others, worst first."""
        return []

    def looks_memorised(self, held_out: Predictions, train: Predictions | None) -> str | None:
        """A warning if the model does as well on held-out rows as networks do on those they were trained on."""
        return None

    def large_move(self, before: Predictions, after: Predictions, has_dropout: bool) -> str | None:
        """What a refit did to the outputs' scale, if calibration cannot explain it."""
        return None


def quoted_among(names: Sequence[str], mask: Tensor) -> str:
    return listing([f'"{names[index]}"' for index in mask.nonzero()[:, 0].tolist()])


def luck(rows: int) -> float:
    """The correlation that so many rows can show by chance."""
    return min(3 / math.sqrt(rows), 0.2)
