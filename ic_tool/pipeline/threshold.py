"""The probability at which a calibrated model decides as the original did."""

import numpy as np
from scipy.special import expit

from ic_tool.core.messages import Messages
from ic_tool.core.predictions import Predictions
from ic_tool.metrics.bins import weighted_quantiles
from ic_tool.metrics.outcomes import weigh
from ic_tool.metrics.positive_class import called_positive, log_odds
from ic_tool.tasks.table import task_of

_ROUNDING = 1e-5  # of a logit


def moved_threshold(before: Predictions, after: Predictions, messages: Messages) -> float | None:
    """From predictions on rows that are not reported on."""
    if before.threshold is None:
        return None
    rows = [task_of(each).by_class(each) for each in (before, after)]
    old, new = (each.outputs.diff(dim=1)[:, 0].numpy() for each in rows)
    called, cut = called_positive(old, before.threshold), log_odds(before.threshold)
    slope, offset = np.polyfit(old, new, 1) if np.ptp(old) > 0 else (1.0, float(np.mean(new - old)))
    if slope > 0 and np.abs(slope * old + offset - new).max() <= 1e-7 * (1 + np.abs(new).max()):
        if np.array_equal(old, new):
            return before.threshold
        if (np.abs(old - cut) < _ROUNDING).any():  # rows lie on the threshold, and rounding must not move them
            cut = (cut + old[~called].max(initial=cut - 100 * _ROUNDING)) / 2
        return _as_probability(slope * cut + offset)

    positive = rows[0].targets.numpy() if rows[0].targets.ndim == 1 else rows[0].targets[:, 1].numpy()
    weights = weigh(positive.astype(np.float64) if positive.any() else np.ones(len(old)), before.relative_weights)
    missed = np.array([weights @ ~called / weights.sum()])
    messages.note(
        "This calibration changes the ranking, so no threshold makes the same decisions as before. The new one has "
        "the same recall on the validation rows. For one model, the modes auto, vector and T keep the ranking."
    )
    return _as_probability(float(weighted_quantiles(new, missed, weights)[0]) - _ROUNDING)


def _as_probability(cut: float) -> float:
    return float(np.clip(expit(cut), 1e-300, 1 - 1e-16))
