"""The thresholds, against closed forms and against fresh rows."""

import math

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks.promises import GOALS, KINDS, drawn, lowest_cost, outcomes
from ic_tool.rules.bounds import conformal_threshold, reach_threshold, risk_threshold
from ic_tool.rules.rule import Cases, UnsupportedError
from ic_tool.rules.table import RULES

DRAWS = 100


def independent(rows):
    return Cases(np.empty((rows, 2)), np.zeros(rows, int), np.ones(rows), np.arange(rows), np.arange(rows))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("goal", GOALS[:-1])
def test_a_promise_holds_on_fresh_rows(goal, kind):
    found, level = outcomes(goal, kind, DRAWS, 50_000), float(goal.partition("=")[2])
    assert len(found) > DRAWS / 2  # some draws have too few groups
    if "coverage" in goal:
        assert (
            level - 3 * found.std() / len(found) ** 0.5 - 0.003 < found.mean() < level + 0.03
        )  # few groups cover more
    else:
        broken = (found > level if goal.startswith("error") else found < level).sum()
        assert broken <= binom.ppf(0.999, len(found), 0.1)
        assert abs(found.mean() - level) < 0.08


def test_costs_give_the_cheapest_threshold():
    assert outcomes("cost=1:20", KINDS[0], 1)[0] < 1.01 * lowest_cost("cost=1:20")


@pytest.mark.parametrize("rows", [9, 10, 19, 100, 999])
def test_independent_rows_get_the_conformal_order_statistic(rows):
    scores = np.random.default_rng(rows).random(rows)
    threshold = conformal_threshold(scores, np.ones(rows), np.arange(rows), 0.9)
    assert (scores >= threshold).sum() == math.ceil(round(0.9 * (rows + 1), 6))


@pytest.mark.parametrize("rows", [22, 50, 1000])
def test_independent_rows_get_the_binomial_test(rows):
    scores, cases = np.linspace(0.99, 0.01, rows), independent(rows)
    allowed = max(each for each in range(rows) if binom.cdf(each, rows, 0.1) <= 0.1)
    assert (scores < reach_threshold(scores, cases.weights, cases, 0.9)).sum() == allowed
    wrong = 1.0 * (np.arange(rows) >= max(rows // 2, 22))
    passing = [each for each in range(22, rows + 1) if binom.cdf(wrong[:each].sum(), each, 0.1) <= 0.1]
    assert (scores >= risk_threshold(scores, wrong, cases, 0.1, 1.0)).sum() == max(passing)


def test_copies_of_a_row_count_once():
    cases = drawn(np.random.default_rng(0), 600, 2, "independent")
    copies = Cases(*(np.repeat(each, 7, axis=0) for each in vars(cases).values()))
    for name, level in (("coverage", 0.9), ("error", 0.05), ("recall", 0.9), ("precision", 0.8)):
        alone, repeated = (RULES[name].thresholds([level], each, cases, "ab") for each in (cases, copies))
        assert repeated == alone


def test_too_few_rows_say_how_many_would_do():
    with pytest.raises(UnsupportedError) as raised:
        conformal_threshold(np.linspace(0, 1, 33), np.ones(33), np.arange(33), 0.99)
    assert raised.value.times == 3


def test_no_threshold_is_so_near_to_one_that_float32_cannot_apply_it():
    scores = 1 - np.geomspace(1e-12, 1e-7, 100)
    assert (scores.astype(np.float32) >= conformal_threshold(scores, np.ones(100), np.arange(100), 0.9)).all()
