"""One class a row, from a softmax."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from ic_tool.core.predictions import ABSENT, Labelling, Predictions
from ic_tool.metrics.outcomes import Floats, Outcomes, weighted
from ic_tool.metrics.slices import Part
from ic_tool.tasks.classification import Classification, least_auc, mean_auc, mix_logs, parts_by_label, poor_ranking
from ic_tool.tasks.definition import CHECK_INPUTS
from ic_tool.tasks.labels import sum_to_one
from ic_tool.tasks.loss import LEAST_EXPONENT, LogLoss
from ic_tool.tasks.pooling import hard_labels
from ic_tool.tasks.reordering import better_order, misordered_classes
from ic_tool.tasks.rescaling import rescaled
from ic_tool.tasks.targets import LabelledRows, classes, in_model_order, soft_labels

_SURE = 0.99
_MOST_RANKED, _CLEAR_AUC = 200, 0.7


@dataclass(frozen=True)
class Softmax(LogLoss):
    ignored: tuple[int, ...] = ()

    ignores_shift = True

    def ignoring(self, labels: Sequence[int]) -> "Softmax":
        return Softmax(tuple(labels))

    def with_gradient(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        own = _own(logits.sub_(logits.amax(0)), targets)
        sums = logits.clamp_(min=LEAST_EXPONENT).exp_().sum(0)
        logits.mul_(sums.reciprocal())
        if targets.ndim == 1:
            logits.scatter_add_(0, targets[None], logits.new_full((1, 1), -1.0).expand(1, len(targets)))
        else:
            logits.sub_(targets.T)
        return sums.log_().sub_(own), logits

    def hessian(self, logits: Tensor) -> tuple[Tensor, Tensor | None]:
        probabilities = (logits - logits.amax(0)).clamp_(min=LEAST_EXPONENT).exp_()
        probabilities /= probabilities.sum(0)
        return probabilities * (1 - probabilities), probabilities

    def errors(self, logits: Tensor, targets: Tensor) -> Tensor:
        if targets.ndim > 1:
            return 1 - targets.gather(1, logits.argmax(0)[:, None])[:, 0].to(logits.dtype)
        return (logits.argmax(0) != targets).to(logits.dtype)

    def nat(self, mean_loss: float, outputs: int) -> float:
        return 1.0

    def along_scale(self, logits: Tensor, targets: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        gaps = (logits - logits.amax(0)).clamp_(min=ABSENT)
        terms = (gaps * scale).clamp_(min=LEAST_EXPONENT).exp_()
        sums = terms.sum(0)
        mean = terms.mul_(gaps).sum(0) / sums
        return mean - _own(gaps, targets), terms.mul_(gaps).sum(0) / sums - mean.square()

    def limiting_slopes(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        own, given = _own(logits, targets), logits > ABSENT / 2
        return logits.where(given, 0).sum(0) / given.sum(0) - own, logits.amax(0) - own

    def counts(self, targets: Tensor, outputs: int) -> Tensor:
        counts = torch.bincount(targets, minlength=outputs) if targets.ndim == 1 else (targets > 0).sum(0)
        counts[list(self.ignored)] += 1
        return counts[None]


def _own(logits: Tensor, targets: Tensor) -> Tensor:
    """Each row's logit of its class, or with soft labels the mean of that."""
    return logits.gather(0, targets[None])[0] if targets.ndim == 1 else (logits * targets.T).sum(0)


