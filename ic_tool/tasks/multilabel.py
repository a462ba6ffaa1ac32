"""A yes or a no for each output, from sigmoids."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.metrics.outcomes import Outcomes, weighted
from ic_tool.metrics.slices import Part
from ic_tool.tasks.classification import Classification, mix_logs, poor_ranking
from ic_tool.tasks.definition import quoted_among
from ic_tool.tasks.loss import LEAST_EXPONENT, LogLoss
from ic_tool.tasks.reordering import misordered_columns
from ic_tool.tasks.targets import LabelledRows, in_model_order, memberships, soft_labels


class Sigmoid(LogLoss):
    """Binary and multilabel: the mean over the outputs of each one's log loss."""

    def with_gradient(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        losses = F.binary_cross_entropy_with_logits(logits, targets.T, reduction="none").mean(0)
        return losses, logits.clamp_(min=LEAST_EXPONENT).sigmoid_().sub_(targets.T).div_(len(logits))

    def hessian(self, logits: Tensor) -> tuple[Tensor, Tensor | None]:
        lesser = logits.abs().neg_().clamp_(min=LEAST_EXPONENT).sigmoid_()
        return lesser * (1 - lesser) / len(logits), None

    def errors(self, logits: Tensor, targets: Tensor) -> Tensor:
        return ((logits > 0).to(logits.dtype) - targets.T).abs_().mean(0)

    def nat(self, mean_loss: float, outputs: int) -> float:
        return 1 / outputs

    def along_scale(self, logits: Tensor, targets: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        scaled = logits * scale
        return ((scaled.sigmoid() - targets.T) * logits).mean(0), (self.hessian(scaled)[0] * logits.square()).sum(0)

    def limiting_slopes(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return ((0.5 - targets.T) * logits).mean(0), (logits.relu() - targets.T * logits).mean(0)

    def counts(self, targets: Tensor, outputs: int) -> Tensor:
        return torch.stack([(targets < 1).sum(0), (targets > 0).sum(0)])


class Multilabel(Classification):
    loss = Sigmoid()

    def targets(self, rows: LabelledRows, labelling: Labelling) -> NDArray[Any]:
        if labelling.is_stated and rows.labels.has_fractions:
            return in_model_order(soft_labels(rows, len(labelling.names)), rows.labels, labelling)
        return memberships(rows, labelling)

    def nll(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(outputs, targets.to(outputs), reduction="none").mean(1)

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
        return loss.mean(dim=1), brier.mean(dim=1), torch.sigmoid(margin).T, 1 - wrong.T, choice.T

    def class_probabilities(self, logits: Tensor) -> Tensor:
        return torch.cat([-logits, logits], dim=1).sigmoid_()

    def subtract_truth(self, probabilities: Tensor, targets: Tensor) -> None:
        probabilities -= torch.cat([1 - targets, targets], dim=1)

    def parts(self, predictions: Predictions, names: Sequence[str]) -> list[Part]:
        return [Part(name, output=index) for index, name in enumerate(names)]

    def columns(self, predictions: Predictions, rows: slice) -> dict[str, Tensor]:
        targets = predictions.targets
        actual = targets[rows] if targets.frac().any() else targets[rows].long()
        return {"actual": actual, "probability": predictions.outputs[rows].double().sigmoid()}

    def mismatch(self, predictions: Predictions, labelling: Labelling) -> str | None:
        sample = predictions.thinned()
        return misordered_columns(sample.outputs.sigmoid(), sample.targets.round(), labelling.names)

    def near_chance(self, predictions: Predictions, outcomes: Outcomes) -> str | None:
        return poor_ranking(predictions.outputs, predictions.targets > 0.5, outcomes)

    def describe_missing(self, missing: Tensor, names: Sequence[str]) -> str:
        return f"have one value for label {quoted_among(names, missing.any(0))}"

    def blind_loss(self, targets: Tensor) -> float:
        return max(float(F.binary_cross_entropy(targets.mean(0), targets.mean(0))), 0.1)
