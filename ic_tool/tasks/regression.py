"""A quantity for each output, under squared error."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ic_tool.core.predictions import Labelling, Pooled, Predictions
from ic_tool.metrics.catalogue import REGRESSION, Metric
from ic_tool.metrics.diagrams import regression_bins, scatter_sample
from ic_tool.metrics.evidence import Evidence, by_group, by_groups
from ic_tool.metrics.outcomes import Floats
from ic_tool.metrics.slices import Part
from ic_tool.metrics.values import Diagrams
from ic_tool.tasks.definition import CHECK_INPUTS, TaskDefinition, luck
from ic_tool.tasks.labels import spell
from ic_tool.tasks.loss import Loss
from ic_tool.tasks.reordering import misordered_columns
from ic_tool.tasks.targets import LabelledRows, in_model_order, numbers_of
from ic_tool.tasks.unit_checks import correlation_of, other_units

_OR_NAME_THE_LOSS = (
    " If they are quantiles, or a mean and a log-variance, pass --loss quantile:LEVELS or --loss gaussian."
)
_TRANSFORMS = {
    "log": (np.log, 0, "Fix or remove the row; if the model was trained on log(1 + target), write log1p."),
    "log1p": (np.log1p, -1, "Fix or remove the row."),
}
_FAR_WORSE = 2.5
_OUTLIER_ROWS, _OUTLIER_SHARE = 20, 0.1  # the fewest rows to judge on, and the most outliers among them
_OUTLIER_GAP = 8  # times the largest error among the other rows. A long tail has no such gap
# Dropout biases a network at inference, so more is to be gained from one that has it: (without, with).
_MOST_STRETCH = (1.3, 1.5)
_MOST_SHIFT = (0.3, 0.5)  # standard deviations of the target


class SquaredError(Loss):
    """The mean over the outputs of (output - target)²."""

    is_regression = True

    def with_gradient(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return logits.sub_(targets.T).square().mean(0), logits.mul_(2 / len(logits))

    def hessian(self, logits: Tensor) -> tuple[Tensor, Tensor | None]:
        return torch.full_like(logits, 2 / len(logits)), None

    def errors(self, logits: Tensor, targets: Tensor) -> Tensor:
        return self.of_rows(logits, targets)

    def nat(self, mean_loss: float, outputs: int) -> float:
        return 2 * mean_loss  # Gaussian errors; the outputs count as one, since theirs may be correlated


class Regression(TaskDefinition):
    loss: Loss = SquaredError()
    metrics: tuple[Metric, ...] = REGRESSION
    has_classes = False

    def targets(self, rows: LabelledRows, labelling: Labelling) -> NDArray[Any]:
        rows.require_columns(len(labelling.names), _OR_NAME_THE_LOSS * (rows.values.shape[1] == 1))
        return in_model_order(transformed(rows, labelling), rows.labels, labelling)

    def nll(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets.to(outputs)).square().mean(1) / 2

    def mix(self, mean: Tensor, outputs: Tensor, count: int) -> Tensor:
        return mean.lerp(outputs, 1 / count)

    def usable(self, outputs: Tensor) -> Tensor:
        return outputs.isfinite().all(dim=1)

    def summands(self, predictions: Predictions) -> dict[str, Floats]:
        """(rows, columns) each: the figures follow from the means of these."""
        errors = _errors(predictions)
        return {"error": errors, "squared": np.square(errors), "absolute": np.abs(errors)}

    def pool(
        self, variants: Sequence[Predictions], labelled: Tensor, anchor: int, bins: int
    ) -> list[dict[str, Tensor]]:
        def record(rows: Predictions) -> dict[str, Tensor]:
            means = {name: torch.from_numpy(each) for name, each in self.summands(rows).items()}
            means |= {"outputs": rows.outputs, "targets": rows.targets}
            counts = torch.full((min(len(rows), 1),), float(len(rows)), dtype=torch.float64)
            return {name: each.mean(0, keepdim=True)[: len(rows)] for name, each in means.items()} | {"counts": counts}

        return [record(replace(own := each.take(labelled), outputs=own.outputs.double())) for each in variants]

    def headline(self, predictions: Predictions, bins: int) -> dict[str, float]:
        figures = self._figures(predictions)[0]
        return {each.name: figures[each.name] for each in self.metrics if each.headline and each.name in figures}

    def evidence(self, predictions: Predictions, bins: int, seed: int) -> Evidence:
        metrics, influence = self._figures(predictions)
        influence, claims = by_groups(predictions, influence), np.empty(0)
        if (single := predictions.one_by_one) is not None:
            metrics["slope"], on_slope = _slope(points := self.point_predictions(single))
            influence["slope"], claims = by_group(single, on_slope), points.outputs.detach().double().numpy().T
        metrics = {each.name: metrics[each.name] for each in self.metrics if each.name in metrics}
        return Evidence(predictions, metrics, influence, claims, cases={"coverage": len(predictions)})

    def _figures(self, rows: Predictions) -> tuple[dict[str, float], dict[str, Floats]]:
        """With each row's influence on them."""
        found = (
            {name: each.numpy() for name, each in rows.means.items()}
            if isinstance(rows, Pooled)
            else self.summands(rows)
        )
        names = {"error": "e_avg", "squared": "rmse", "absolute": "mae"}
        influence = {names.get(name, name): each.mean(axis=1) for name, each in found.items()}
        metrics = {name: rows.mean(each) for name, each in influence.items()}
        metrics["rmse"] **= 0.5
        return metrics, influence | {"rmse": influence["rmse"] / (2 * metrics["rmse"] or 1)}

    def diagram(self, evidence: Evidence, names: Sequence[str], bins: int, seed: int) -> Diagrams:
        points = self.point_predictions(evidence.predictions.typical())
        return Diagrams(reliability=regression_bins(points, bins), scatter=scatter_sample(points, seed))

    def parts(self, predictions: Predictions, names: Sequence[str]) -> list[Part]:
        return [Part(name, output=index) for index, name in enumerate(names)]

    def columns(self, predictions: Predictions, rows: slice) -> dict[str, Tensor]:
        return {"actual": predictions.targets[rows], "predicted": predictions.outputs[rows].double()}

    def mismatch(self, predictions: Predictions, labelling: Labelling) -> str | None:
        sample = predictions.thinned()
        columns = zip(labelling.names, sample.outputs.T.numpy(), sample.targets.T.numpy(), strict=True)
        misordered = misordered_columns(sample.outputs, sample.targets, labelling.names)
        return misordered or next((fault for column in columns if (fault := other_units(*column))), None)

    def doubt(self, predictions: Predictions) -> str | None:
        targets = predictions.targets
        if targets.shape[1] > 1 and (targets == targets[:, :1]).all():
            return (
                f"Its {targets.shape[1]} outputs have the same target, and under squared error a refit moves each to "
                f"the mean.{_OR_NAME_THE_LOSS}"
            )
        error, spread = self.headline(predictions, 1)["rmse"], (2 * self.blind_loss(predictions.targets)) ** 0.5
        if error > _FAR_WORSE * spread > 0:
            return f"The RMSE is {error:.6g}, where predicting the mean gives {spread:.6g}. {CHECK_INPUTS}"
        best = max(map(correlation_of, predictions.outputs.T.numpy(), predictions.targets.T.numpy()))
        if best >= max(0.1, luck(len(predictions))):
            return None
        return f"The predictions hardly follow the targets (correlation {best:.2f}). {CHECK_INPUTS}"

    def rescaled_losses(self, predictions: Predictions) -> Tensor:
        outputs, targets = (each - each.mean(0) for each in (predictions.outputs, predictions.targets))
        slope = ((outputs * targets).sum(0) / outputs.square().sum(0)).nan_to_num(0, 0, 0).clamp(min=0)
        return self.nll(outputs * slope, targets)

    def blind_loss(self, targets: Tensor) -> float:
        return float(self.nll(targets.mean(0), targets).mean())

    def outliers(self, predictions: Predictions) -> list[int]:
        if len(predictions) < _OUTLIER_ROWS:
            return []
        errors = _errors(predictions)
        sizes = np.abs(errors - np.median(errors, axis=0)).max(axis=1)
        worst = np.argsort(-sizes)[: int(_OUTLIER_SHARE * len(sizes)) + 1]
        following = np.maximum(sizes[worst[1:]], 1e-6 * np.abs(errors).max())
        found = worst[: np.flatnonzero(sizes[worst[:-1]] > _OUTLIER_GAP * following).max(initial=-1) + 1]
        spread = np.ptp(np.delete(predictions.targets.numpy(), found, axis=0), axis=0).max()
        return list(map(int, found)) if len(found) and sizes[found[-1]] > spread else []

    def large_move(self, before: Predictions, after: Predictions, has_dropout: bool) -> str | None:
        old, new, spread = before.outputs, after.outputs, before.targets.std(0)
        stretch = new.std(0) / old.std(0)
        # An overfitted model is rightly shrunk, but its outputs spread no wider than the targets.
        too_far = (stretch > _MOST_STRETCH[has_dropout]) | (
            (old.std(0) > 1.1 * spread) & (stretch < 1 / _MOST_STRETCH[0])
        )
        if (too_far := too_far & (spread > 0) & (old.std(0) > 0)).any():
            return f"multiplies the predictions' spread by {float(stretch[too_far][0]):.2g}"
        if (shift := ((new - old).mean(0).abs() / spread).nan_to_num(0, 0, 0).max()) > _MOST_SHIFT[has_dropout]:
            return f"moves the predictions by {float(shift):.2g} standard deviations of the target"
        return None


