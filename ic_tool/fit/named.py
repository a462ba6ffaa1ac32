"""The mode that the user has named, which is compared with no other."""

import math
from dataclasses import replace
from functools import partial

from ic_tool.core.errors import InputError
from ic_tool.core.head import Head
from ic_tool.core.messages import note
from ic_tool.core.progress import Progress
from ic_tool.fit.candidates import why_no_refit
from ic_tool.fit.fit_data import TRAINING, FitData
from ic_tool.fit.methods import TEMPERATURE, Method
from ic_tool.fit.options import FitOptions
from ic_tool.fit.refit import Origin, Refit, Refitted
from ic_tool.fit.result import Candidate, Fit, Stage
from ic_tool.fit.scoring import Score, Scorer
from ic_tool.fit.sgd import run_sgd
from ic_tool.fit.solvers.parameterisations import Layer
from ic_tool.fit.temperature import Obstacle, fit_scale


def temperature_alone(head: Head, rows: FitData, scorer: Scorer) -> Fit:
    scale = fit_scale(rows.loss, rows.table.through(head).held(2 * rows.memory))
    if scale.obstacle is Obstacle.CHANCE:
        raise InputError(scale.obstacle.value, "classes")
    if scale.obstacle is Obstacle.SEPARABLE:
        return replace(Fit.unchanged("No finite temperature is best."), messages=(scale.obstacle.message,))
    if scorer.brier:
        scale = scorer.scale_to_keep(replace(scorer.score([rows.scored_under(head)], temperature=False), scale=scale))
    reason = f"This temperature minimises the {'Brier score' if scorer.brier else 'loss'} on the {rows.name}."
    if scale.factor == 1:
        return Fit.unchanged(reason)
    return Fit((Stage(TEMPERATURE, head.scaled(scale.factor)),), TEMPERATURE, TEMPERATURE, reason, 1 / scale.factor)


def with_best_penalty(method: Method, head: Head, rows: FitData, held_out: FitData, scorer: Scorer) -> Fit:
    """The head stays unless that lowers the held-out loss, by more than fitting a temperature there flatters it."""
    before = scorer.score(logits := [held_out.scored_under(head)], temperature=False)
    unchanged = Candidate("unchanged", "nothing", before.loss, None, "chosen")
    none = Fit.unchanged(f"Nothing lowered the held-out loss of {before.loss:.4g}.")
    if obstacle := scorer.score(logits).scale.obstacle:
        none = replace(none, messages=(obstacle.message,))
    if why := why_no_refit(rows, head, 1.0, scorer, as_asked=True):
        return replace(
            none, candidates=(unchanged, Candidate(method.label, rows.name, None, None, f"not tried: {why}"))
        )
    refit = Refit(method, Origin.of(head, rows, held_out, rescale=scorer.temperature), rows, held_out, scorer, None)
    step = refit.scored(charge=partial(_charge, refit, scorer, before.loss))
    loss, old = (
        step.score.loss,
        before.loss if step.score.rows == before.rows else scorer.mean_loss(before.logits()[: step.score.rows]),
    )
    is_scaled = step.score.scale.factor != 1
    own = Candidate(method.label + " + T" * is_scaled, rows.name, loss, step.penalty, "no gain")
    if rows.table.agree(loss + is_scaled * scorer.nat(loss, step.score.rows) >= old):
        return replace(none, candidates=(unchanged, own))
    reason = f"Fitted on the {rows.name}, its held-out loss is {loss:.4g}, against {old:.4g} unchanged."
    fit = _fit_of(refit.finish(step), reason)
    return replace(
        fit, candidates=(replace(unchanged, verdict="higher loss"), replace(own, name=fit.chosen, verdict="chosen"))
    )


def _charge(refit: Refit, scorer: Scorer, before: float, penalty: float, score: Score) -> float:
    """With few mistakes among the validation rows, a weak penalty can win by luck, and nothing here scales it back.

    On training rows it must gain a nat, or 0.2 % of the loss. On the validation rows themselves, it must gain two nats
    for each unit by which the penalty, read as a prior, lets a logit move. That caution is for a head that is about
    right, so it fades with the share of the loss that the refit clearly removes.
    """
    nat, rows = scorer.nat(score.loss, score.rows), refit.rows
    if not rows.is_validation:
        return max(nat, 0.002 * rows.loss.size(score.loss)) / math.sqrt(1 + 3 * penalty)
    if rows.loss.is_regression:
        return 0.0
    left = (unsure := score.loss + 4 * nat) / max(before, unsure)
    return 2 * left**2 * math.sqrt(refit.freedom * scorer.nat(score.loss, rows.table.rows) / penalty) * nat


def with_penalty(
    method: Method, head: Head, rows: FitData, held_out: FitData | None, scorer: Scorer, penalty: float | None
) -> Fit:
    origin = Origin.of(head, rows, held_out, rescale=penalty is None and scorer.temperature)
    refit = Refit(method, origin, rows, held_out, scorer, penalty)
    step = refit.scored() if scorer.temperature and rows.is_validation and rows.table.distinct_rows > 1 else None
    return _fit_of(refit.finish(step), f"Fitted on the {rows.name} as asked, with nothing to select.")


def by_sgd(
    mode: str,
    head: Head,
    rows: FitData,
    held_out: FitData | None,
    scorer: Scorer,
    options: FitOptions,
    progress: Progress,
) -> Fit:
    refitted, epochs = run_sgd(mode, head, rows, options, progress)
    if scorer.temperature and rows.is_validation:
        said = note("No temperature was fitted, since SGD had used the validation rows. Training rows allow one.")
        refitted = replace(refitted, messages=(*refitted.messages, said))
    elif scorer.temperature and held_out is not None:
        score = scorer.score([(Layer.of(refitted.head), held_out.scored)])
        refitted = replace(refitted, scale=scorer.scale_to_keep(score))
    return replace(_fit_of(refitted, f"{options.epochs} epochs of SGD on the {rows.name}, as asked."), epochs=epochs)


def _fit_of(refit: Refitted, reason: str) -> Fit:
    stages, (factor, obstacle) = [Stage(refit.method.label, refit.head)], (refit.scale.factor, refit.scale.obstacle)
    stages += [Stage(f"{refit.method.label} + T", refit.head.scaled(factor))] * (factor != 1)
    scale, offset = refit.affine or (None, None)
    return Fit(
        tuple(stages),
        refit.method.mode,
        stages[-1].name,
        reason,
        temperature=1 / factor,
        penalty=refit.penalty,
        used_training_rows=refit.fitted_on == TRAINING,
        feature_scale=scale,
        feature_offset=offset,
        candidates=(Candidate(stages[-1].name, refit.fitted_on, None, refit.penalty, "as asked"),),
        messages=(*refit.messages, *([obstacle.message] if obstacle else ())),
    )
