"""An ensemble's mixture, and one temperature for it, applied to each member before they are averaged."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ic_tool.core.choices import EnsembleLoss
from ic_tool.core.errors import InputError
from ic_tool.core.predictions import Predictions
from ic_tool.fit.temperature import Obstacle
from ic_tool.metrics.outcomes import weigh
from ic_tool.tasks.classification import Classification
from ic_tool.tasks.table import task_of

_OCTAVES = 12  # searched on each side of the logits' own size
_BLOCK_LOGITS = 2**18
_NO_FINITE_BEST = (
    "The ensemble's validation loss keeps falling as the temperature does, so no finite temperature is best, and "
    "none was applied. Give more validation rows, enough to include some that every member gets wrong."
)


def mixture_temperature(members: Sequence[Predictions], loss: EnsembleLoss) -> tuple[float, tuple[str, ...]]:
    """The temperature that minimises the mixture's loss, and why there is none, if so.

    That loss need not be convex in the temperature, so a grid finds the basin and Brent's method its floor.
    """
    size = max(float(member.outputs.abs().mean()) for member in members)
    centre = -round(math.log2(size)) if size > 0 else 0
    octaves = range(centre - _OCTAVES, centre + _OCTAVES + 1)
    losses = [_mean_loss(members, loss, 2.0**octave) for octave in octaves]
    if losses[0] <= min(losses) + 1e-12:
        raise InputError(Obstacle.CHANCE.value, "classes")
    if losses[-1] <= min(losses) + 1e-12:
        return 1.0, (_NO_FINITE_BEST,)
    return 1 / factor_near(members, loss, 2.0 ** octaves[losses.index(min(losses))]), ()


def factor_near(members: Sequence[Predictions], loss: EnsembleLoss, factor: float) -> float:
    """The factor on the logits at the minimum that lies downhill from that one."""
    from scipy.optimize import minimize_scalar

    def at(octave: float) -> float:
        return _mean_loss(members, loss, factor * 2.0**octave)

    for _ in range(_OCTAVES):
        octave = minimize_scalar(at, bounds=(-1, 1), options={"xatol": 1e-7}).x
        factor = float(factor * 2.0**octave)
        if abs(octave) < 0.99:
            break
    return factor


def growing_mixtures(members: Sequence[Predictions]) -> Iterator[Predictions]:
    """Of the first member, the first two, and so on to all of them."""
    yield (mixture := members[0])
    for count, member in enumerate(members[1:], 2):
        yield (mixture := replace(member, outputs=task_of(member).mix(mixture.outputs, member.outputs, count)))


def _mean_loss(members: Sequence[Predictions], loss: EnsembleLoss, factor: float) -> float:
    task, (rows, outputs), total = task_of(members[0]), members[0].outputs.shape, 0.0
    assert isinstance(task, Classification)
    weights = members[0].relative_weights
    for start in range(0, rows, step := max(1, _BLOCK_LOGITS // outputs)):
        parts = [member.take(slice(start, start + step)) for member in members]
        *_, mixture = growing_mixtures([replace(part, outputs=part.outputs.double() * factor) for part in parts])
        losses = task.reduce(mixture.outputs, mixture.targets)[loss is EnsembleLoss.BRIER].numpy()
        total += float(weigh(losses, None if weights is None else weights[start : start + step]).sum())
    return total / rows
