"""What the tasks with classes share."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.metrics.bins import calibration_error, equal_mass, equal_width, maximum_error
from ic_tool.metrics.catalogue import AT_THRESHOLD, BY_CLASS, CLASSIFICATION, POSITIVE_CLASS, Metric
from ic_tool.metrics.diagrams import confidence_bins, positive_class_bins
from ic_tool.metrics.ece_noise import ece_noise
from ic_tool.metrics.evidence import Evidence
from ic_tool.metrics.outcomes import Credit, Floats, Outcomes, blocks, weigh
from ic_tool.metrics.positive_class import positive_class_influence
from ic_tool.metrics.slices import Part
from ic_tool.metrics.smooth import smooth_error
from ic_tool.metrics.values import Diagrams, NoiseFloor
from ic_tool.tasks.definition import CHECK_INPUTS, TaskDefinition, luck

_FACTORS = [2 ** (-step / 4) for step in range(1, 13)], [2 ** (step / 4) for step in range(1, 5)]
_FAR_WORSE = 5
_BINS = 10


class Classification(TaskDefinition):
    metrics = CLASSIFICATION
    has_classes = True

    @abstractmethod
    def reduce(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
        """The fields of Outcomes, for a block of rows."""

    @abstractmethod
    def class_probabilities(self, logits: Tensor) -> Tensor:
        """(rows, classes). A yes-or-no label counts as two classes."""

    @abstractmethod
    def subtract_truth(self, probabilities: Tensor, targets: Tensor) -> None: ...

    @abstractmethod
    def near_chance(self, predictions: Predictions, outcomes: Outcomes) -> str | None: ...

    def outcomes(self, predictions: Predictions) -> Outcomes:
        targets, start, rows = predictions.targets, 0, len(predictions)
        choice = self.reduce(predictions.outputs[:1].detach().double(), targets[:1])[-1].numpy()
        shape, is_soft = (len(choice), rows), targets.is_floating_point() and bool((targets.frac() > 0).any())
        correct = np.empty(shape) if is_soft else np.empty(shape, np.bool_)
        outcomes = Outcomes(np.empty(rows), np.empty(rows), np.empty(shape), correct, np.empty(shape, choice.dtype))
        for block in blocks(predictions):
            for whole, part in zip(vars(outcomes).values(), self.reduce(*block), strict=False):
                whole[..., start : start + len(block[0])] = part.numpy()
            start += len(block[0])
        if not targets.sum().isnan():
            return outcomes
        outcomes = replace(outcomes, known=~targets.isnan().T.numpy())
        loss, brier = (outcomes.over_labelled(each, predictions) for each in (outcomes.loss, outcomes.brier))
        return replace(outcomes, loss=loss, brier=brier)

    def metrics_of(self, labelling: Labelling, has_threshold: bool) -> tuple[Metric, ...]:
        positive = POSITIVE_CLASS[: 2 if labelling.position_axes else None] + AT_THRESHOLD * has_threshold
        return self.metrics + positive * self.has_positive_class(labelling) + BY_CLASS * bool(labelling.position_axes)

    def margins(self, predictions: Predictions) -> tuple[Floats, Floats] | None:
        """With two classes, the log-odds of the second, and whether the row is of it."""
        return None

    def headline(self, predictions: Predictions, bins: int) -> dict[str, float]:
        return _headline(self.outcomes(predictions), predictions, bins)

    def ece_and_floor(self, predictions: Predictions) -> tuple[float, NoiseFloor]:
        """With the default bins."""
        outcomes = self.outcomes(predictions)
        ece = _headline(outcomes, predictions, _BINS)["ece"]
        return ece, ece_noise(outcomes, predictions, ece, _BINS, 0).floor

    def evidence(self, predictions: Predictions, bins: int, seed: int) -> Evidence:
        outcomes = self.outcomes(predictions)
        metrics = _headline(outcomes, predictions, bins) | {
            "brier": predictions.mean(outcomes.brier),
            "equal_mass_ece": _mean(
                outcomes,
                predictions,
                lambda each, right, w: calibration_error(each, right, equal_mass(each, bins, w), w),
            ),
            "classwise_ece": self._classwise_error(predictions, bins),
            "smooth_ece": _mean(outcomes, predictions, smooth_error),
            "mce": _mean(
                outcomes, predictions, lambda each, right, w: maximum_error(each, right, equal_width(each, bins), w)
            ),
        }
        influence = {
            "nll": outcomes.loss,
            "accuracy": outcomes.by_row(outcomes.correct, predictions),
            "mean_confidence": outcomes.by_row(outcomes.confidence, predictions),
            "brier": outcomes.brier,
        }
        margins = self.margins(predictions)
        positive, cases = positive_class_influence(*margins, predictions) if margins else ({}, {})
        metrics |= {name: float(np.clip(predictions.mean(values), 0, 1)) for name, values in positive.items()}
        noise = ece_noise(outcomes, predictions, metrics["ece"], bins, seed)
        return Evidence(predictions, metrics, influence | positive, outcomes.confidence, outcomes, noise, cases)

    def diagram(self, evidence: Evidence, bins: int, seed: int) -> Diagrams:
        assert evidence.outcomes is not None
        rows, influence = evidence.predictions, evidence.influence
        diagrams = Diagrams(reliability=confidence_bins(evidence.outcomes, rows, bins))
        if "base_rate" not in influence:
            return diagrams
        positive = positive_class_bins(influence["mean_probability"], influence["base_rate"], rows, bins)
        return replace(diagrams, positive_reliability=positive)

    def doubt(self, predictions: Predictions) -> str | None:
        outcomes = self.outcomes(predictions)
        loss, guessing = (
            outcomes.loss.mean(),
            float(self.nll(0 * predictions.outputs[:1], predictions.targets[:1].nan_to_num())),
        )
        if loss > _FAR_WORSE * guessing:
            return f"The loss is {loss:.3g}, where an even guess gives {guessing:.2f}. {CHECK_INPUTS}"
        return self.near_chance(predictions, outcomes)

    def rescaled_losses(self, predictions: Predictions) -> Tensor:
        best = self.nll(predictions.outputs, predictions.targets)
        for factors in _FACTORS:  # the loss is convex in the factor, so it falls on one side at most
            for factor in factors:
                if not (losses := self.nll(predictions.outputs * factor, predictions.targets)).mean() < best.mean():
                    break
                best = losses
        return best

    def _classwise_error(self, predictions: Predictions, bins: int) -> float:
        """The mean over classes of the binned error of that class's probability (Kull et al., 2019)."""
        gaps, start = np.zeros(1), 0
        for logits, targets in blocks(predictions):
            cells = equal_width((probabilities := self.class_probabilities(logits)).numpy(), bins)
            cells += np.arange(classes := cells.shape[1]) * bins
            self.subtract_truth(probabilities, targets)
            if predictions.relative_weights is not None:
                probabilities *= torch.from_numpy(predictions.relative_weights[start : start + len(logits), None])
            start += len(logits)
            gaps = gaps + np.bincount(cells.ravel(), probabilities.numpy().ravel(), classes * bins)
        if not predictions.targets.sum().isnan():
            return float(np.abs(gaps).sum() / (classes * len(predictions)))
        sizes = np.tile(
            weigh(1.0 * ~predictions.targets.isnan().T.numpy(), predictions.relative_weights).sum(axis=1), 2
        )
        return float(np.mean(np.abs(gaps).reshape(classes, bins).sum(axis=1)[sizes > 0] / sizes[sizes > 0]))


