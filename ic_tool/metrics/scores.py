"""Point figures of one predictor."""

from collections.abc import Callable

import numpy as np

from ic_tool.core.choices import Task
from ic_tool.core.predictions import Predictions
from ic_tool.metrics.bins import calibration_error, classwise_error, equal_mass, equal_width, maximum_error
from ic_tool.metrics.outcomes import Credit, Floats, Outcomes, errors_of, outcomes_of
from ic_tool.metrics.smooth import smooth_error


def headline(predictions: Predictions, bins: int = 10) -> dict[str, float]:
    """The figures of the default table; cheap enough to take at every epoch."""
    if predictions.task is Task.REGRESSION:
        return _regression_headline(errors_of(predictions))
    return _classification_headline(outcomes_of(predictions), bins)


def score(predictions: Predictions, bins: int = 10) -> dict[str, float]:
    """Every figure that the task has."""
    if predictions.task is not Task.REGRESSION:
        return score_outcomes(predictions, outcomes_of(predictions), bins)
    errors = errors_of(predictions)
    return _regression_headline(errors) | {"mae": float(np.abs(errors).mean()), "slope": fit_slope(predictions)[0]}


def score_outcomes(predictions: Predictions, outcomes: Outcomes, bins: int) -> dict[str, float]:
    """`score`, for a classifier whose outcomes are at hand."""
    return _classification_headline(outcomes, bins) | {
        "brier": float(outcomes.brier.mean()),
        "equal_mass_ece": _mean(outcomes, lambda each, right: calibration_error(each, right, equal_mass(each, bins))),
        "classwise_ece": classwise_error(predictions, bins),
        "smooth_ece": _mean(outcomes, smooth_error),
        "mce": _mean(outcomes, lambda each, right: maximum_error(each, right, equal_width(each, bins))),
    }


def fit_slope(predictions: Predictions) -> tuple[float, Floats]:
    """The least-squares slope of actual on predicted, averaged over outputs, and each row's influence on it."""
    predicted = predictions.outputs.detach().double().numpy()
    if (predicted == predicted[0]).all(axis=0).any():
        return np.nan, np.full(len(predicted), np.nan)
    actual = predictions.targets.double().numpy().reshape(predicted.shape)
    predicted, actual = predicted - predicted.mean(axis=0), actual - actual.mean(axis=0)
    leverage = predicted / np.square(predicted).mean(axis=0)
    slopes = (leverage * actual).mean(axis=0)
    return float(slopes.mean()), (leverage * (actual - slopes * predicted)).mean(axis=1)


def _regression_headline(errors: Floats) -> dict[str, float]:
    return {"rmse": float(np.sqrt(np.square(errors).mean())), "e_avg": float(errors.mean())}


def _classification_headline(outcomes: Outcomes, bins: int) -> dict[str, float]:
    if np.isnan(outcomes.confidence).any():  # a diverged network must not look like a merely bad one
        return dict.fromkeys(("nll", "accuracy", "ece", "mean_confidence"), np.nan)
    return {
        "nll": float(outcomes.loss.mean()),
        "accuracy": float(outcomes.correct.mean()),
        "ece": _mean(outcomes, lambda each, right: calibration_error(each, right, equal_width(each, bins))),
        "mean_confidence": float(outcomes.confidence.mean()),
    }


def _mean(outcomes: Outcomes, figure: Callable[[Floats, Credit], float]) -> float:
    """Over the labels of a multilabel model; other classifiers have just one term."""
    return float(np.mean([figure(*pair) for pair in zip(outcomes.confidence, outcomes.correct, strict=True)]))
