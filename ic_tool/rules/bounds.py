"""Thresholds whose promise holds on new cases, and not only on those that set them.

Cases of one subject may all be wrong at once, so every bound allows for one more subject that is. For independent cases
of equal weight, these are split conformal prediction and the exact binomial test.
"""

import math
from collections.abc import Iterator
from statistics import NormalDist

import numpy as np
from scipy.special import betainc

from ic_tool.metrics.outcomes import Flags, Floats, Integers
from ic_tool.rules.rule import Cases, UnsupportedError

CONFIDENCE = 0.9
_SURE = 1 - 1e-5  # float32 tells higher probabilities apart too coarsely, so they count as equal
_ROUNDING = 1e-9
_FEWEST_TO_TELL = 30
_CLAIMS_WORTH = 300  # cases with labels
_NEAR = 0.7  # of the risk: what a model is taken to reach where its cases cannot tell whether it does


def conformal_threshold(scores: Floats, weights: Floats, subjects: Integers, level: float) -> float:
    """The highest that a new case's score reaches with that chance."""
    order = np.flatnonzero(weights)[np.argsort(scores[weights > 0], kind="stable")]
    scores, weights, subjects = _as_production_has(scores[order]), weights[order], subjects[order]
    worth = weights.sum() / _subject_weights(weights, subjects)[-1] if len(order) else 0.0
    if (allowed := (1 - level) * (worth + 1) - 1 + _ROUNDING) < 0:
        raise UnsupportedError(math.ceil(level / (1 - level) - _ROUNDING) / (worth or 1))
    missed = (weights.cumsum() - weights) * worth / weights.sum()
    return _just_below(scores[np.flatnonzero(missed <= allowed)[-1]], scores)


def reach_threshold(scores: Floats, weights: Floats, cases: Cases, level: float) -> float:
    """The highest that at least this share of new cases' scores reach, with CONFIDENCE."""
    order = np.flatnonzero(weights)[np.argsort(scores[weights > 0], kind="stable")]
    if not len(order):
        raise UnsupportedError(_fewest(1 - level))
    scores, own, twice = _as_production_has(scores[order]), weights[order], np.tile(order, 2)
    # First every case joins the count, and then each in turn is missed.
    among, missed = np.concatenate([own, 0 * own]), np.concatenate([0 * own, own])
    shares, worth = (
        each[len(own) - 1 : -1] for each in _evidence(among, missed, cases.groups[twice], cases.subjects[twice], 0.0)
    )
    if not (passed := _leading(_is_shown_below(1 - level, shares, worth))):
        raise UnsupportedError(_fewest(1 - level) / worth[0])
    return _just_below(scores[passed - 1], scores)


def risk_threshold(scores: Floats, wrong: Floats, cases: Cases, risk: float, start: float) -> float:
    """The lowest at and above which at most this share of new cases is wrong, with CONFIDENCE.

    Thresholds are tested from `start` down, until one fails. A fixed order needs no allowance for their number
    (Angelopoulos et al., 2021).
    """
    order = np.flatnonzero(cases.weights)[np.argsort(-scores[cases.weights > 0], kind="stable")]
    if not len(order):
        raise UnsupportedError(_fewest(risk))
    scores, weights = _as_production_has(scores[order]), cases.weights[order]
    errors = weights * wrong[order]
    mistake = float(errors @ weights / (errors.sum() or 1))  # under a prior, the wrong cases may be the heavy ones
    ends = np.flatnonzero(np.diff(scores, append=-1.0))
    shares, worth = (
        each[ends] for each in _evidence(weights, errors, cases.groups[order], cases.subjects[order], mistake)
    )
    # With fewer cases than this, the first test would fail whatever their labels.
    is_enough = ends + 1 >= _fewest(risk)
    first = max(int((scores[ends] >= start).sum()) - 1, int(is_enough.argmax()), 0)
    if not (passed := _leading(_is_shown_below(risk, shares[first:], worth[first:]))):
        raise _shortfall(risk, shares, worth, ((weights * (1 - scores)).cumsum() / weights.cumsum())[ends])
    return _just_below(scores[ends[first + passed - 1]], scores)


