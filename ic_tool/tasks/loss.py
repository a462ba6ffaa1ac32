"""The loss of one row as a function of its logits, with its derivatives in closed form.

Logits are (outputs, rows): with few classes, reducing over the first axis is several times faster.
Targets are (rows, outputs); for the softmax, either such probabilities or (rows,) class indices.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import Tensor

# Smaller exponentials change no sum, and their products would be denormal, which is slow.
LEAST_EXPONENT = -40.0


class Loss(ABC):
    is_regression = False  # it has no classes and takes no temperature, and its curvature changes little
    ignores_shift = False  # adding one number to all of a row's logits changes nothing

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

    def size(self, mean_loss: float) -> float:
        """What a relative gain in this loss is relative to."""
        return mean_loss

    def ignoring(self, labels: Sequence[int]) -> "Loss":
        """Where an output stands for an ignored label, so that having no rows is no reason to protect it."""
        return self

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
