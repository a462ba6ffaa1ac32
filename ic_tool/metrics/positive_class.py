"""The figures of a model that says yes or no, as those who act on a yes see them.

A margin is the log-odds of the positive class. Each figure comes with each row's influence, whose mean it is.
"""

import math

import numpy as np

from ic_tool.core.predictions import Predictions, Units
from ic_tool.metrics.logistic import best_line, derivatives
from ic_tool.metrics.outcomes import Flags, Floats, Outcomes, weigh

USUAL_THRESHOLD = 0.5
_LARGEST_MARGIN = 1e4  # an infinite one is a probability of 0 or 1
_ROUNDING = 1e-9  # a probability that equals the threshold need not give quite the same log-odds


def rate_influence(claims: Outcomes, rows: Units) -> dict[str, Floats]:
    """`claims` are each label's probability and its truth. Labels are pooled."""
    predicted, observed = (claims.by_row(each, rows) for each in (claims.confidence, claims.correct))
    expected = rows.mean(predicted) or math.nan
    ratio = rows.mean(observed) / expected
    return {
        "mean_probability": predicted,
        "base_rate": observed,
        "observed_expected": ratio + (observed - ratio * predicted) / expected,
    }


def decision_influence(margin: Floats, positive: Floats, rows: Predictions) -> tuple[dict[str, Floats], dict[str, int]]:
    """And the number of rows that each figure is a share of."""
    influence, cases = {}, {}
    called = called_positive(margin, rows.threshold or USUAL_THRESHOLD).astype(np.float64)
    shares = {"recall": (called, positive), "precision": (positive, called), "specificity": (1 - called, 1 - positive)}
    for name, (hits, among) in shares.items():
        influence[name], cases[name] = ratio_influence(hits * among, among, rows), int(np.count_nonzero(among))
    return influence, cases


def ratio_influence(hits: Floats, among: Floats, rows: Units) -> Floats:
    """Of one sum over another."""
    size = rows.mean(among) or math.nan
    share = rows.mean(hits) / size
    return share + (hits - share * among) / size


def slope_influence(claims: Outcomes, margins: Floats, rows: Units) -> Floats:
    """That of a logistic regression of the label on the log-odds (Cox, 1958). NaN if they part the labels."""
    known = np.ones(margins.shape) if claims.known is None else 1.0 * claims.known
    weights, labels = weigh(known, rows.relative_weights), claims.correct.astype(np.float64)
    margins = margins.clip(-_LARGEST_MARGIN, _LARGEST_MARGIN)
    yes, no = (margins[weights * each > 0] for each in (labels, 1 - labels))
    if not len(yes) or not len(no) or yes.min() >= no.max() or yes.max() <= no.min():
        return np.full(len(rows), np.nan)
    pooled: list[Floats] = [each.reshape(1, -1) for each in (margins, labels, weights)]
    line = np.stack(best_line(*pooled), axis=1)
    pulls, curvature = derivatives(line, *pooled)
    moves = (np.linalg.inv(curvature[0])[0] @ pulls[:, 0]).reshape(margins.shape)
    return np.asarray(line[0, 0] - len(rows) * (moves * known).sum(axis=0))


def called_positive(margin: Floats, threshold: float) -> Flags:
    return margin >= log_odds(threshold) - _ROUNDING


def log_odds(probability: float) -> float:
    return math.log(probability) - math.log1p(-probability)


def ranking_influence(margin: Floats, positive: Floats, rows: Units) -> dict[str, Floats]:
    """AUC, with ties counted as half, and average precision as a sum over steps: both as in scikit-learn."""
    rank = np.unique(margin, return_inverse=True)[1]
    yes, no = (np.bincount(rank, weigh(each, rows.relative_weights)) / len(rows) for each in (positive, 1 - positive))
    if not yes.any() or not no.any():
        return dict.fromkeys(("auc", "average_precision"), np.full(len(rows), np.nan))
    rate, yes_from, all_from = yes.sum(), yes[::-1].cumsum()[::-1], (yes + no)[::-1].cumsum()[::-1]

    beats, beaten_by = (no.cumsum() - no / 2) / no.sum(), (yes_from - yes / 2) / rate
    auc = yes @ beats / rate
    on_auc = positive * (beats[rank] - auc) / rate + (1 - positive) * (beaten_by[rank] - auc) / no.sum()

    precision = yes_from / all_from
    average, steps = yes @ precision / rate, yes / rate / all_from
    on_lower_steps = positive * steps.cumsum()[rank] - (steps * precision).cumsum()[rank]
    on_average = positive * (precision[rank] - average) / rate + on_lower_steps
    return {"auc": auc + on_auc, "average_precision": average + on_average}
