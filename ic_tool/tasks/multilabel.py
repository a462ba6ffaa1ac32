"""A yes or a no for each output, from sigmoids."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import logit
from torch import Tensor
from torch.nn import functional as F

from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.metrics.logistic import best_line
from ic_tool.metrics.outcomes import Floats, Outcomes, weigh, weighted
from ic_tool.metrics.slices import Part
from ic_tool.tasks.classification import Classification, mix_logs, poor_ranking
from ic_tool.tasks.definition import quoted_among
from ic_tool.tasks.loss import LEAST_EXPONENT, LogLoss
from ic_tool.tasks.reordering import misordered_columns
from ic_tool.tasks.targets import LabelledRows, gaps_in, in_model_order, memberships, soft_labels


class Sigmoid(LogLoss):
    """Binary and multilabel: the mean over the outputs of each one's log loss. A target of NaN adds nothing."""

    def with_gradient(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        losses = _labelled(F.binary_cross_entropy_with_logits(logits, targets.T, reduction="none"), targets.T).mean(0)
        residuals = logits.clamp_(min=LEAST_EXPONENT).sigmoid_().sub_(targets.T).div_(len(logits))
        return losses, _labelled(residuals, targets.T)

    def hessian(self, logits: Tensor) -> tuple[Tensor, Tensor | None]:
        lesser = logits.abs().neg_().clamp_(min=LEAST_EXPONENT).sigmoid_()
        return lesser * (1 - lesser) / len(logits), None

    def errors(self, logits: Tensor, targets: Tensor) -> Tensor:
        return _labelled((logits > 0).to(logits.dtype) - targets.T, targets.T).abs_().mean(0)

    def nat(self, mean_loss: float, outputs: int) -> float:
        return 1 / outputs

    def along_scale(self, logits: Tensor, targets: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        scaled = logits * scale
        slopes, bends = (scaled.sigmoid() - targets.T) * logits, self.hessian(scaled)[0] * logits.square()
        return _labelled(slopes, targets.T).mean(0), _labelled(bends, targets.T).sum(0)

    def limiting_slopes(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        at_zero, at_infinity = (0.5 - targets.T) * logits, logits.relu() - targets.T * logits
        return _labelled(at_zero, targets.T).mean(0), _labelled(at_infinity, targets.T).mean(0)

    def counts(self, targets: Tensor, outputs: int) -> Tensor:
        return torch.stack([(targets < 1).sum(0), (targets > 0).sum(0)])


def _labelled(values: Tensor, targets: Tensor) -> Tensor:
    """With 0 where the target is missing."""
    return values.masked_fill(targets.isnan(), 0) if targets.sum().isnan() else values


class Multilabel(Classification):
    loss = Sigmoid()

    def targets(self, rows: LabelledRows, labelling: Labelling) -> NDArray[Any]:
        if labelling.is_stated and rows.labels.has_fractions:
            values = soft_labels(rows, len(labelling.names), self.gaps(rows, labelling))
            return in_model_order(values, rows.labels, labelling)
        return memberships(rows, labelling)

    def gaps(self, rows: LabelledRows, labelling: Labelling) -> NDArray[np.bool_]:
        return gaps_in(rows, labelling)

    def nll(self, outputs: Tensor, targets: Tensor) -> Tensor:
        losses = F.binary_cross_entropy_with_logits(
            outputs, (targets := targets.to(outputs)).nan_to_num(), reduction="none"
        )
        return _labelled(losses, targets).mean(1)

    def mix(self, mean: Tensor, outputs: Tensor, count: int) -> Tensor:
        no, yes = (mix_logs(F.logsigmoid(side * mean), F.logsigmoid(side * outputs), count) for side in (-1, 1))
        return yes - no

    def usable(self, outputs: Tensor) -> Tensor:
        return ~outputs.isnan().any(dim=1)

    def reduce(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
        choice, labels, margin = logits > 0, targets.reshape(logits.shape).double(), logits.abs()
        wrong, doubt = torch.where(choice, 1 - labels, labels), torch.sigmoid(-margin)
        loss = weighted(wrong, margin) - F.logsigmoid(margin)
        brier = torch.lerp(doubt.square(), (1 - doubt).square(), wrong)
        loss, brier, right = (_labelled(each, labels) for each in (loss, brier, 1 - wrong))
        return loss.mean(dim=1), brier.mean(dim=1), torch.sigmoid(margin).T, right.T, choice.T

    def margins(self, predictions: Predictions) -> tuple[Floats, Floats]:
        logits = predictions.outputs.detach().double()
        return logits.T.contiguous().numpy(), predictions.targets.double().reshape(logits.shape).T.contiguous().numpy()

    def rescaled_losses(self, predictions: Predictions) -> Tensor:
        logits, labels = self.margins(predictions)
        weights = weigh(1.0 * ~np.isnan(labels), predictions.relative_weights)
        if not np.isfinite(logits).all():
            return self.nll(predictions.outputs, predictions.targets)
        slopes, offsets = best_line(logits, labels := np.nan_to_num(labels), weights)
        blind = logit(((weights * labels).sum(1) + 0.5) / (weights.sum(1) + 1))  # a reversed ranking earns nothing
        moved = np.where(slopes > 0, logits.T * slopes + offsets, blind)
        return self.nll(torch.from_numpy(moved), predictions.targets)

    def class_probabilities(self, logits: Tensor) -> Tensor:
        return torch.cat([-logits, logits], dim=1).sigmoid_()

    def subtract_truth(self, probabilities: Tensor, targets: Tensor) -> None:
        truth = torch.cat([1 - targets, targets], dim=1)
        probabilities.sub_(truth).masked_fill_(truth.isnan(), 0)

    def parts(self, predictions: Predictions, names: Sequence[str]) -> list[Part]:
        known = ~predictions.targets.isnan().T
        parts = (
            Part(name, None if own.all() else own.nonzero()[:, 0], at)
            for at, (name, own) in enumerate(zip(names, known, strict=True))
        )
        return [part for part in parts if part.rows is None or len(part.rows)]

    def columns(self, predictions: Predictions, rows: slice) -> dict[str, Tensor]:
        targets = predictions.targets
        actual = targets[rows] if targets.frac().any() else targets[rows].long()
        return {"actual": actual, "probability": predictions.outputs[rows].double().sigmoid()}

    def mismatch(self, predictions: Predictions, labelling: Labelling) -> str | None:
        sample = predictions.thinned()
        targets = sample.targets.round()
        filled = targets.where(~targets.isnan(), targets.nanmean(0).nan_to_num())
        return misordered_columns(sample.outputs.sigmoid(), filled, labelling.names)

    def near_chance(self, predictions: Predictions, outcomes: Outcomes) -> str | None:
        return poor_ranking(predictions.outputs, predictions.targets.round(), outcomes)

    def describe_missing(self, missing: Tensor, names: Sequence[str]) -> str:
        return f"have one value for label {quoted_among(names, missing.any(0))}"

    def blind_loss(self, targets: Tensor) -> float:
        rates = targets.nanmean(0).nan_to_num()
        return max(float(F.binary_cross_entropy(rates, rates)), 0.1)
