"""The figures of a model with two classes, as those who act on the positive one see them.

A margin is the log-odds of the positive class. Each figure comes with each row's influence, whose mean it is.
"""

import math

import numpy as np
from scipy.special import expit

from ic_tool.core.predictions import Predictions
from ic_tool.metrics.outcomes import Flags, Floats, weigh

_ROUNDING = 1e-9  # a probability that equals the threshold need not give quite the same log-odds


def positive_class_influence(
    margin: Floats, positive: Floats, rows: Predictions
) -> tuple[dict[str, Floats], dict[str, int]]:
    """And for the figures that are shares, the number of rows that each is a share of."""
    influence = {"mean_probability": expit(margin), "base_rate": positive, **_ranking(margin, positive, rows)}
    cases = {} if rows.strata is not None else {"base_rate": len(rows)}
    if rows.threshold is not None:
        called = called_positive(margin, rows.threshold).astype(np.float64)
        shares = {
            "precision": (positive, called),
            "recall": (called, positive),
            "specificity": (1 - called, 1 - positive),
        }
        for name, (hits, among) in shares.items():
            size = rows.mean(among) or math.nan
            share = rows.mean(hits * among) / size
            influence[name], cases[name] = share + among * (hits - share) / size, int(np.count_nonzero(among))
    return influence, cases


def called_positive(margin: Floats, threshold: float) -> Flags:
    return margin >= log_odds(threshold) - _ROUNDING


def log_odds(probability: float) -> float:
    return math.log(probability) - math.log1p(-probability)


def _ranking(margin: Floats, positive: Floats, rows: Predictions) -> dict[str, Floats]:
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
