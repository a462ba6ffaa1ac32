"""Regression to a mean and a log-variance, under the Gaussian's log loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import torch
from torch import Tensor

from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.metrics.catalogue import INTERVALS, REGRESSION
from ic_tool.metrics.outcomes import Floats
from ic_tool.tasks.definition import FEWEST_ROWS
from ic_tool.tasks.interval_regression import IntervalRegression, conformal_quantile, typical_error
from ic_tool.tasks.loss import Loss

_LEVEL = 0.9
_LEAST_VARIANCE = 1e-12  # of a typical error's: where means are exact, the loss would have no minimum
_REACH = NormalDist().inv_cdf(0.5 + _LEVEL / 2)


@dataclass(frozen=True)
class GaussianLoss(Loss):
    log_unit: float = 0.0  # of the variance: the mean and the target have been divided by its root
    is_fitted: bool = False
    is_regression = True

    def with_gradient(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        error, log_variance = logits[0] - targets[:, 0], logits[1] - self.log_unit
        precision = log_variance.neg().exp()
        size = (error.square() + _LEAST_VARIANCE * self.is_fitted) * precision
        return (log_variance + size + math.log(2 * math.pi)) / 2, torch.stack([error * precision, (1 - size) / 2])

    def hessian(self, logits: Tensor) -> tuple[Tensor, Tensor | None]:
        """Its mean over the targets that the model expects, which unlike the Hessian itself is always positive."""
        return torch.stack([(self.log_unit - logits[1]).exp(), torch.full_like(logits[1], 0.5)]), None

    def errors(self, logits: Tensor, targets: Tensor) -> Tensor:
        return (logits[0] - targets[:, 0]).square()

    def nat(self, mean_loss: float, outputs: int) -> float:
        return 2.0  # real errors have longer tails than a Gaussian's, and its loss on them varies more

    def size(self, mean_loss: float) -> float:
        return 1.0  # the loss itself moves with the units, and may be below 0


class Gaussian(IntervalRegression):
    loss = GaussianLoss()
    metrics = INTERVALS + REGRESSION
    suffixes = ("", "_log_variance")
    scored_levels = (0.05, 0.95)
    drawn_levels = (0.01, 0.05, *(step / 10 for step in range(1, 10)), 0.95, 0.99)
    conformal_rows = 9

    def quantiles(self, outputs: Tensor, levels: Sequence[float]) -> Tensor:
        mean, log_variance = outputs.detach().double().chunk(2, dim=1)
        deviation = log_variance.div(2).clamp(max=300).exp()
        return mean + deviation * mean.new_tensor([NormalDist().inv_cdf(level) for level in levels])

    def output_scale(self, mean: Sequence[float], std: Sequence[float]) -> tuple[tuple[float, ...], tuple[float, ...]]:
        return (mean[0], 2 * math.log(std[0])), (std[0], 1.0)

    def summands(self, predictions: Predictions) -> dict[str, Floats]:
        losses = self.loss.of_rows(predictions.outputs.T, predictions.targets)
        return super().summands(predictions) | {"gaussian_nll": losses[:, None].numpy()}

    def mix(self, mean: Tensor, outputs: Tensor, count: int) -> Tensor:
        """The Gaussian with the mixture's mean and variance."""
        share, apart = 1 / count, (outputs[:, 0] - mean[:, 0]).square()
        variance = mean[:, 1].exp().lerp(outputs[:, 1].exp(), share) + share * (1 - share) * apart
        return torch.stack([mean[:, 0].lerp(outputs[:, 0], share), variance.log()], dim=1)

    def loss_to_fit(self, outputs: Tensor, targets: Tensor) -> tuple[Loss, Tensor]:
        unit = float(typical_error(outputs, targets)[0])
        return GaussianLoss(2 * math.log(unit), is_fitted=True), outputs.new_tensor([unit, 1.0])

    def conformal_offsets(self, held_out: Predictions) -> Tensor:
        mean, log_variance = held_out.outputs.T
        reach = conformal_quantile((held_out.targets[:, 0] - mean).abs() / log_variance.div(2).exp(), _LEVEL, held_out)
        return held_out.outputs.new_tensor([0.0, 2 * math.log(max(reach, 1e-12) / _REACH)])

    def mismatch(self, predictions: Predictions, labelling: Labelling) -> str | None:
        if fault := super().mismatch(predictions, labelling):
            return fault
        mean, second = labelling.in_model_units(predictions.outputs).T
        target = labelling.in_model_units(predictions.targets)
        readings = {"log-variance": second, "log standard deviation": 2 * second}
        if (second > 0).all():
            readings |= {"variance": second.log(), "standard deviation": 2 * second.log()}
        losses = {
            name: float(self.loss.of_rows(torch.stack([mean, each]), target).mean()) for name, each in readings.items()
        }
        best = min(losses, key=losses.__getitem__)
        sizes = (target[:, 0] - mean).square() / readings[best].exp()
        if len(mean) < FEWEST_ROWS or losses[best] > losses["log-variance"] - 0.3 or not 0.7 < sizes.mean() < 1.4:
            return None
        return (
            f"The second output fits the errors as a {best}, and not as a log-variance, which --loss gaussian takes. "
            "Have the model return the mean and the log-variance."
        )
