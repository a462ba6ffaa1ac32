"""The one factor on the logits that minimises the loss. A temperature T is the factor 1 / T."""

import math
from dataclasses import dataclass
from enum import Enum

import torch

from ic_tool.core.messages import Doubt, Message, doubt, note
from ic_tool.fit.blocks import FeatureBlocks
from ic_tool.tasks.loss import LogLoss, Loss

CAUTION = 4.0  # the precision of a prior on log(1 / T) against sharpening, which a few lucky rows can take much too far
_WARM_UP_ROWS = 2048
_WARM_UP_LOGITS = 2**20
_LONGEST_STEP = 4.0


class Obstacle(Enum):
    """Why no positive, finite factor is best, as the user is told."""

    SEPARABLE = (
        "Every validation row is classified correctly, so no finite temperature is best, and none was applied. "
        "Give more validation rows, enough to include some mistakes."
    )
    CHANCE = (
        "On the validation rows the model is at or worse than chance, so no positive temperature is best. "
        "Check the preprocessing and the label order."
    )

    @property
    def message(self) -> Message:
        return doubt(Doubt.LABELS, self.value, "classes") if self is Obstacle.CHANCE else note(self.value)


@dataclass(frozen=True)
class Scale:
    factor: float = 1.0
    obstacle: Obstacle | None = None  # with one, the factor stays at 1


def fit_scale(loss: Loss, logits: FeatureBlocks, *, caution: float = 0.0, even_if_separable: bool = False) -> Scale:
    """Minimise mean loss + caution / 2 * max(log factor, 0)² / rows.

    Newton's method on the slope, which rises with the factor, inside a bracket that only narrows.
    With caution that has a minimum even where every row is right.
    """
    assert isinstance(loss, LogLoss)
    obstacle = obstacle_to_scale(loss, logits)
    if obstacle is Obstacle.CHANCE or (obstacle and not (even_if_separable and caution)):
        return Scale(obstacle=obstacle)

    factor, low, high = 1.0, 0.0, math.inf
    if logits.rows > 4 * _WARM_UP_ROWS and logits.rows * logits.width > _WARM_UP_LOGITS:
        factor = fit_scale(loss, logits.first(_WARM_UP_ROWS).held(2**26)).factor
    for _ in range(200):
        slope, bend = _derivatives(loss, logits, factor)
        if factor > 1:
            slope += caution * math.log(factor) / factor / logits.rows
            bend += caution / factor**2 / logits.rows
        low, high = (factor, high) if slope < 0 else (low, factor)
        newton = factor - slope / max(bend, 1e-300)
        step = min(max(newton, factor / _LONGEST_STEP), factor * _LONGEST_STEP)
        # Convergence is quadratic: the error after a step is about the square of that step.
        done = abs(step / factor - 1) < (1e-6 if logits.dtype == torch.float64 else 3e-4)
        factor, done = logits.agree((step if done or low < step < high else math.sqrt(low * high), done))
        if done:
            break
    return Scale(factor)


def obstacle_to_scale(loss: Loss, logits: FeatureBlocks) -> Obstacle | None:
    assert isinstance(loss, LogLoss)
    limits = torch.zeros(2, dtype=torch.float64)
    for block in logits:
        slopes = torch.stack(loss.limiting_slopes(block.inputs.T, block.targets))
        limits += block.weigh(slopes).sum(1, dtype=torch.float64)
    at_zero, at_infinity = logits.total(limits).tolist()
    return Obstacle.CHANCE if at_zero >= 0 else Obstacle.SEPARABLE if at_infinity <= 0 else None


def _derivatives(loss: LogLoss, logits: FeatureBlocks, factor: float) -> tuple[float, float]:
    sums = torch.zeros(2, dtype=torch.float64)
    for block in logits:
        sums += block.weigh(torch.stack(loss.along_scale(block.inputs.T, block.targets, factor))).sum(
            1, dtype=torch.float64
        )
    slope, bend = (logits.total(sums) / logits.rows).tolist()
    return slope, bend
