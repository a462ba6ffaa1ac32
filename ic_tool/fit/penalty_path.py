"""Choosing the penalty: from strong to weak, each fit starting at the last, until the held-out loss turns."""

from collections.abc import Callable
from dataclasses import dataclass

from ic_tool.fit.judging import Judge, Score
from ic_tool.fit.solver import Solution

# Exponents of ten.
_FIRST, _STRONGEST, _WEAKEST = 1, 3, -9


@dataclass(frozen=True, eq=False)
class Step:
    penalty: float
    solutions: tuple[Solution, ...]  # one for each fold
    score: Score
    loss: float  # held-out, and the same on every rank
    pull: float  # the penalty term; it grows as the fit leaves its start, and fades once the rows decide alone


def best_step(fit: Callable[[float, Step | None], Step], judge: Judge) -> Step:
    """`fit(penalty, nearby)` fits and scores. Steps are decades; the best is then refined between its neighbours."""
    best = last = fit(10.0**_FIRST, None)
    losses, at = {_FIRST: best.loss}, _FIRST
    noise = judge.noise(best.loss, len(best.score.losses))
    for exponent in range(_FIRST - 1, _WEAKEST - 1, -1):
        step = fit(10.0**exponent, last)
        losses[exponent] = step.loss
        if step.loss < best.loss:
            best, at = step, exponent
        turned = step.loss > best.loss + noise or at - exponent >= 3
        if turned or step.pull <= min(last.pull, 2e-4 * step.loss):
            break
        last = step
    while at == max(losses) and at < _STRONGEST:
        step = fit(10.0 ** (at + 1), best)
        losses[at + 1] = step.loss
        if step.loss < best.loss:
            best, at = step, at + 1
    if at - 1 in losses and at + 1 in losses and (shift := _vertex(losses[at - 1], losses[at], losses[at + 1])):
        step = fit(float(f"{10.0 ** (at + shift):.2g}"), best)
        best = step if step.loss < best.loss else best
    return best


def _vertex(before: float, middle: float, after: float) -> float:
    """Where a parabola through three evenly spaced losses is lowest, to a quarter of their spacing."""
    bend = before - 2 * middle + after
    return round(2 * (before - after) / bend) / 4 if bend > 0 else 0.0
