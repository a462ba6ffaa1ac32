"""Calibration errors that group rows by confidence."""

import numpy as np
import torch

from ic_tool.core.choices import Task
from ic_tool.core.predictions import Predictions
from ic_tool.metrics.outcomes import Credit, Floats, Integers, blocks


def equal_width(confidence: Floats, bins: int) -> Integers:
    """Each row's bin. Bins are [low, high), but the last holds 1 too."""
    return np.clip((confidence * bins).astype(np.int64), 0, bins - 1)


def equal_mass(values: Floats, bins: int) -> Integers:
    """Each row's bin. Equal values share one, so that the order of the rows cannot matter."""
    edges = np.sort(values)[np.arange(1, bins) * len(values) // bins]
    return np.searchsorted(edges, values, side="right")


def calibration_error(confidence: Floats, correct: Credit, place: Integers) -> float:
    return float(np.abs(np.bincount(place, confidence - correct)).sum() / len(place))


def maximum_error(confidence: Floats, correct: Credit, place: Integers) -> float:
    gaps = np.bincount(place, confidence - correct) / np.maximum(np.bincount(place), 1)
    return float(np.abs(gaps).max())


def classwise_error(predictions: Predictions, bins: int) -> float:
    """The mean over classes of the binned error of that class's probability (Kull et al., 2019)."""
    multiclass = predictions.task is Task.MULTICLASS
    classes = predictions.outputs.shape[1] * (1 if multiclass else 2)
    gaps = np.zeros(classes * bins)
    first_bins = np.arange(classes) * bins
    for _, logits, targets in blocks(predictions):
        probabilities = (logits.softmax(dim=1) if multiclass else torch.cat([-logits, logits], dim=1).sigmoid()).numpy()
        cells = equal_width(probabilities, bins)
        cells += first_bins
        if multiclass and targets.ndim == 1:
            probabilities[np.arange(len(logits)), targets.numpy()] -= 1
        else:
            truth = targets.reshape(logits.shape).numpy()
            probabilities -= truth if multiclass else np.hstack([1 - truth, truth])
        gaps += np.bincount(cells.ravel(), probabilities.ravel(), len(gaps))
    return float(np.abs(gaps).sum() / (classes * len(predictions)))