def likeliest_start(scores: Floats, wrong: Floats, weights: Floats, risk: float) -> float:
    """The threshold whose test other cases are likeliest to pass. Few labels are noisy, so the scores count too."""
    order = np.argsort(-scores, kind="stable")
    among, claimed, seen = ((weights * each)[order].cumsum() for each in (1, 1 - scores, wrong))
    errors = claimed + (seen - claimed) * among / (among + _CLAIMS_WORTH)
    return float(scores[order[((risk * among - errors - 1) / np.sqrt(among + _ROUNDING)).argmax()]])


def _evidence(
    among: Floats, wrong: Floats, groups: Integers, subjects: Integers, mistake: float
) -> tuple[Floats, Floats]:
    """After each case: the share that is wrong, and how many independent cases that share is worth."""
    total, errors = among.cumsum(), wrong.cumsum()
    share = errors / total
    wrong_squared, crossed, among_squared = _sums_of_products(wrong, among, groups)
    spread = wrong_squared - 2 * share * crossed + share**2 * among_squared
    one_more = np.maximum(_subject_weights(among, subjects), mistake)
    inflation = (spread + one_more**2) / (errors * (1 - share) + one_more)
    return share, total / np.maximum(inflation, np.square(among).cumsum() / total)


def _subject_weights(weights: Floats, subjects: Integers) -> Floats:
    """After each case, the weight of the subject that a typical one belongs to."""
    return np.asarray(next(_sums_of_products(weights, weights, subjects)) / weights.cumsum())


def _sums_of_products(first: Floats, second: Floats, groups: Integers) -> Iterator[Floats]:
    """After each case, with F and S a group's sums so far: the sums over the groups of F F, F S and S S."""
    order = np.argsort(groups, kind="stable")
    starts = np.searchsorted(groups[order], groups[order])

    def before(values: Floats) -> Floats:
        sums, found = values[order].cumsum() - values[order], np.empty(len(values))
        found[order] = sums - sums[starts]
        return found

    one, other = (first, before(first)), (second, before(second))
    for (x, x_before), (y, y_before) in ((one, one), (one, other), (other, other)):
        yield (x * y + x * y_before + y * x_before).cumsum()


def _is_shown_below(risk: float, shares: Floats, worth: Floats) -> Flags:
    right = np.maximum(worth * (1 - shares), _ROUNDING)
    return np.asarray(betainc(right, worth * shares + 1, 1 - risk) <= 1 - CONFIDENCE)


def _leading(flags: Flags) -> int:
    return len(flags) if flags.all() else int(flags.argmin())


def _fewest(risk: float) -> int:
    """Cases, all of them right, that show so low a risk."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(1 - risk))


def _shortfall(risk: float, shares: Floats, worth: Floats, claimed: Floats) -> UnsupportedError:
    """With enough cases that the test would pass four times in five. Where errors are few, the model's claim counts."""
    is_telling = (worth >= min(_FEWEST_TO_TELL, worth.max() / 2)) | ((claimed < risk) & (worth < 1 / risk))
    shares, worth, claimed = shares[is_telling], worth[is_telling], claimed[is_telling]
    if (shares - 2 * np.sqrt(risk * (1 - risk) / worth) > risk).all():
        return UnsupportedError(None, f"even among its surest answers, {shares.min():.1%} or more are wrong")
    likely = (shares * worth + claimed / risk) / (worth + 1 / risk)
    likely = likely if likely.min() < _NEAR * risk else np.where(likely == likely.min(), _NEAR * risk, likely)
    reach = NormalDist().inv_cdf(CONFIDENCE) * math.sqrt(risk * (1 - risk)) + 0.84 * np.sqrt(likely * (1 - likely))
    needed = (np.square(reach / np.maximum(risk - likely, _ROUNDING)) + _fewest(risk)) / worth
    return UnsupportedError(max(float(needed.min()), 2.0))


def _as_production_has(scores: Floats) -> Floats:
    return np.minimum(scores, _SURE).astype(np.float32).astype(np.float64)


def _just_below(score: float, scores: Floats) -> float:
    """A short decimal that is nearer to it than to the next lower one, so that no rounding moves either across."""
    gap = score - scores[scores < score].max(initial=0.0)
    high, low = score - gap / 20, score - gap / 4
    for digits in range(1, 17):
        if low <= (short := float(f"{(high + low) / 2:.{digits}g}")) <= high:
            return short
    return float(high)