def transformed(rows: LabelledRows, labelling: Labelling) -> Floats:
    values, transform = numbers_of(rows), labelling.target_transform
    if transform is None:
        return values
    function, least, remedy = _TRANSFORMS[transform]
    rows.refuse(
        values <= least,
        lambda value: f'the target {spell(value)} has no {transform}, which "target_transform" asks for. {remedy}',
    )
    return np.asarray(function(values))


def _errors(predictions: Predictions) -> Floats:
    """Actual minus predicted, (rows, outputs)."""
    targets = predictions.targets.reshape(predictions.outputs.shape)
    return (targets.double() - predictions.outputs.detach().double()).numpy()


def _slope(predictions: Predictions) -> tuple[float, Floats]:
    """The least-squares slope of actual on predicted, averaged over outputs, and each row's influence on it."""
    predicted = predictions.outputs.detach().double().numpy()
    if (predicted == predicted[0]).all(axis=0).any():
        return np.nan, np.full(len(predicted), np.nan)
    actual = predictions.targets.double().numpy().reshape(predicted.shape)
    mean = partial(np.average, axis=0, weights=predictions.relative_weights)
    predicted, actual = predicted - mean(predicted), actual - mean(actual)
    leverage = predicted / mean(np.square(predicted))
    slopes = mean(leverage * actual)
    return float(slopes.mean()), (leverage * (actual - slopes * predicted)).mean(axis=1)
