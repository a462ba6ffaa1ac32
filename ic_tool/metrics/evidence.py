"""One predictor's figures with their uncertainty, alone and paired with another's."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch

from ic_tool.core.predictions import Pooled, Predictions, Units
from ic_tool.metrics.catalogue import METRICS
from ic_tool.metrics.ece_noise import EceNoise, ece_change_interval, ece_interval
from ic_tool.metrics.intervals import accuracy_change_interval, accuracy_interval, few_groups, mean_interval
from ic_tool.metrics.outcomes import Flags, Floats, Outcomes, weigh
from ic_tool.metrics.values import Comparison, Decisions, Interval, Measurement

CHANGES = ("changed", "put_right", "put_wrong")  # as in Decisions
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Evidence:
    """As large as the rows are many: keep the reference's, and let the others go."""

    predictions: Predictions
    metrics: Mapping[str, float]
    influence: Mapping[str, Floats]  # from `by_group`: the figure varies as the mean of this does
    claims: Floats  # (labels, rows), one by one: each decision's confidence, or each predicted value
    outcomes: Outcomes | None = None
    noise: Mapping[str, EceNoise] = field(default_factory=dict)  # for each kind of ECE that has an interval
    cases: Mapping[str, int] = field(default_factory=dict)  # for each figure that is a share, the rows it is one of

    def interval(self, name: str) -> Interval:
        values, grouped = self.influence[name], self.predictions.groups is not None
        if name not in ("accuracy", "observed_expected", *self.cases) or not np.isfinite(self.metrics[name]):
            return mean_interval(self.metrics[name], values)
        if name == "observed_expected":  # as unsure as the rate, where that is 0 too
            expected = self.metrics["mean_probability"]
            rate = accuracy_interval(values * expected, grouped=grouped)
            return Interval(rate.low / expected, rate.high / expected)
        return accuracy_interval(values, grouped=grouped, cases=self.cases.get(name))


def by_groups(rows: Units, influence: Mapping[str, Floats]) -> dict[str, Floats]:
    return {name: by_group(rows, each) for name, each in influence.items()}


def by_group(rows: Units, influence: Floats) -> Floats:
    """One value for each independent unit. Their mean is the rows' weighted mean, and varies as it does."""
    weights = rows.relative_weights
    if rows.groups is None and weights is None:
        return influence
    if not np.isfinite(mean := rows.mean(influence)):
        return influence if rows.groups is None else np.full(len(rows.groups.unique()), mean)
    usual: float | Floats = mean
    if rows.strata is not None:  # with the classes' shares fixed, only the spread within each class counts
        strata = rows.strata.numpy()
        usual = np.bincount(strata, weigh(influence, weights))[strata] / np.bincount(strata, weights)[strata]
    sums = weigh(influence - usual, weights)
    if rows.groups is not None:
        sums = np.bincount(groups := rows.groups.numpy(), sums)[np.bincount(groups) > 0]
    return np.asarray(mean + sums * len(sums) / len(influence))


def standard_error(rows: Units, values: Floats) -> float:
    """Of `rows.mean(values)`. Infinite where the rows are one group."""
    units = by_group(rows, values)
    return float(units.std() / len(units) ** 0.5 * few_groups(len(units))) if len(units) > 1 else np.inf


def with_intervals(evidence: Evidence, reference: Evidence | None) -> Measurement:
    metrics = evidence.metrics
    intervals = {name: evidence.interval(name) for name in evidence.influence}
    for name, noise in evidence.noise.items():
        intervals[name] = ece_interval(metrics[name], noise, metrics[noise.overall[0]], intervals[noise.overall[1]])
    return Measurement(
        metrics,
        {name: _within_bounds(intervals[name], name) for name in _names_with_intervals(evidence)},
        evidence.noise["ece"].floor if evidence.noise else None,
        _compare(evidence, reference) if reference else None,
    )


def _compare(evidence: Evidence, reference: Evidence) -> Comparison:
    differences = {name: value - reference.metrics[name] for name, value in evidence.metrics.items()}
    rows, intervals = evidence.predictions, {}
    for name in _names_with_intervals(evidence):
        if name in evidence.noise:
            noises = evidence.noise[name], reference.noise[name]
            intervals[name] = ece_change_interval(differences[name], *noises, len(evidence.influence["nll"]))
            continue
        with np.errstate(invalid="ignore"):  # an infinite loss on both sides
            change = evidence.influence[name] - reference.influence[name]
        if name != "accuracy" or evidence.outcomes is None:
            intervals[name] = mean_interval(differences[name], change)
        elif not (np.abs(change) > _ROUNDING).any() and _differ_by_temperature(rows, reference.predictions):
            intervals[name] = Interval(0.0, 0.0)
        else:
            labels = len(evidence.outcomes.choice)
            step = np.clip(np.abs(change).max() * labels, len(change) / rows.decisions, 1)
            intervals[name] = accuracy_change_interval(change, float(step) / labels)
    return Comparison(differences, intervals, _changed_decisions(evidence, reference))


def changes_between(after: Outcomes, before: Outcomes) -> tuple[Flags, Flags, Flags]:
    """Masks of the decisions, in the order of CHANGES."""
    return after.choice != before.choice, after.correct > before.correct, after.correct < before.correct


def _changed_decisions(evidence: Evidence, reference: Evidence) -> Decisions | None:
    if evidence.outcomes is None or reference.outcomes is None:
        return None
    if isinstance(rows := evidence.predictions, Pooled):  # they were counted before they were pooled
        return Decisions(*(int(rows.means[name].sum()) if name in rows.means else 0 for name in CHANGES))
    return Decisions(*(int(each.sum()) for each in changes_between(evidence.outcomes, reference.outcomes)))


def _differ_by_temperature(one: Predictions, other: Predictions) -> bool:
    """Then they decide alike on any row, and their accuracies are equal with no doubt at all."""
    if one.one_by_one is None or other.one_by_one is None or one.outputs.shape[1] != other.outputs.shape[1]:
        return False
    step = max(1, one.one_by_one.outputs.numel() // 2**18)
    first, second = (each.outputs[::step].double().flatten() for each in (one.one_by_one, other.one_by_one))
    return torch.equal(first, second) or bool(torch.cosine_similarity(first, second, dim=0) > 1 - 1e-7)


def _names_with_intervals(evidence: Evidence) -> list[str]:
    return [name for name in evidence.metrics if METRICS[name].has_interval]


def _within_bounds(interval: Interval, name: str) -> Interval:
    return Interval(*np.clip(interval, *METRICS[name].bounds).tolist())
