"""What quantile and Gaussian regression share: one target, and outputs that give intervals for it."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ic_tool.core.deployment import TrainedLoss
from ic_tool.core.errors import InputError
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.metrics.bins import weighted_quantiles
from ic_tool.metrics.evidence import Evidence, by_group
from ic_tool.metrics.intervals import accuracy_interval
from ic_tool.metrics.outcomes import Floats
from ic_tool.metrics.slices import Part
from ic_tool.metrics.values import Coverage, Diagrams
from ic_tool.tasks.regression import Regression, transformed
from ic_tool.tasks.targets import LabelledRows

_POINTS = Regression()


class IntervalRegression(Regression):
    """The target is repeated for each output. RMSE, the scatter plot and the checks are of the middle prediction."""

    suffixes: tuple[str, ...]  # one for each output
    scored_levels: tuple[float, ...]  # rising: the pinball loss is their mean, and the interval spans them
    drawn_levels: tuple[float, ...]

    @abstractmethod
    def quantiles(self, outputs: Tensor, levels: Sequence[float]) -> Tensor:
        """(rows, levels)"""

    def named(self, labelling: Labelling, label_columns: Sequence[str]) -> Labelling:
        if len(labelling.names) != len(self.suffixes):
            raise InputError(
                f"--loss {labelling.loss}: takes {len(self.suffixes)} of a model's outputs, and this one has "
                f"{len(labelling.names):,}. quantile takes a level for each output, and gaussian a mean and a "
                "log-variance."
            )
        target = label_columns[0] if label_columns else "target"
        return replace(labelling, names=tuple(target + suffix for suffix in self.suffixes))

    def targets(self, rows: LabelledRows, labelling: Labelling) -> NDArray[Any]:
        values = transformed(rows, labelling)
        rows.refuse(
            values != values[:, :1], lambda _: f"has several targets, and --loss {labelling.loss} takes one. Name it."
        )
        return np.repeat(values[:, :1], len(self.suffixes), axis=1)

    def point_predictions(self, predictions: Predictions) -> Predictions:
        middle = self.quantiles(predictions.outputs, [0.5])
        return replace(predictions, outputs=middle, targets=predictions.targets[:, :1], loss=TrainedLoss())

    def summands(self, predictions: Predictions) -> dict[str, Floats]:
        quantiles = self.quantiles(predictions.outputs, self.scored_levels).numpy()
        errors, levels = predictions.targets[:, :1].numpy() - quantiles, np.array(self.scored_levels)
        found = {"pinball": np.maximum(levels * errors, (levels - 1) * errors), "coverage": 1.0 * (errors[:, -1:] <= 0)}
        if len(levels) > 1:
            found |= {
                "coverage": found["coverage"] * (errors[:, :1] >= 0),
                "width": quantiles[:, -1:] - quantiles[:, :1],
            }
        return found | _POINTS.summands(self.point_predictions(predictions))

    def diagram(self, evidence: Evidence, names: Sequence[str], bins: int, seed: int) -> Diagrams:
        rows = evidence.predictions.typical()
        below = (rows.targets[:, :1] <= self.quantiles(rows.outputs, self.drawn_levels)).double().numpy()
        curve = tuple(
            Coverage(level, rows.mean(each), accuracy_interval(by_group(rows, each), grouped=rows.groups is not None))
            for level, each in zip(self.drawn_levels, below.T, strict=True)
        )
        return replace(super().diagram(evidence, names, bins, seed), coverage_curve=curve)

    def parts(self, predictions: Predictions, names: Sequence[str]) -> list[Part]:
        return [Part(names[0].removesuffix(self.suffixes[0]))]

    def columns(self, predictions: Predictions, rows: slice) -> dict[str, Tensor]:
        return {"actual": predictions.targets[rows, 0].contiguous(), "predicted": predictions.outputs[rows].double()}

    def mismatch(self, predictions: Predictions, labelling: Labelling) -> str | None:
        target = labelling.names[0].removesuffix(self.suffixes[0])
        return _POINTS.mismatch(self.point_predictions(predictions), replace(labelling, names=(target,)))

    def doubt(self, predictions: Predictions) -> str | None:
        return _POINTS.doubt(self.point_predictions(predictions))

    def rescaled_losses(self, predictions: Predictions) -> Tensor:
        return _POINTS.rescaled_losses(self.point_predictions(predictions))

    def outliers(self, predictions: Predictions) -> list[int]:
        return _POINTS.outliers(self.point_predictions(predictions))

    def sharpening(self, before: Predictions, after: Predictions) -> float:
        old, new = (self.headline(each, 1).get("width", 1.0) for each in (before, after))
        return old / new if new > 0 else 1.0

    def large_move(self, before: Predictions, after: Predictions, has_dropout: bool) -> str | None:
        return _POINTS.large_move(self.point_predictions(before), self.point_predictions(after), has_dropout)


def conformal_quantile(scores: Tensor, level: float, rows: Predictions) -> float:
    """A value that a new row's score is at or below with a chance of `level` or more (split conformal prediction).

    For n independent rows it is the ⌈(n + 1) × level⌉-th smallest. Groups and uneven weights lower n.
    """
    weights = np.ones(len(rows)) if rows.relative_weights is None else rows.relative_weights
    count = rows.independent_rows
    return float(weighted_quantiles(scores.numpy(), np.array([level * (1 + 1 / count) - 1e-10]), weights)[0])


def typical_error(outputs: Tensor, targets: Tensor) -> Tensor:
    """(outputs,): the mean distance of the errors from their median. Never 0."""
    errors = targets - outputs
    spread = (errors - errors.median(0).values).abs().mean(0)
    return torch.where(spread > 0, spread, 1.0)
