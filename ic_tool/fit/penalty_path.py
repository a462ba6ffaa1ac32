"""Choosing the penalty: from strong to weak, each fit starting at the last, until the held-out loss turns."""

from collections.abc import Callable
from dataclasses import dataclass

from ic_tool.fit.scoring import Score, Scorer
from ic_tool.fit.solvers.solver import Solution

_STRONGEST, _WEAKEST = 3, -9  # exponents of ten
_NEGLIGIBLE = 3e-3  # of the loss


@dataclass(frozen=True, eq=False)
class Step:
    penalty: float
    solutions: tuple[Solution, ...]  # one for each fold
    score: Score
    charge: float  # added to the held-out loss for the freedom that a weak penalty gives
    loss: float  # held-out, with that charge; the same on every rank
    pull: float  # the penalty term; it grows as the fit leaves its start, and fades once the rows decide alone


def best_step(
    fit: Callable[[float, Step | None], Step], scorer: Scorer, first: int, to_beat: float | None = None
) -> Step:
    """`fit(penalty, nearby)` fits and scores. Steps are decades from 10 ** first; then the best is refined.

    With `to_beat`, no penalty is tried that could not bring the loss below that.
    """
    best = last = strongest = fit(10.0**first, None)
    losses, at = {first: best.loss}, first
    noise = scorer.nat(best.loss, best.score.rows)
    for exponent in range(first - 1, _WEAKEST - 1, -1):
        step = fit(10.0**exponent, last)
        losses[exponent] = step.loss
        if step.loss < best.loss:
            best, at = step, exponent
        turned = step.loss > best.loss + 2 * noise or at - exponent >= 3
        flat = (
            exponent <= -3
            and step.pull <= last.pull
            and max(step.pull, last.loss - step.loss) <= _NEGLIGIBLE * scorer.loss.size(step.loss)
        )
        if turned or flat:
            break
        last = step
    # Between its neighbours, a smooth loss dips below the best by at most an eighth of their rise.
    rise = max(losses.get(each, best.loss) for each in (at - 1, at + 1)) - best.loss
    if to_beat and best.loss - rise / 8 > to_beat:
        return best
    for exponent in range(first + 1, _STRONGEST + 1):
        # A stronger penalty may win if the losses fall toward it, or by shedding its charge.
        falling = strongest is best and losses[exponent - 2] - best.loss > noise / 4
        if not falling and strongest.loss - strongest.charge > best.loss - noise / 4:
            break
        strongest = fit(10.0**exponent, strongest)
        losses[exponent] = strongest.loss
        if strongest.loss < best.loss:
            best, at = strongest, exponent
    least_gain = max(noise / 4, scorer.loss.size(best.loss) * _NEGLIGIBLE / (2 if to_beat else 10))
    if (
        at - 1 in losses
        and at + 1 in losses
        and (shift := _vertex(losses[at - 1], losses[at], losses[at + 1], least_gain))
    ):
        step = fit(float(f"{10.0 ** (at + shift):.2g}"), best)
        best = step if step.loss < best.loss else best
    return best


def _vertex(before: float, middle: float, after: float, least_gain: float) -> float:
    """Where a parabola through three evenly spaced losses is lowest, to a quarter step; 0 if it gains nothing."""
    bend = before - 2 * middle + after
    if bend <= 0 or (before - after) ** 2 / (8 * bend) < least_gain:
        return 0.0
    return round(2 * (before - after) / bend) / 4
