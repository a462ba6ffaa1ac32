"""The loss of one row as a function of its logits, with its derivatives in closed form.

Logits are (outputs, rows): with few classes, reducing over the first axis is several times faster.
Targets are (rows, outputs); for the softmax, either such probabilities or (rows,) class indices.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from ic_tool.core.choices import Task

# Smaller exponentials change no sum, and their products would be denormal, which is slow.
_LEAST_EXPONENT = -40.0


class Loss(ABC):
    @abstractmethod
    def with_gradient(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's loss, and its gradient in the logits, which are overwritten."""

    @abstractmethod
    def hessian(self, logits: Tensor) -> tuple[Tensor, Tensor | None]:
        """Each row's Hessian: its diagonal, and p where the entries off the diagonal are -p pᵀ."""

    @abstractmethod
    def errors(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Each row's share of wrong decisions, or its squared error."""

    @abstractmethod
    def nat(self, mean_loss: float, outputs: int) -> float:
        """The summed loss that equals one nat of log likelihood: the unit in which noise is measured."""

    def of_rows(self, logits: Tensor, targets: Tensor) -> Tensor:
        return self.with_gradient(logits.clone(), targets)[0]

    def expected_curvature(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The Hessian's diagonal as it will be along a fit. The logits are overwritten."""
        return self.hessian(logits)[0]


class LogLoss(Loss):
    """A classifier's loss. It is convex in a factor on the logits."""

    def expected_curvature(self, logits: Tensor, targets: Tensor) -> Tensor:
        """A row that is badly wrong has little curvature now, and gains it as it is fixed.

        Half the size of its residual foresees that, and for a calibrated model has the same mean.
        """
        present = self.hessian(logits)[0]
        return self.with_gradient(logits, targets)[1].abs_().div_(2).lerp_(present, 0.25)

    @abstractmethod
    def along_scale(self, logits: Tensor, targets: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        """Each row's first and second derivative of loss(scale * logits) in the scale."""

    @abstractmethod
    def limiting_slopes(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's first derivative at a scale of zero, and at infinity."""

    @abstractmethod
    def counts(self, targets: Tensor, outputs: int) -> Tensor:
        """(sides, outputs): the rows of each class; for a sigmoid, the negative rows and the positive ones."""


class Softmax(LogLoss):
    def with_gradient(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        own = _own(logits.sub_(logits.amax(0)), targets)
        sums = logits.clamp_(min=_LEAST_EXPONENT).exp_().sum(0)
        logits.mul_(sums.reciprocal())
        if targets.ndim == 1:
            logits.scatter_add_(0, targets[None], logits.new_full((1, 1), -1.0).expand(1, len(targets)))
        else:
            logits.sub_(targets.T)
        return sums.log_().sub_(own), logits

    def hessian(self, logits: Tensor) -> tuple[Tensor, Tensor | None]:
        probabilities = (logits - logits.amax(0)).clamp_(min=_LEAST_EXPONENT).exp_()
        probabilities /= probabilities.sum(0)
        return probabilities * (1 - probabilities), probabilities

    def errors(self, logits: Tensor, targets: Tensor) -> Tensor:
        if targets.ndim > 1:
            return 1 - targets.gather(1, logits.argmax(0)[:, None])[:, 0].to(logits.dtype)
        return (logits.argmax(0) != targets).to(logits.dtype)

    def nat(self, mean_loss: float, outputs: int) -> float:
        return 1.0

    def along_scale(self, logits: Tensor, targets: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        gaps = logits - logits.amax(0)
        terms = (gaps * scale).clamp_(min=_LEAST_EXPONENT).exp_()
        sums = terms.sum(0)
        mean = terms.mul_(gaps).sum(0) / sums
        return mean - _own(gaps, targets), terms.mul_(gaps).sum(0) / sums - mean.square()

    def limiting_slopes(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        own = _own(logits, targets)
        return logits.mean(0) - own, logits.amax(0) - own

    def counts(self, targets: Tensor, outputs: int) -> Tensor:
        return (torch.bincount(targets, minlength=outputs) if targets.ndim == 1 else (targets > 0).sum(0))[None]


def _own(logits: Tensor, targets: Tensor) -> Tensor:
    """Each row's logit of its class, or with soft labels the mean of that."""
    return logits.gather(0, targets[None])[0] if targets.ndim == 1 else (logits * targets.T).sum(0)


class Sigmoid(LogLoss):
    """Binary and multilabel: the mean over the outputs of each one's log loss."""

    def with_gradient(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        losses = torch.nn.functional.binary_cross_entropy_with_logits(logits, targets.T, reduction="none").mean(0)
        return losses, logits.clamp_(min=_LEAST_EXPONENT).sigmoid_().sub_(targets.T).div_(len(logits))

    def hessian(self, logits: Tensor) -> tuple[Tensor, Tensor | None]:
        lesser = logits.abs().neg_().clamp_(min=_LEAST_EXPONENT).sigmoid_()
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


class SquaredError(Loss):
    """The mean over the outputs of (output - target)²."""

    def with_gradient(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return logits.sub_(targets.T).square().mean(0), logits.mul_(2 / len(logits))

    def hessian(self, logits: Tensor) -> tuple[Tensor, Tensor | None]:
        return torch.full_like(logits, 2 / len(logits)), None

    def errors(self, logits: Tensor, targets: Tensor) -> Tensor:
        return self.of_rows(logits, targets)

    def nat(self, mean_loss: float, outputs: int) -> float:
        return 2 * mean_loss  # Gaussian errors; the outputs count as one, since theirs may be correlated


def loss_for(task: Task) -> Loss:
    if task is Task.REGRESSION:
        return SquaredError()
    return Softmax() if task is Task.MULTICLASS else Sigmoid()
