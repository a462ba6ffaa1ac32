"""A few rows of a regression whose errors dwarf all others, as a placeholder such as 999 gives."""

import numpy as np

from ic_tool.core.choices import Task
from ic_tool.core.predictions import Predictions
from ic_tool.metrics.outcomes import Integers, errors_of

_FEWEST_ROWS = 20
_MOST_SHARE = 0.1
_GAP = 8  # times the largest error among the other rows


def outlying_rows(predictions: Predictions) -> Integers:
    """Worst first. A long tail has no such gap."""
    if predictions.task is not Task.REGRESSION or len(predictions) < _FEWEST_ROWS:
        return np.empty(0, dtype=np.int64)
    errors = errors_of(predictions)
    sizes = np.abs(errors - np.median(errors, axis=0)).max(axis=1)
    worst = np.argsort(-sizes)[: int(_MOST_SHARE * len(sizes)) + 1]
    gaps = np.flatnonzero(sizes[worst[:-1]] > _GAP * np.maximum(sizes[worst[1:]], 1e-6 * np.abs(errors).max()))
    found = worst[: gaps[-1] + 1] if len(gaps) else worst[:0]
    spread = np.ptp(np.delete(predictions.targets.numpy(), found, axis=0), axis=0).max()
    return found if len(found) and sizes[found[-1]] > spread else found[:0]
