"""Regression under the pinball loss: several quantiles of one target, or the median of each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.metrics.catalogue import INTERVALS, METRICS, REGRESSION
from ic_tool.tasks.interval_regression import IntervalRegression, conformal_quantile, typical_error
from ic_tool.tasks.loss import Loss
from ic_tool.tasks.regression import Regression

_CORNER = 0.03  # how far the loss is rounded at its corner, in typical errors. It moves a quantile by about its square


@dataclass(frozen=True)
class Pinball(Loss):
    """The mean over the outputs. Its corner is rounded, so that the solver has a gradient everywhere."""

    levels: tuple[float, ...]  # one for each output, or one for all
    is_regression = True

    def with_gradient(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        levels, excess = logits.new_tensor(self.levels)[:, None], logits.sub_(targets.T)
        losses = (F.softplus(excess, 1 / _CORNER, threshold=40) - levels * excess).mean(0)
        return losses, excess.div_(_CORNER).sigmoid_().sub_(levels).div_(len(logits))

    def hessian(self, logits: Tensor) -> tuple[Tensor, Tensor | None]:
        """Its mean over a row's possible targets is their density at the quantile. That of a Laplace stands in."""
        levels = logits.new_tensor(self.levels)[:, None]
        return torch.minimum(levels, 1 - levels).expand_as(logits) / len(logits), None

    def errors(self, logits: Tensor, targets: Tensor) -> Tensor:
        return (logits - targets.T).square().mean(0)

    def nat(self, mean_loss: float, outputs: int) -> float:
        return 2 * mean_loss  # twice an asymmetric Laplace's: real errors are less peaked, so its quantiles vary more


class Median(Regression):
    loss = Pinball((0.5,))
    metrics = tuple(dict.fromkeys((METRICS["mae"], *REGRESSION)))

    def loss_to_fit(self, outputs: Tensor, targets: Tensor) -> tuple[Loss, Tensor]:
        return self.loss, typical_error(outputs, targets).mean().expand(outputs.shape[1])


class Quantiles(IntervalRegression):
    def __init__(self, levels: tuple[float, ...]) -> None:
        self._levels, self.loss = levels, Pinball(levels)
        self.suffixes = tuple(f"_q{level:g}" for level in levels)
        self.scored_levels = self.drawn_levels = tuple(sorted(levels))
        self.metrics = INTERVALS[: 3 if len(levels) > 1 else 2] + REGRESSION
        self.conformal_rows = max(math.ceil(1 / min(level, 1 - level) - 1 - 1e-9) for level in levels)

    def quantiles(self, outputs: Tensor, levels: Sequence[float]) -> Tensor:
        """Linear between the model's own levels."""
        shares = [np.interp(levels, self.scored_levels, np.equal(self.scored_levels, own)) for own in self._levels]
        return outputs.detach().double() @ torch.from_numpy(np.array(shares))

    def loss_to_fit(self, outputs: Tensor, targets: Tensor) -> tuple[Loss, Tensor]:
        return self.loss, typical_error(outputs, targets).mean().expand(outputs.shape[1])

    def conformal_offsets(self, held_out: Predictions) -> Tensor:
        """Each quantile errs outward, so that an interval between two holds at least its coverage."""
        errors, sides = (held_out.targets - held_out.outputs).T, [1 if level >= 0.5 else -1 for level in self._levels]
        return errors.new_tensor(
            [
                side * conformal_quantile(side * each, max(level, 1 - level), held_out)
                for side, each, level in zip(sides, errors, self._levels, strict=True)
            ]
        )

    def mismatch(self, predictions: Predictions, labelling: Labelling) -> str | None:
        reversed_share = (self.quantiles(predictions.outputs, self.scored_levels).diff(dim=1) < 0).double().mean(0)
        if (reversed_share > 0.8).any():
            return (
                f"On {float(reversed_share.max()):.0%} of the rows, a lower quantile lies above a higher one. "
                "Give --loss the levels in the order of the model's outputs."
            )
        return super().mismatch(predictions, labelling)
