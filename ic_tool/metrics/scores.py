"""Point figures of one predictor."""

import numpy as np

from ic_tool.core.choices import Task
from ic_tool.core.predictions import Predictions
from ic_tool.metrics.bins import calibration_error, equal_width
from ic_tool.metrics.outcomes import errors_of, outcomes_of


def headline(predictions: Predictions, bins: int = 10) -> dict[str, float]:
    """The figures of the default table; cheap enough to take at every epoch."""
    if predictions.task is Task.REGRESSION:
        errors = errors_of(predictions)
        return {"rmse": float(np.sqrt(np.square(errors).mean())), "e_avg": float(errors.mean())}
    outcomes = outcomes_of(predictions)
    pairs = zip(outcomes.confidence, outcomes.correct, strict=True)
    return {
        "nll": float(outcomes.loss.mean()),
        "accuracy": float(outcomes.correct.mean()),
        "ece": float(np.mean([calibration_error(each, right, equal_width(each, bins)) for each, right in pairs])),
        "mean_confidence": float(outcomes.confidence.mean()),
    }
