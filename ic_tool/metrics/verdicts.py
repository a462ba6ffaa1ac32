"""Judging a gate."""

import math
from dataclasses import dataclass, replace

from ic_tool.core.choices import StrEnum
from ic_tool.metrics.gates import Gate
from ic_tool.metrics.numbers import figure_text, interval_text
from ic_tool.metrics.values import Interval, Measurement

_MOST_ROWS = 10**9


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class Verdict:
    gate: str
    model: str
    metric: str
    status: Status
    value: float
    threshold: float  # the number, or the baseline's figure plus the margin
    within_noise: bool  # other rows could have given another verdict
    rows_needed: int | None  # roughly, to settle it if the figures stay as they are
    message: str


def judge(gate: Gate, model: str, measurement: Measurement, baseline: Measurement, rows: int, strict: bool) -> Verdict:
    name = gate.metric.name
    value = measurement.metrics[name]
    threshold = gate.bound + (baseline.metrics[name] if gate.against_baseline else 0)
    if not (math.isfinite(value) and math.isfinite(threshold)):
        whose = "the baseline's " if math.isfinite(value) else ""
        message = f"{whose}{name} is not a finite number."
        return Verdict(gate.text, model, name, Status.FAILED, value, threshold, False, None, message)
    decide = _against_baseline if gate.against_baseline else _against_number
    status, within_noise, needed, message = decide(gate, measurement, rows)
    if strict and within_noise and status is Status.PASSED:
        status = Status.UNDECIDED
    return Verdict(gate.text, model, name, status, value, threshold, within_noise, needed, message)


def overruled(verdict: Verdict, why: str) -> Verdict:
    """For figures that cannot be trusted: they can fail a gate, but not pass one."""
    if verdict.status is Status.FAILED:
        return verdict
    message = f"{verdict.message} {why}"
    return replace(verdict, status=Status.FAILED, within_noise=False, rows_needed=None, message=message)


def _against_number(gate: Gate, measurement: Measurement, rows: int) -> tuple[Status, bool, int | None, str]:
    metric, floor = gate.metric, measurement.noise_floor
    value, interval = measurement.metrics[metric.name], measurement.intervals.get(metric.name)
    status = Status.PASSED if gate.admits(value) else Status.FAILED
    message = f"{metric.name} is {figure_text(metric, value)}"
    if interval is None:
        return status, False, None, f"{message}."
    message += f" (95% interval {interval_text(metric, interval)})."
    if _settles(gate, interval):
        return status, False, None, message
    if metric.name == "ece" and floor is not None and 0 < gate.bound < floor.high:
        needed = _round_up(rows * (floor.high / gate.bound) ** 2)
        message += f" On {rows:,} rows even a perfectly calibrated model shows up to {figure_text(metric, floor.high)}"
    else:
        needed = _rows_to_settle(gate, value, interval, rows)
        message += f" The threshold is within the noise of {rows:,} rows"
    return status, True, needed, f"{message}; {_advice(needed)}."


def _against_baseline(gate: Gate, measurement: Measurement, rows: int) -> tuple[Status, bool, int | None, str]:
    metric, comparison = gate.metric, measurement.comparison
    change = 0.0 if comparison is None else comparison.differences[metric.name]
    interval = Interval(0.0, 0.0) if comparison is None else comparison.intervals[metric.name]
    value = measurement.metrics[metric.name]
    message = (
        f"{metric.name} is {figure_text(metric, value)}, {figure_text(metric, change, signed=True, like=value)} "
        f"from the baseline (95% interval {interval_text(metric, interval, signed=True, like=value)})."
    )
    if _settles(gate, interval):
        return Status.PASSED if gate.admits(change) else Status.FAILED, False, None, message
    needed = _rows_to_settle(gate, change, interval, rows)
    message += f" {rows:,} rows cannot decide this; {_advice(needed)}."
    if not gate.names_a_number:
        message += " A margin on the baseline would let equally good models pass."
    misses = gate.names_a_number and not gate.admits(change)
    return Status.FAILED if misses else Status.UNDECIDED, True, needed, message


def _settles(gate: Gate, interval: Interval) -> bool:
    return not math.isnan(interval.low) and gate.admits(interval.low) == gate.admits(interval.high)


def _rows_to_settle(gate: Gate, value: float, interval: Interval, rows: int) -> int | None:
    """Where the interval, shrinking as 1 / √rows, would clear the bound."""
    if value == gate.bound:
        return None
    reach = interval.high - value if gate.bound > value else value - interval.low
    ratio = reach / abs(gate.bound - value)
    return _round_up(max(rows * ratio * ratio, rows + 1))


def _round_up(rows: float) -> int | None:
    """To two digits; None where no dataset would do."""
    if not rows < _MOST_ROWS:
        return None
    unit: int = 10 ** max(math.floor(math.log10(rows)) - 1, 0)
    return math.ceil(rows / unit) * unit


def _advice(needed: int | None) -> str:
    return "more rows may not settle it" if needed is None else f"it would take about {needed:,}"