def parts_by_label(labels: Tensor, names: Sequence[str]) -> list[Part]:
    groups = labels.argsort(stable=True).split(labels.bincount().tolist())
    return [Part(names[label], rows) for label, rows in enumerate(groups) if len(rows)]


def poor_ranking(scores: Tensor, positives: Tensor, outcomes: Outcomes) -> str | None:
    """A sound model may never predict a rare class, so judge it by ROC AUC, over the labels that occur both ways."""
    areas = []
    for score, positive in zip(scores.T.numpy(), positives.reshape(scores.shape).T.numpy(), strict=True):
        negatives, others = np.sort(score[positive == 0]), score[positive == 1]
        if len(negatives) and len(others):
            beaten = np.searchsorted(negatives, others, "left") + np.searchsorted(negatives, others, "right")
            areas.append(float(beaten.mean()) / (2 * len(negatives)))
    if not areas or (area := sum(areas) / len(areas)) >= 0.5 + max(0.05, 0.6 * luck(len(scores))):
        return None
    level = "worse than" if area < 0.4 else "near"
    return f"The model is {level} chance (accuracy {outcomes.correct.mean():.1%}, ROC AUC {area:.2f}). {CHECK_INPUTS}"


def mix_logs(mean: Tensor, logs: Tensor, count: int) -> Tensor:
    """Probabilities are averaged as logarithms, so that none underflows."""
    return torch.logaddexp(mean + math.log(count - 1), logs) - math.log(count)


def _headline(outcomes: Outcomes, rows: Predictions, bins: int) -> dict[str, float]:
    if np.isnan(outcomes.confidence).any():  # a diverged network must not look like a merely bad one
        return dict.fromkeys(("nll", "accuracy", "ece", "mean_confidence"), np.nan)
    return {
        "nll": rows.mean(outcomes.loss),
        "accuracy": rows.mean(outcomes.by_row(outcomes.correct, rows)),
        "ece": _mean(outcomes, rows, lambda each, right, w: calibration_error(each, right, equal_width(each, bins), w)),
        "mean_confidence": rows.mean(outcomes.by_row(outcomes.confidence, rows)),
    }


def _mean(outcomes: Outcomes, rows: Predictions, figure: Callable[[Floats, Credit, Floats | None], float]) -> float:
    """Over the labels of a multilabel model; other classifiers have just one term."""
    return float(np.mean([figure(*label) for label in outcomes.by_label(rows)]))
