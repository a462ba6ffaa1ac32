"""A scale and an offset for a detector's scores: selected by the loss of its detections, as far as AP allows."""

from dataclasses import replace

import numpy as np
from scipy.special import expit
from torch import Tensor

from ic_tool.core import ranks
from ic_tool.core.boxes import Scoring
from ic_tool.core.predictions import Predictions
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits
from ic_tool.fit.box_scores import ScoreProblem
from ic_tool.fit.result import Candidate, Fit, Stage
from ic_tool.metrics.findings import findings_of
from ic_tool.metrics.positive_class import log_odds
from ic_tool.pipeline.checks.leaks import check_overlap
from ic_tool.pipeline.checks.predictions import check_predictions
from ic_tool.pipeline.conclude import Calibrated, Choice, conclude
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.predictor import Predictor
from ic_tool.pipeline.variants import Member, Variant
from ic_tool.tasks.table import task_of

_NAME, _MODE, _ROWS = "scale and offset", "linear", "Validation images"
_LEAST_GAIN = 2.0  # nats
_MOST_AP_LOST = 0.005
_SHARES = (1.0, 0.5, 0.25)  # of the fitted change
_NOTABLE = 0.02  # of the loss


def calibrate_detector(
    context: Context, given: Predictor, splits: Splits, scoring: Scoring, floor: float, baseline: Predictor | None
) -> Calibrated:
    """The model's own code drops the scores up to the `floor`."""
    rows = splits.validation
    assert rows is not None
    check_overlap(context, splits)
    problem = ScoreProblem.of(scoring, given.features(rows, _ROWS))
    check_predictions(context, given, rows, before := given.predict(rows, _ROWS), fitting=True)

    fit, parameters = ranks.agree(_select(given, rows, problem, floor))
    head, threshold = fit.stages[-1].head if fit.stages else None, given.threshold
    if head and threshold:
        threshold = _equivalent(problem, parameters, threshold)
    if head and floor:
        fit = replace(fit, score_floor=(floor, _equivalent(problem, parameters, floor)))
    if floor:
        _note_floor(context, given.name, floor, problem, parameters)
    variants = [Variant.of(given, "original"), Variant(fit.chosen, "final", [Member(given, head)], threshold)]
    return conclude(context, splits, Choice(fit, variants, 0, [before], is_automatic=True), baseline)


def _select(given: Predictor, rows: Rows, problem: ScoreProblem, floor: float) -> tuple[Fit, Tensor]:
    best, count = problem.solve(floor), len(problem.hits)
    old, new = problem.nats(problem.unchanged), problem.held_out_nats(floor, best)

    def with_candidates(fit: Fit, verdict: str, share: float | None = None) -> Fit:
        original = Candidate("original", "nothing", old / count, None, "" if fit.stages else "chosen")
        return replace(
            fit, candidates=(original, Candidate(_NAME, "validation rows", new / count, None, verdict, share))
        )

    if not old - new >= _LEAST_GAIN:
        unchanged = Fit.unchanged("No scale and offset lower the loss on held-out images.")
        return with_candidates(unchanged, "no clear gain"), problem.unchanged
    for share in _SHARES:
        head = problem.scoring.head(share * best)
        if not (harm := _harm(given.predict(rows, _ROWS), given.predict(rows, _ROWS, head))):
            reason = f"It takes the loss of held-out validation images from {old / count:.4g} to {new / count:.4g}."
            reason += f" It is scaled back to {share:.0%}, since more would cost AP or boxes." * (share < 1)
            fit = Fit((Stage(_NAME, head),), _MODE, _NAME, reason, temperature=1 / float(head.weight[0]))
            return with_candidates(fit, "chosen", share), share * best
    unchanged = Fit.unchanged(f"A scale and an offset fit, but after the post-processing they {harm}.")
    return with_candidates(unchanged, "does harm"), problem.unchanged


def _harm(before: Predictions, after: Predictions) -> str | None:
    """AP moves by chance when a few boxes swap places, so one standard error of its change is allowed for.

    A class with one object can make that error so large as to excuse anything, so it has a bound.
    """
    old, new = findings_of(before), findings_of(after)
    if (lost := old.ap["ap"] - new.ap["ap"]) > _MOST_AP_LOST:
        changes = new.ap_influence["ap"] - old.ap_influence["ap"]
        if lost > _MOST_AP_LOST + np.fmin(changes.std(ddof=1) / len(changes) ** 0.5, _MOST_AP_LOST):
            return f"cost {100 * lost:.1f} points of AP"
    losses = [task_of(each).headline(each, 1)["nll"] for each in (before, after)]
    return None if losses[1] < losses[0] else "do not lower the loss"


def _equivalent(problem: ScoreProblem, parameters: Tensor, threshold: float) -> float:
    """The one that keeps as many of the detections. Under one sigmoid, it keeps the very same ones."""
    old, new = (np.sort(problem.margins(each).numpy()) for each in (problem.unchanged, parameters))
    cut = log_odds(threshold)
    beyond = cut - np.clip(cut, old[0], old[-1])
    return float(expit(np.interp(cut, old, new) + beyond * float(parameters[0].exp())).clip(1e-300, 1 - 1e-16))


def _note_floor(context: Context, name: str, floor: float, problem: ScoreProblem, parameters: Tensor) -> None:
    held, free = (problem.nats(each) / len(problem.hits) for each in (parameters, problem.solve(0.0)))
    if held > (1 + _NOTABLE) * free:
        context.messages.note(
            f"{name}: its code drops the scores up to {floor:g}, so the fit keeps its boxes above "
            f"that, and its lowest scores stay too high. Without that floor, their loss would be {free:.3g} in place "
            f"of {held:.3g}.",
            "score_floor",
        )