class Multiclass(Classification):
    loss = Softmax()
    one_class_a_row = True

    def targets(self, rows: LabelledRows, labelling: Labelling) -> NDArray[Any]:
        if not rows.labels.has_fractions or rows.values.shape[1] == 1:
            return classes(rows, labelling)
        values = soft_labels(rows, len(labelling.names))
        rows.refuse(
            ~sum_to_one(values)[:, None],
            lambda _: "its class probabilities do not sum to 1. Fix the row, or pass --task multilabel.",
        )
        return in_model_order(values / values.sum(axis=1, keepdims=True), rows.labels, labelling)

    def nll(self, outputs: Tensor, targets: Tensor) -> Tensor:
        dtype = outputs.dtype if targets.ndim > 1 else targets.dtype
        return F.cross_entropy(outputs, targets.to(outputs.device, dtype), reduction="none")

    def mix(self, mean: Tensor, outputs: Tensor, count: int) -> Tensor:
        return mix_logs(mean.log_softmax(1), outputs.log_softmax(1), count)

    def usable(self, outputs: Tensor) -> Tensor:
        return outputs.amax(dim=1).isfinite()  # a logit of minus infinity is a probability of 0

    def reduce(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
        return _reduce_softmax(logits, targets) if targets.ndim == 1 else _reduce_soft_labels(logits, targets)

    def margins(self, predictions: Predictions) -> tuple[Floats, Floats] | None:
        logits, targets = predictions.outputs.detach().double(), predictions.targets
        if logits.shape[1] != 2:
            return None
        return logits.diff(dim=1).T.numpy(), (targets if targets.ndim == 1 else targets[:, 1]).double()[None].numpy()

    def rescaled_losses(self, predictions: Predictions) -> Tensor:
        return self.nll(rescaled(predictions), predictions.targets)

    def class_probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)

    def subtract_truth(self, probabilities: Tensor, targets: Tensor) -> None:
        if targets.ndim > 1:
            probabilities -= targets
        else:
            probabilities.numpy()[np.arange(len(targets)), targets.numpy()] -= 1

    def parts(self, predictions: Predictions, names: Sequence[str]) -> list[Part]:
        return parts_by_label(hard_labels(predictions.targets), names)

    def columns(self, predictions: Predictions, rows: slice) -> dict[str, Tensor]:
        probabilities = predictions.outputs[rows].double().softmax(dim=1)
        return {
            "actual": hard_labels(predictions.targets[rows]),
            "predicted": predictions.outputs[rows].argmax(dim=1),
            "confidence": probabilities.amax(dim=1),
            "probability": probabilities,
        }

    def mismatch(self, predictions: Predictions, labelling: Labelling) -> str | None:
        return misordered_classes(predictions.outputs, hard_labels(predictions.targets), labelling.names)

    def better_order(self, predictions: Predictions, names: Sequence[str]) -> str | None:
        return better_order(replace(predictions, targets=hard_labels(predictions.targets)), names)

    def near_chance(self, predictions: Predictions, outcomes: Outcomes) -> str | None:
        labels, count = hard_labels(predictions.targets), predictions.outputs.shape[1]
        if count == 2:
            return poor_ranking(predictions.outputs.diff(dim=1), labels > 0, outcomes)
        truth, choice = (np.bincount(each, minlength=count) for each in (labels.numpy(), outcomes.choice[0]))
        chance = 1 / count if truth.max() == len(labels) else float(truth @ choice) / len(labels) ** 2
        if (accuracy := (outcomes.choice[0] == labels.numpy()).mean()) - chance >= min(
            0.1 * (1 - chance), max(2 * chance, 0.02)
        ):
            return None
        # A sound model may always predict a dominant or a favoured class, and still rank the rows of the others.
        present = torch.from_numpy(np.argsort(-truth)[: min(np.count_nonzero(truth), _MOST_RANKED)])
        area = mean_auc(predictions.outputs.log_softmax(1)[:, present], labels[:, None] == present)
        if area >= (least_auc(len(labels)) if chance > 0.5 else _CLEAR_AUC):
            return None
        return f"Accuracy is {accuracy:.1%}, near chance ({chance:.1%}). {CHECK_INPUTS}"

    def blind_loss(self, targets: Tensor) -> float:
        shares = targets.mean(0) if targets.ndim > 1 else targets.bincount() / len(targets)
        return max(float(torch.special.entr(shares).sum()), 0.1)

    def looks_memorised(self, held_out: Predictions, train: Predictions | None) -> bool:
        if len(held_out) < 200 or held_out.targets.ndim > 1:
            return False
        outcomes = self.outcomes(sample := held_out.thinned())
        accuracy, by_guessing = float(outcomes.correct.mean()), len(sample) - int(sample.targets.bincount().max())
        mistakes, expected = (1 - accuracy) * len(sample), float((1 - outcomes.confidence).sum())
        # A rare class makes any model accurate, and on new rows even an accurate one errs as often as it expects to.
        if accuracy < 0.995 or by_guessing < 100 or mistakes > min(0.02 * by_guessing, expected / 3):
            return False
        if np.median(outcomes.confidence) < _SURE:  # label smoothing makes a model expect mistakes on any rows
            return False
        return train is None or bool(outcomes.loss.mean() <= 2 * self.outcomes(train.thinned()).loss.mean())


def _reduce_softmax(logits: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    weights, classes = logits - logits.amax(1, keepdim=True), logits.shape[1]
    if weights.stride(1) == 1:
        choice = weights.argmax(1)
    else:  # as an image's logits lie, this is several times faster. A tie goes to the first class
        choice = classes - weights.sign().add_(1).mul_(torch.arange(classes, 0, -1)).amax(1).long()
    shortfall = -weights.gather(1, labels[:, None])[:, 0]
    total = weights.clamp_(min=LEAST_EXPONENT).exp_().sum(dim=1)
    brier = weights.scatter_add_(1, labels[:, None], -total[:, None]).square_().sum(dim=1) / total.square()
    if logits.shape[1] == 2:
        brier /= 2  # (p - y)², as for one logit
    return total.log() + shortfall, brier, 1 / total[None], (choice == labels)[None], choice[None]


def _reduce_soft_labels(logits: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    """Each figure is its mean over a class drawn from the label."""
    logs = logits.log_softmax(dim=1)
    probabilities = logs.exp()
    confidence, choice = probabilities.max(dim=1)
    brier = (probabilities * (probabilities - 2 * labels)).sum(dim=1) + 1
    loss, right = -weighted(labels, logs).sum(dim=1), labels.gather(1, choice[:, None]).T
    return loss, brier / (2 if logits.shape[1] == 2 else 1), confidence[None], right, choice[None]
