"""What the tasks with classes share."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from ic_tool.core.predictions import Labelling, Pooled, Predictions
from ic_tool.metrics.bins import calibration_error, equal_mass, equal_width, maximum_error
from ic_tool.metrics.catalogue import AT_THRESHOLD, BY_CLASS, CLASSIFICATION, METRICS, RANKING, RATES, SLOPE, Metric
from ic_tool.metrics.diagrams import confidence_bins, positive_class_bins
from ic_tool.metrics.ece_noise import ece_noise
from ic_tool.metrics.evidence import Evidence, by_groups
from ic_tool.metrics.outcomes import Credit, Floats, Outcomes, blocks, weigh
from ic_tool.metrics.overlap import Overlaps
from ic_tool.metrics.positive_class import decision_influence, ranking_influence, rate_influence, slope_influence
from ic_tool.metrics.slices import Part
from ic_tool.metrics.smooth import smooth_error
from ic_tool.metrics.values import Bin, Diagrams, NoiseFloor
from ic_tool.tasks.cases import rule_influence
from ic_tool.tasks.definition import CHECK_INPUTS, TaskDefinition, luck
from ic_tool.tasks.pooling import hard_labels, pool_classes, pooled_outcomes

_FACTORS = [2 ** (-step / 4) for step in range(1, 13)], [2 ** (step / 4) for step in range(1, 9)]
_FAR_WORSE = 5
_LARGEST_LOGIT = 1e4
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
        if isinstance(predictions, Pooled):
            return pooled_outcomes(predictions)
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

    def pool(
        self, variants: Sequence[Predictions], labelled: Tensor, anchor: int, bins: int
    ) -> list[dict[str, Tensor]]:
        return pool_classes(self.reduce, variants, labelled, anchor, bins)

    def metrics_of(self, labelling: Labelling) -> tuple[Metric, ...]:
        two_classes = self.has_positive_class(labelling)
        rates = (RATES + SLOPE) * (two_classes or not self.one_class_a_row)
        return self.metrics + rates + (RANKING + AT_THRESHOLD) * two_classes + BY_CLASS * bool(labelling.position_axes)

    @abstractmethod
    def margins(self, predictions: Predictions) -> tuple[Floats, Floats] | None:
        """For yes-or-no decisions, the log-odds of a yes and the label: (decisions, rows) each."""

    def headline(self, predictions: Predictions, bins: int) -> dict[str, float]:
        outcomes = self.outcomes(predictions)
        figures = _headline(outcomes, self._claims(outcomes, predictions), predictions, bins)
        return figures if predictions.owners is None else figures | {"miou": self.overlap(predictions, outcomes)[0]}

    def ece_and_floor(self, predictions: Predictions) -> tuple[float, NoiseFloor]:
        """With the default bins."""
        claims = self._claims(self.outcomes(predictions), predictions)
        ece = _ece(claims, predictions, _BINS)
        return ece, ece_noise(claims, predictions, ece, _BINS, 0).floor

    def overlap(self, predictions: Predictions, outcomes: Outcomes) -> list[float]:
        """mIoU and Dice."""
        return [predictions.mean(each) for each in self._overlap_influence(predictions, outcomes).values()]

    def evidence(self, predictions: Predictions, bins: int, seed: int) -> Evidence:
        rows, outcomes = predictions, self.outcomes(predictions)
        claims = self._claims(outcomes, rows)
        metrics = _headline(outcomes, claims, rows, bins) | {"brier": rows.mean(outcomes.brier)}
        metrics["top_label_ece"] = metrics["ece"] if claims is outcomes else _ece(outcomes, rows, bins)
        metrics["mce"] = _mean(
            claims, rows, lambda each, right, w: maximum_error(each, right, equal_width(each, bins), w)
        )
        influence = {
            "nll": outcomes.loss,
            "accuracy": outcomes.by_row(outcomes.correct, rows),
            "mean_confidence": outcomes.by_row(outcomes.confidence, rows),
            "brier": outcomes.brier,
        }
        top_label = ece_noise(outcomes, rows, metrics["top_label_ece"], bins, seed)
        noise, cases = {"ece": top_label, "top_label_ece": top_label}, dict[str, int]()
        if margins := self.margins(rows):
            influence |= rate_influence(claims, rows)
            if self.one_class_a_row:
                decisions, cases = decision_influence(margins[0][0], margins[1][0], rows)
                influence |= decisions
            cases |= {} if rows.strata is not None else {"base_rate": len(rows)}
            own = ece_noise(claims, rows, metrics["ece"], bins, seed)
            noise["ece"] = replace(own, overall=("mean_probability", "base_rate"))
        if rows.owners is not None:
            influence |= self._overlap_influence(rows, outcomes)
            metrics["per_class_ece"] = self._overlaps(rows, outcomes).mean_error(bins)
        evidence = Evidence(
            rows, _means(rows, influence) | metrics, by_groups(rows, influence), np.empty(0), outcomes, noise, cases
        )
        return evidence if (single := rows.one_by_one) is None else self._with_ranks(evidence, single, bins)

    def _with_ranks(self, evidence: Evidence, rows: Predictions, bins: int) -> Evidence:
        """With the figures that need each decision, since they are no sums."""
        outcomes = evidence.outcomes if rows is evidence.predictions and evidence.outcomes else self.outcomes(rows)
        claims, (influence, cases) = self._claims(outcomes, rows), rule_influence(rows)
        influence = {name: each for name, each in influence.items() if name not in evidence.metrics}
        metrics = {
            "equal_mass_ece": _mean(
                claims, rows, lambda each, right, w: calibration_error(each, right, equal_mass(each, bins, w), w)
            ),
            "classwise_ece": self._classwise_error(rows, bins),
            "smooth_ece": _mean(claims, rows, smooth_error),
        }
        if margins := self.margins(rows):
            influence["calibration_slope"] = slope_influence(claims, margins[0], rows)
            influence |= ranking_influence(margins[0][0], margins[1][0], rows) if self.one_class_a_row else {}
        metrics |= {**evidence.metrics, **_means(rows, influence)}
        return replace(
            evidence,
            metrics={name: metrics[name] for name in METRICS if name in metrics},
            influence={**evidence.influence, **by_groups(rows, influence)},
            claims=outcomes.confidence,
            cases={**cases, **evidence.cases},
        )

    def diagram(self, evidence: Evidence, names: Sequence[str], bins: int, seed: int) -> Diagrams:
        rows, outcomes, single = evidence.predictions, evidence.outcomes, evidence.predictions.one_by_one
        assert outcomes is not None
        positive: tuple[Bin, ...] = ()
        if single is not None and self.margins(single):
            claims = self._claims(outcomes if single is rows else self.outcomes(single), single)
            positive = positive_class_bins(claims, single, bins)
        per_class = () if rows.owners is None else tuple(self._overlaps(rows, outcomes).per_class(names, bins))
        return Diagrams(
            reliability=confidence_bins(outcomes, rows, bins), positive_reliability=positive, per_class=per_class
        )

    def _overlaps(self, rows: Predictions, outcomes: Outcomes) -> Overlaps:
        targets, choice = rows.targets, outcomes.choice.astype(np.int64)
        truth = (hard_labels(targets)[None] if self.loss.ignores_shift else (targets > 0.5).T.long()).numpy()
        if self.one_class_a_row:
            return Overlaps(truth + 1, choice + 1, outcomes, rows)
        labels = np.arange(1, len(truth) + 1)[:, None]
        return Overlaps(truth * labels, choice * labels, outcomes, rows)

    def _overlap_influence(self, rows: Predictions, outcomes: Outcomes) -> dict[str, Floats]:
        has_two = self.one_class_a_row and 0 < rows.outputs.shape[1] <= 2
        return self._overlaps(rows, outcomes).influence(of_second_class=has_two)

    def doubt(self, predictions: Predictions) -> str | None:
        outcomes = self.outcomes(predictions)
        guessing = float(self.nll(0 * predictions.outputs[:1], predictions.targets[:1].nan_to_num()))
        if (loss := outcomes.loss.mean()) > _FAR_WORSE * guessing:
            return f"The loss is {loss:.3g}, where an even guess gives {guessing:.2f}. {CHECK_INPUTS}"
        return self.near_chance(predictions, outcomes)

    def tempered_losses(self, predictions: Predictions) -> Tensor:
        best, mean = self.nll(predictions.outputs, predictions.targets), predictions.mean
        for factors in _FACTORS:  # the loss is convex in the factor, so it falls on one side at most
            for factor in factors:
                losses = self.nll(predictions.outputs * factor, predictions.targets)
                if not mean(losses.numpy()) < mean(best.numpy()):
                    break
                best = losses
        return best

    def sharpening(self, before: Predictions, after: Predictions) -> float:
        """An offset may rightly spread the logits of a biased model, so the original must gain by a scale alone too."""

        def spread(rows: Predictions) -> float:
            logits = rows.outputs.clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT)
            logits = logits - logits.mean(1, keepdim=True) * self.loss.ignores_shift
            return float(logits.var(0).sum().sqrt())

        def loss(factor: float) -> float:
            return before.mean(self.nll(before.outputs * factor, before.targets).numpy())

        return spread(after) / (spread(before) or math.inf) if loss(1.01) < loss(1.0) else 1.0

    def _claims(self, outcomes: Outcomes, predictions: Predictions) -> Outcomes:
        """What calibration is measured on: the probability of a yes, or else the confidence in the top class."""
        if not (margins := self.margins(predictions)):
            return outcomes
        return replace(outcomes, confidence=expit(margins[0]), correct=np.nan_to_num(margins[1]))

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


def mean_auc(scores: Tensor, positives: Tensor) -> float:
    """Over the labels that occur both ways; NaN if none does."""
    areas = []
    for score, positive in zip(scores.T.numpy(), positives.reshape(scores.shape).T.numpy(), strict=True):
        negatives, others = np.sort(score[positive == 0]), score[positive == 1]
        if len(negatives) and len(others):
            beaten = np.searchsorted(negatives, others, "left") + np.searchsorted(negatives, others, "right")
            areas.append(float(beaten.mean()) / (2 * len(negatives)))
    return sum(areas) / len(areas) if areas else math.nan


def least_auc(rows: int) -> float:
    """Of a model that is better than chance."""
    return 0.5 + max(0.05, 0.6 * luck(rows))


def poor_ranking(scores: Tensor, positives: Tensor, outcomes: Outcomes) -> str | None:
    """A sound model may never predict a rare class, so judge it by ROC AUC."""
    if not (area := mean_auc(scores, positives)) < least_auc(len(scores)):
        return None
    level = "worse than" if area < 0.4 else "near"
    return f"The model is {level} chance (accuracy {outcomes.correct.mean():.1%}, ROC AUC {area:.2f}). {CHECK_INPUTS}"


def mix_logs(mean: Tensor, logs: Tensor, count: int) -> Tensor:
    """Probabilities are averaged as logarithms, so that none underflows."""
    return torch.logaddexp(mean + math.log(count - 1), logs) - math.log(count)


def _headline(outcomes: Outcomes, claims: Outcomes, rows: Predictions, bins: int) -> dict[str, float]:
    if np.isnan(outcomes.confidence).any():  # a diverged network must not look like a merely bad one
        return dict.fromkeys(("nll", "accuracy", "ece", "mean_confidence"), np.nan)
    return {
        "nll": rows.mean(outcomes.loss),
        "accuracy": rows.mean(outcomes.by_row(outcomes.correct, rows)),
        "ece": _ece(claims, rows, bins),
        "mean_confidence": rows.mean(outcomes.by_row(outcomes.confidence, rows)),
    }


def _means(rows: Predictions, influence: Mapping[str, Floats]) -> dict[str, float]:
    return {name: float(np.clip(rows.mean(each), *METRICS[name].bounds)) for name, each in influence.items()}


def _ece(claims: Outcomes, rows: Predictions, bins: int) -> float:
    return _mean(claims, rows, lambda each, right, w: calibration_error(each, right, equal_width(each, bins), w))


def _mean(outcomes: Outcomes, rows: Predictions, figure: Callable[[Floats, Credit, Floats | None], float]) -> float:
    """Over the labels of a multilabel model; other classifiers have just one term."""
    return float(np.mean([figure(*label[:3]) for label in outcomes.by_label(rows)]))
