"""The few numbers from which the diagrams are drawn."""

import math

import numpy as np

from ic_tool.core.predictions import Predictions
from ic_tool.metrics.bins import equal_mass, equal_width
from ic_tool.metrics.intervals import UNKNOWN, mean_interval, share_interval
from ic_tool.metrics.outcomes import Floats, Outcomes
from ic_tool.metrics.values import Bin, Histogram, Scatter

_SCATTER_POINTS = 2000
_CHANGE_BINS = 41  # odd, so that "no change" is the middle of a bar


def scatter_sample(predictions: Predictions, seed: int) -> Scatter:
    predicted, actual = _pooled(predictions)
    sample = np.random.default_rng(seed % 2**64).choice(len(actual), min(len(actual), _SCATTER_POINTS), replace=False)
    return Scatter(tuple(predicted[sample].tolist()), tuple(actual[sample].tolist()))


def change_histogram(changes: Floats) -> Histogram:
    reach = max(float(changes.max()), -float(changes.min())) or 1.0
    counts, edges = np.histogram(changes, _CHANGE_BINS, (-reach, reach))
    return Histogram(tuple(edges.tolist()), tuple(counts.tolist()), float(changes.mean()))


def confidence_bins(outcomes: Outcomes, bins: int) -> tuple[Bin, ...]:
    totals = np.zeros((3, bins))
    for confidence, correct in zip(outcomes.confidence, outcomes.correct, strict=True):
        place = equal_width(confidence, bins)
        totals += [np.bincount(place, weights, bins) for weights in (None, confidence, correct)]
    return tuple(
        Bin(
            index / bins,
            (index + 1) / bins,
            int(rows),
            claimed / rows,
            right / rows,
            share_interval(right / rows, rows),
        )
        if rows
        else Bin(index / bins, (index + 1) / bins, 0, math.nan, math.nan, UNKNOWN)
        for index, (rows, claimed, right) in enumerate(totals.T.tolist())
    )


def regression_bins(predictions: Predictions, bins: int) -> tuple[Bin, ...]:
    predicted, actual = _pooled(predictions)
    place = equal_mass(predicted, bins)
    found = []
    for index in np.flatnonzero(np.bincount(place)):
        inside = np.flatnonzero(place == index)
        claims, truths = predicted[inside], actual[inside]
        low, high, truth = float(claims.min()), float(claims.max()), float(truths.mean())
        found.append(Bin(low, high, len(inside), float(claims.mean()), truth, mean_interval(truth, truths)))
    return tuple(found)


def _pooled(predictions: Predictions) -> tuple[Floats, Floats]:
    return predictions.outputs.detach().double().numpy().ravel(), predictions.targets.double().numpy().ravel()
