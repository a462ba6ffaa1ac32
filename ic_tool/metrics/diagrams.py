"""The few numbers from which the diagrams are drawn."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ic_tool.core.predictions import Predictions
from ic_tool.metrics.bins import equal_mass, equal_width
from ic_tool.metrics.evidence import by_group
from ic_tool.metrics.intervals import UNKNOWN, accuracy_interval, mean_interval, share_interval
from ic_tool.metrics.outcomes import Credit, Floats, Outcomes, weigh
from ic_tool.metrics.values import Bin, Histogram, Scatter

_SCATTER_POINTS = 2000
_CHANGE_BINS = 41  # odd, so that "no change" is the middle of a bar


def scatter_sample(predictions: Predictions, seed: int) -> Scatter:
    predicted, actual = _pooled(predictions)
    sample = np.random.default_rng(seed % 2**64).choice(len(actual), min(len(actual), _SCATTER_POINTS), replace=False)
    return Scatter(tuple(predicted[sample].tolist()), tuple(actual[sample].tolist()))


def change_histogram(changes: Floats, rows: Predictions) -> Histogram:
    """`changes` is (labels, rows), one by one."""
    weights, sample = None, rows.one_by_one
    if sample is not None and sample is not rows:
        weights = np.broadcast_to(
            weigh(np.full(len(sample), rows.decisions / len(sample)), sample.relative_weights), changes.shape
        )
    reach = max(float(changes.max()), -float(changes.min())) or 1.0
    counts, edges = np.histogram(changes, _CHANGE_BINS, (-reach, reach), weights=weights)
    return Histogram(
        tuple(edges.tolist()), tuple(map(round, counts.tolist())), float(np.average(changes, weights=weights))
    )


def confidence_bins(outcomes: Outcomes, predictions: Predictions, bins: int) -> tuple[Bin, ...]:
    places = np.array([equal_width(each, bins) for each in outcomes.confidence], dtype=np.int16)
    places = places if outcomes.known is None else np.where(outcomes.known, places, bins)  # past the last, so not shown
    found = dict(_bins(places, outcomes.confidence, outcomes.correct, predictions, outcomes.known, shares=True))
    empty = Bin(0, 0, 0, math.nan, math.nan, UNKNOWN)
    return tuple(replace(found.get(index, empty), low=index / bins, high=(index + 1) / bins) for index in range(bins))


def positive_class_bins(claims: Outcomes, predictions: Predictions, bins: int) -> tuple[Bin, ...]:
    """Equal widths would put nearly all rows of a rare class in the first bin, and equal counts nearly all of its
    positives in the last. Here a row counts by its standard deviation, which lies between the two.
    """
    probability, known = claims.confidence, True if claims.known is None else claims.known
    spread = weigh(known * (np.sqrt(probability * (1 - probability)) + 1e-12), predictions.relative_weights)
    places = np.where(known, equal_mass(probability.ravel(), bins, spread.ravel()).reshape(spread.shape), bins)
    found = _bins(places, probability, claims.correct, predictions, shares=True)
    return tuple(each for index, each in found if index < bins)


def regression_bins(predictions: Predictions, bins: int) -> tuple[Bin, ...]:
    predicted, actual = (each.reshape(len(predictions), -1).T for each in _pooled(predictions))
    weights = None if predictions.relative_weights is None else np.tile(predictions.relative_weights, len(actual))
    places = equal_mass(predicted.ravel(), bins, weights).reshape(actual.shape)
    return tuple(each for _, each in _bins(places, predicted, actual, predictions, shares=False))


def _bins(
    places: NDArray[Any],
    predicted: Floats,
    actual: Credit,
    predictions: Predictions,
    known: Credit | None = None,
    *,
    shares: bool,
) -> Iterator[tuple[int, Bin]]:
    """Those that have rows. The arrays are (decisions, rows)."""
    bins = places.max(initial=0) + 1
    for index in np.flatnonzero(sum(np.bincount(each, minlength=bins) for each in places)).tolist():
        inside = np.flatnonzero(places == index)
        claims, truths = predicted.ravel()[inside], actual.ravel()[inside].astype(np.float64)
        rows = predictions.without_values().take(torch.from_numpy(inside % len(predictions)))
        if known is not None and rows.counts is not None and rows.weights is not None:
            share = torch.from_numpy(known.ravel()[inside])
            rows = replace(rows, counts=rows.counts * share, weights=share * rows.weights)
        truth = rows.mean(truths)
        if not shares:
            interval = mean_interval(truth, by_group(rows, truths))
        elif rows.groups is None and rows.weights is None:
            interval = share_interval(truth, len(rows))
        else:
            interval = accuracy_interval(by_group(rows, truths), grouped=rows.groups is not None)
        yield index, Bin(float(claims.min()), float(claims.max()), rows.decisions, rows.mean(claims), truth, interval)


def _pooled(predictions: Predictions) -> tuple[Floats, Floats]:
    return predictions.outputs.detach().double().numpy().ravel(), predictions.targets.double().numpy().ravel()
