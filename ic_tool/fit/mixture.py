"""One temperature for an ensemble, applied to each member before their probabilities are averaged."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from ic_tool.core.choices import EnsembleLoss, Task
from ic_tool.core.errors import InputError
from ic_tool.core.predictions import Predictions
from ic_tool.fit.temperature import Obstacle

_OCTAVES = 12  # searched on each side of the logits' own size
_BLOCK_LOGITS = 2**18
_NO_FINITE_BEST = (
    "The ensemble's validation loss keeps falling as the temperature does, so no finite temperature is best, and "
    "none was applied. Give more validation rows, enough to include some that every member gets wrong."
)


def mixture_temperature(members: Sequence[Predictions], loss: EnsembleLoss) -> tuple[float, tuple[str, ...]]:
    """The temperature that minimises the mixture's loss, and warnings.

    That loss need not be convex in the temperature, so a grid finds the basin and Brent's method its floor.
    """
    from scipy.optimize import minimize_scalar

    if members[0].task is Task.REGRESSION:
        raise InputError("--ensemble fits a temperature, and regression has none. Calibrate each member on its own.")
    size = max(float(member.outputs.abs().mean()) for member in members)
    centre = -round(math.log2(size)) if size > 0 else 0
    octaves = range(centre - _OCTAVES, centre + _OCTAVES + 1)
    losses = [_mean_loss(members, loss, 2.0**octave) for octave in octaves]
    if losses[0] <= min(losses) + 1e-12:
        raise InputError(Obstacle.CHANCE.value)
    if losses[-1] <= min(losses) + 1e-12:
        return 1.0, (_NO_FINITE_BEST,)
    best = octaves[losses.index(min(losses))]
    found = minimize_scalar(
        lambda octave: _mean_loss(members, loss, 2.0**octave), bounds=(best - 1, best + 1), options={"xatol": 1e-7}
    )
    return float(2.0**-found.x), ()


def _mean_loss(members: Sequence[Predictions], loss: EnsembleLoss, factor: float) -> float:
    rows, outputs = members[0].outputs.shape
    step, of_rows = max(1, _BLOCK_LOGITS // outputs), _brier_scores if loss is EnsembleLoss.BRIER else _log_losses
    blocks = (slice(start, start + step) for start in range(0, rows, step))
    return sum(float(of_rows(members, block, factor).sum()) for block in blocks) / rows


def _brier_scores(members: Sequence[Predictions], rows: slice, factor: float) -> Tensor:
    logits, targets = torch.stack([member.outputs[rows] for member in members]) * factor, members[0].targets[rows]
    if members[0].task is Task.MULTICLASS:
        truth = F.one_hot(targets, logits.shape[2]) if targets.ndim == 1 else targets
        return (logits.softmax(2).mean(0) - truth).square().sum(1)
    return (logits.sigmoid().mean(0) - targets).square().mean(1)


def _log_losses(members: Sequence[Predictions], rows: slice, factor: float) -> Tensor:
    logs = torch.stack([_log_probabilities(member, rows, factor) for member in members])
    mixed, targets = logs.logsumexp(0) - math.log(len(members)), members[0].targets[rows]
    if members[0].task is Task.MULTICLASS:
        return -mixed if targets.ndim == 1 else -(targets * mixed).sum(1)
    return -(targets * mixed[0] + (1 - targets) * mixed[1]).mean(1)


def _log_probabilities(member: Predictions, rows: slice, factor: float) -> Tensor:
    """Of the true class, (rows,), or of each if labels are soft; for sigmoids, of both sides, (2, rows, outputs)."""
    logits = member.outputs[rows] * factor
    if member.task is Task.MULTICLASS and member.targets.ndim > 1:
        return logits.log_softmax(1)
    if member.task is Task.MULTICLASS:
        return -F.cross_entropy(logits, member.targets[rows], reduction="none")
    return F.logsigmoid(torch.stack([logits, -logits]))
