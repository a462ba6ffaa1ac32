"""Telling calibration from retraining. A refit that teaches a model much has usually been given the wrong data."""

import torch
from torch import Tensor

from ic_tool.core.choices import Task
from ic_tool.core.predictions import Predictions
from ic_tool.metrics.adjusted_loss import adjusted_losses
from ic_tool.metrics.reordering import thinned

_FEWEST_ROWS = 50
# Dropout biases a network at inference, so more is to be gained from one that has it: (without, with).
_MOST_LEARNT = (0.08, 0.1)  # of the loss of knowing nothing but the labels' shares or means
_MOST_STRETCH = (1.3, 1.5)
_MOST_SHIFT = (0.3, 0.5)  # standard deviations of the target
_CAUSES = (
    "Its usual causes are columns in another order, a missing input, other preprocessing or units than in training, "
    "labels that differ from the model's, and rows that leak between splits."
)


def describe_large_gain(before: Predictions, after: Predictions, *, has_dropout: bool) -> str | None:
    if len(before) < _FEWEST_ROWS:
        return None
    before, after = thinned(before), thinned(after)
    fact = _learnt(before, after, _MOST_LEARNT[has_dropout])
    if before.task is Task.REGRESSION:
        fact = _moved(before, after, _MOST_STRETCH[has_dropout], _MOST_SHIFT[has_dropout]) or fact
    return fact and f"The refit {fact}. Such a gain is retraining, not calibration. {_CAUSES}"


def _learnt(before: Predictions, after: Predictions, most: float) -> str | None:
    old, new = adjusted_losses(before), adjusted_losses(after)
    gains, blind = old - new, _blind_loss(before)
    if not gains.mean() > max(most * blind, 3 * float(gains.std()) / len(gains) ** 0.5):
        return None
    return f"lowers the loss by {float(gains.mean() / old.mean()):.0%} more than rescaling the outputs can"


def _moved(before: Predictions, after: Predictions, most_stretch: float, most_shift: float) -> str | None:
    old, new, spread = before.outputs, after.outputs, before.targets.std(0)
    stretch = new.std(0) / old.std(0)
    # An overfitted model is rightly shrunk, but its outputs spread no wider than the targets.
    too_far = (stretch > most_stretch) | (old.std(0) > 1.1 * spread)
    if (too_far := too_far & (spread > 0) & (old.std(0) > 0)).any():
        return f"multiplies the predictions' spread by {float(stretch[too_far][0]):.2g}"
    if (shift := ((new - old).mean(0).abs() / spread).nan_to_num(0, 0, 0).max()) > most_shift:
        return f"moves the predictions by {float(shift):.2g} standard deviations of the target"
    return None


def _blind_loss(predictions: Predictions) -> float:
    targets: Tensor = predictions.targets
    if predictions.task is Task.REGRESSION:
        return float(targets.var(0).mean())
    shares = targets.mean(0) if targets.is_floating_point() else targets.bincount() / len(targets)
    if predictions.task is Task.MULTICLASS:
        return max(float(torch.special.entr(shares).sum()), 0.1)
    return max(float((torch.special.entr(shares) + torch.special.entr(1 - shares)).mean()), 0.1)
