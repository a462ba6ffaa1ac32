"""How far a measured ECE may lie from the true one.

ECE adds up absolute gaps, so noise only ever raises it, and most where the true gaps are 0. Resampling rows adds that
bias a second time. Here each bin's noise is drawn around a guess at its true gap, and the error that results is taken
off. Two guesses bracket the truth: the gaps as measured, and the gaps less what noise could explain, which is
all of them when ECE is within its noise floor.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.predictions import Units
from ic_tool.metrics.bins import equal_width
from ic_tool.metrics.intervals import UNKNOWN, few_groups
from ic_tool.metrics.outcomes import Floats, Integers, Outcomes, weigh
from ic_tool.metrics.values import Interval, NoiseFloor

_DRAWS = 1000
_GROUPS = 1024  # rows are pooled into this many random groups, so that the draws cost the same at any size
_NOISE_EXPLAINS = 2.0  # variances of a squared gap
_ROUNDING = 1e-12  # on few rows the measured ECE is often one of the drawn values itself


@dataclass(frozen=True, eq=False)
class EceNoise:
    # (guesses, draws): measured minus true. Predictors on the same rows and seed share draws, so theirs subtract.
    errors: Floats
    floor: NoiseFloor
    overall: tuple[str, str] = ("mean_confidence", "accuracy")  # the figures that ECE is at least the gap between


def ece_noise(outcomes: Outcomes, rows: Units, ece: float, bins: int, seed: int) -> EceNoise:
    generator, grouped = np.random.default_rng(seed % 2**64), rows.groups is not None
    pool = _pools(rows, generator)
    sizes = np.bincount(pool, rows.relative_weights)
    errors, floors, decisions = np.zeros((3, _DRAWS)), np.zeros(_DRAWS), 0.0
    for confidence, correct, weights, counts in outcomes.by_label(rows):
        place = equal_width(confidence, bins)
        cells = np.bincount(pool * bins + place, weigh(confidence - correct, weights), len(sizes) * bins)
        sums = np.asarray(cells, np.float64).reshape(-1, bins)
        sums = sums[:, sums.any(axis=0)]
        gaps = sums.sum(axis=0)
        centred = (sums - np.outer(sizes, gaps / sizes.sum())) * (few_groups(len(sizes)) if grouped else 1)
        noise = _multipliers(seed)[: len(sizes)].T @ centred.astype(np.float32)
        unexplained = np.maximum(np.square(gaps) - _NOISE_EXPLAINS * np.square(centred).sum(axis=0), 0)
        for error, guess in zip(errors, (gaps, np.sign(gaps) * np.sqrt(unexplained), 0.0), strict=True):
            error += np.abs(guess + noise).sum(axis=1) - np.abs(guess).sum()
        rarer = np.where(2 * (place + 1) <= bins, confidence, 1 - confidence)
        each = weights if counts is None else weigh(1 / counts.clip(min=1), weights)  # the weight of one decision
        doubts = (doubt := weigh(rarer, weights)), weigh(doubt, each), weigh(doubt * rarer, each)
        floors += _gaps_if_calibrated(np.array([np.bincount(place, own, bins) for own in doubts]), generator)
        decisions += float(sizes.sum())
    if grouped and errors[2].mean() > floors.mean():  # rows of a group err together, which only the data can show
        floors = errors[2]
    floor = NoiseFloor(float(floors.mean()) / decisions, float(np.quantile(floors, 0.975)) / decisions + _ROUNDING)
    return EceNoise(errors[[0, 2 if ece <= floor.high else 1]] / decisions, floor)


def _pools(rows: Units, generator: np.random.Generator) -> Integers:
    """Each row's pool, which those of its group share."""
    group = np.arange(len(rows)) if rows.groups is None else np.unique(rows.groups.numpy(), return_inverse=True)[1]
    count = int(group.max()) + 1
    return group if count <= _GROUPS else generator.integers(_GROUPS, size=count)[group]


def ece_interval(ece: float, noise: EceNoise, mean_confidence: float, accuracy: Interval) -> Interval:
    low, high = _take_off(ece, noise.errors)
    # A few rows that are all right show no spread at all, yet the gap overall, which ECE is at least, is unsure.
    high = max(high, mean_confidence - accuracy.low, accuracy.high - mean_confidence)
    return Interval(0.0 if ece <= noise.floor.high else max(low, 0.0), min(high, 1.0))


def ece_change_interval(change: float, noise: EceNoise, reference: EceNoise, rows: int) -> Interval:
    if rows < 2:
        return UNKNOWN
    errors = noise.errors - reference.errors
    # One guess may suit one predictor and the other guess the other, but only as far as their noises differ.
    spread = math.sqrt(noise.errors[0].var() + reference.errors[0].var())
    unlike = min(float(errors[0].std()) / spread, 1.0) if spread else 0.0
    crossed = noise.errors[::-1] - reference.errors
    return _take_off(change, np.vstack([errors, errors + unlike * (crossed - errors)]))


def _take_off(value: float, errors: Floats) -> Interval:
    under, over = np.quantile(errors, [0.025, 0.975], axis=1)
    return Interval(value - max(float(over.max()), 0.0), value - min(float(under.min()), 0.0))


def _gaps_if_calibrated(doubts: Floats, generator: np.random.Generator) -> Floats:
    """Draw each bin's mistakes from the binomial with their mean and variance, were every confidence true.

    `doubts` is (3, bins): the sums of w d, w² d and w² d², where d is the chance of the bin's rarer outcome.
    """
    total, twice_weighted, squares = doubts[:, doubts[2] > 0]
    weight = twice_weighted / total  # of a typical mistake
    expected, squares = total / weight, squares / np.square(weight)
    trials = np.maximum(np.rint(np.square(expected) / squares), np.ceil(expected))
    mistakes = generator.binomial(trials.astype(np.int64), expected / trials, (_DRAWS, len(trials)))
    return np.asarray(np.abs(mistakes - expected) @ weight)


@lru_cache(maxsize=1)
def _multipliers(seed: int) -> NDArray[np.float32]:
    return np.random.default_rng([seed % 2**64, 1]).standard_normal((_GROUPS, _DRAWS), dtype=np.float32)
