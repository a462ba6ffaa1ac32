"""`auto`: one rule.

1. Each method gives one correction to the logits, judged on rows that it was not fitted on, at its best penalty.
2. A scale for the original logits, and a weight of 0 or more for each correction, minimise the held-out loss in nats,
   plus a price for each unit of weight. The result is affine, so it is one head.
3. The original is kept unless that gains more than luck would.
4. Where the result lowers mIoU or raises ECE, it is scaled back until it does not.

The statistical constants are PRICE and LEAST_GAIN here, CAUTION against sharpening, and the slack in mIoU.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ic_tool.core.head import Head
from ic_tool.fit.blocks import Block
from ic_tool.fit.candidates import Corrections
from ic_tool.fit.constraints import scaled_back
from ic_tool.fit.fit_data import TRAINING, VALIDATION
from ic_tool.fit.methods import TEMPERATURE, narrowest_mode
from ic_tool.fit.result import Candidate, Fit, Stage
from ic_tool.fit.scoring import Scorer
from ic_tool.fit.temperature import CAUTION
from ic_tool.metrics.outcomes import Floats

PRICE = 3.0  # nats for a unit of weight: of several corrections, one is always lucky
LEAST_GAIN = 2.5  # nats: a model that is right gives up so many by luck about one time in twenty
_SCALES = (1e-4, 1e4)
_LEAST_WEIGHT = 0.01  # that is worth the time of a last fit


@dataclass(frozen=True, eq=False)
class Mix:
    scale: float  # of the original logits
    weights: Tensor  # (corrections,)
    loss: float  # held-out
    gain: float  # in nats, less the price


def select(head: Head, found: Corrections, scorer: Scorer, *, keeps_overlap: bool) -> Fit:
    original, changes = found.held_out()
    nat = scorer.nat(found.lowest_loss, len(original))
    may_scale = scorer.temperature and found.tempered.scale.obstacle is None

    mix = best_mix(original, changes, scorer, nat, found.tempered.scale.factor if may_scale else None)
    if not mix.weights.any():  # the temperature has seen every row
        gain = (found.unchanged.loss - found.tempered.loss) / scorer.nat(found.lowest_loss, found.tempered.rows)
        mix = Mix(
            found.tempered.scale.factor, mix.weights, found.tempered.loss, gain - _caution(found.tempered.scale.factor)
        )
    if found.agree(mix.gain < LEAST_GAIN):
        return _unchanged(found, f"Nothing lowered the held-out loss of {found.unchanged.loss:.4g} by more than noise.")

    change = torch.tensordot(mix.weights.to(changes.dtype), changes, 1)
    kept = found.agree(
        scaled_back(original, change, mix.scale, scorer, may_scale=may_scale, keeps_overlap=keeps_overlap)
    )
    if kept.scale == 1 and not (kept.share and mix.weights.any()):
        return _unchanged(found, f"Whatever lowered the held-out loss {kept.why}.")
    weights = found.agree((mix.weights * kept.share).tolist())
    figures = f"{kept.loss:.4g}, against {scorer.mean_loss(original):.4g} unchanged"
    reason = f"Its held-out loss is {figures}." + f" It was scaled back, since in full it {kept.why}." * bool(kept.why)
    return _mixed(head, found, kept.scale, weights, kept.loss, reason)


def best_mix(original: Block, changes: Tensor, scorer: Scorer, nat: float, scale: float | None) -> Mix:
    """`changes` is (corrections, outputs, rows). `scale` is where the search starts; without one it stays at 1."""
    from scipy.optimize import minimize  # slow to import, and many runs do without

    logits, before = original.inputs.T, scorer.mean_loss(original)
    total = len(original) if original.weights is None else float(original.weights.sum())

    def cost(values: Floats) -> tuple[float, Floats]:
        factor, weights = math.exp(values[0]), torch.from_numpy(values[1:]).to(logits.dtype)
        mixed = torch.tensordot(weights, changes, 1).add_(logits, alpha=factor)
        losses, residuals = map(original.weigh, scorer.loss.with_gradient(mixed, original.targets))
        on_scale = factor * float(residuals.flatten() @ logits.flatten())
        slopes = np.append(on_scale, (changes.flatten(1) @ residuals.flatten()).numpy()) / total / nat
        slopes += np.append(CAUTION * max(values[0], 0), [PRICE] * len(changes))
        nats = (float(losses.sum(dtype=torch.float64)) / total - before) / nat
        return nats + PRICE * float(values[1:].sum()) + _caution(factor), slopes

    if not len(changes) or not nat > 0:
        return Mix(1.0, torch.zeros(len(changes)), before, 0.0)
    bounds = [np.log(_SCALES) if scale else (0, 0), *[(0, None)] * len(changes)]
    start = np.append(math.log(scale or 1), np.zeros(len(changes)))
    best = minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-7, "gtol": 1e-2})
    factor, weights = math.exp(best.x[0]), torch.from_numpy(best.x[1:] * (best.x[1:] >= _LEAST_WEIGHT))
    return Mix(factor, weights, before + nat * (best.fun - PRICE * float(weights.sum()) - _caution(factor)), -best.fun)


def _caution(scale: float) -> float:
    return CAUTION / 2 * max(math.log(scale), 0) ** 2


def _unchanged(found: Corrections, reason: str) -> Fit:
    listed = found.listed([0.0] * len(found.tried), "unchanged")
    return replace(Fit.unchanged(reason), candidates=listed, messages=found.messages(is_scaled=False))


def _mixed(head: Head, found: Corrections, scale: float, weights: Sequence[float], loss: float, reason: str) -> Fit:
    """Only the corrections with a weight are fitted on all their rows, to convergence."""
    used = [
        (weight, each.refit.as_scored(each.step)) for weight, each in zip(weights, found.tried, strict=True) if weight
    ]
    new, fitted_on = (
        head.scaled(scale - sum(weights) * found.tempered.scale.factor),
        {each.fitted_on for _, each in used},
    )
    for weight, each in used:
        new = new.plus(each.head, weight)
    name = " + ".join([*dict.fromkeys(each.method.label for _, each in used), *[TEMPERATURE] * (scale != 1)])
    penalty, listed = max(used, key=lambda each: each[0])[1].penalty if used else None, found.listed(weights, name)
    if used:
        rows = f"training and {VALIDATION}" if len(fitted_on) > 1 else next(iter(fitted_on))
        listed = (*listed, Candidate(name, rows, loss, penalty, "chosen"))
    return Fit(
        (Stage(name, new),),
        narrowest_mode([each.method for _, each in used]),
        name,
        reason,
        temperature=1 / scale,
        penalty=penalty,
        used_training_rows=TRAINING in fitted_on,
        candidates=listed,
        messages=(*found.messages(is_scaled=scale != 1), *(message for _, each in used for message in each.messages)),
    )
