"""Judging an `each:` gate. It fails where some slice is shown to miss it, allowing for the number of slices."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ic_tool.core.errors import listing
from ic_tool.metrics.gates import Gate
from ic_tool.metrics.intervals import widened
from ic_tool.metrics.numbers import figure_text, interval_text
from ic_tool.metrics.results import Slice
from ic_tool.metrics.values import Interval
from ic_tool.metrics.verdicts import Status, Verdict

# They mean nothing among rows that were chosen by their label.
_OF_CALIBRATION = ("ece", "top_label_ece", "observed_expected", "calibration_slope", "precision", "e_avg", "slope")


class _Figure(NamedTuple):
    part: Slice
    value: float
    judged: float  # the value, or its change from the baseline
    interval: Interval  # of that


def judge_slices(gate: Gate, model: str, slices: Sequence[Slice], place: int, strict: bool) -> Verdict:
    """`place` is the model's among each slice's measurements."""
    name, sign = gate.metric.name, 1 if gate.operator.startswith("<") else -1
    slices = [each for each in slices if each.gap or name not in _OF_CALIBRATION]
    figures = [own for each in slices if (own := _figure(gate, each, place))]
    if not figures:
        message = f"No slice has a figure for {name}. Slice by a column that is not the label."
        return Verdict(gate.text, model, name, Status.FAILED, math.nan, gate.bound, False, None, message)

    def nearest_end(each: _Figure) -> float:
        return widened(each.judged, each.interval, len(figures))[sign < 0]

    missing = [each for each in figures if not math.isnan(end := nearest_end(each)) and not gate.admits(end)]
    unsure = len(slices) - sum(all(map(gate.admits, each.interval)) for each in figures)
    blank = [f'{each.by} "{each.name}"' for each in slices if _figure(gate, each, place) is None]
    missing.sort(key=lambda each: -sign * nearest_end(each))
    worst = missing[0] if missing else max(figures, key=lambda each: sign * each.judged)
    signed = gate.against_baseline
    shown = (
        f'{worst.part.by} "{worst.part.name}", {name} is {figure_text(gate.metric, worst.judged, signed=signed)}'
        f"{' from the baseline' * signed} (95% interval {interval_text(gate.metric, worst.interval, signed=signed)}) "
        f"on {worst.part.rows:,} rows"
    )
    if missing:
        others = listing([f'{each.part.by} "{each.part.name}"' for each in missing[1:]], 4)
        status, message = Status.FAILED, f"In {shown}." + f" It is also missed in {others}." * bool(missing[1:])
    else:
        status = Status.UNDECIDED if strict and unsure else Status.PASSED
        message = f"None of {len(slices):,} slices is shown to miss it. At worst, in {shown}."
        few = unsure - len(blank)
        message += f" In {few:,} of them, the rows are too few to show that it is met." * bool(few)
        message += f" There is no {name} in {listing(blank, 4)}." * bool(blank)
    threshold = gate.bound + worst.value - worst.judged
    return Verdict(gate.text, model, name, status, worst.value, threshold, bool(unsure and not missing), None, message)


def _figure(gate: Gate, part: Slice, place: int) -> _Figure | None:
    name, measurement = gate.metric.name, part.measurements[place]
    if math.isnan(value := measurement.metrics.get(name, math.nan)):
        return None
    if not gate.against_baseline:
        return _Figure(part, value, value, measurement.intervals[name])
    if (comparison := measurement.comparison) is None:
        return _Figure(part, value, 0.0, Interval(0.0, 0.0))
    change = comparison.differences[name]
    return None if math.isnan(change) else _Figure(part, value, change, comparison.intervals[name])
