"""From predictions to a Report."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ic_tool.core.choices import Task
from ic_tool.core.curves import Curve
from ic_tool.core.errors import InputError
from ic_tool.core.messages import Messages
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.metrics.diagrams import change_histogram, reliability_bins, scatter_sample
from ic_tool.metrics.evidence import Evidence, gather_evidence, measure
from ic_tool.metrics.gates import Gate, check_gates
from ic_tool.metrics.slices import parts_by_class, parts_by_value
from ic_tool.metrics.verdicts import in_sample_verdict, judge
from ic_tool.report.report import CalibrationSummary, Report, Result, Slice, subjects_among

MOST_BINS = 1000


@dataclass(frozen=True)
class Entry:
    name: str
    role: str
    predictions: Predictions


def build_report(
    command: str,
    entries: Sequence[Entry],
    labelling: Labelling,
    *,
    bins: int = 10,
    seed: int = 0,
    gates: Sequence[Gate] = (),
    strict: bool = False,
    by: tuple[str, Sequence[str] | None] | None = None,
    in_sample: bool = False,
    messages: Messages | None = None,
    fail_on_warning: bool = False,
    provenance: Mapping[str, str] | None = None,
    curves: Sequence[Curve] = (),
    calibration: CalibrationSummary | None = None,
) -> Report:
    """Entries hold the same rows in the same order. `by` is ("class", None), or a column and its value in each row."""
    if not 1 <= bins <= MOST_BINS:
        raise InputError(f"--bins {bins}: give a number from 1 to {MOST_BINS:,}.")
    for entry in entries:
        _check_outputs(entry)
    roles = [entry.role for entry in entries]
    anchor = next((roles.index(role) for role in ("baseline", "original") if role in roles), 0)
    check_gates(gates, task=labelling.task, has_baseline=roles[anchor] in ("baseline", "original"))
    results = _results(entries, anchor, bins, seed)
    subjects, rows = subjects_among(results), len(entries[0].predictions)
    verdicts = tuple(judge(gate, each.name, each, results[anchor], rows) for each in subjects for gate in gates)
    if in_sample:
        verdicts = tuple(map(in_sample_verdict, verdicts))
    messages = messages or Messages()
    for verdict in verdicts:
        if verdict.within_noise:
            messages.warn(f'Gate "{verdict.gate}" on {verdict.model}: {verdict.message}')
    slices = () if by is None else _slices(entries, anchor, labelling, by, bins, seed)
    last = next(index for index, result in enumerate(results) if result is subjects[-1])
    return Report(
        command=command,
        task=labelling.task,
        rows=rows,
        bins=bins,
        in_sample=in_sample,
        results=results,
        gates=verdicts,
        strict=strict,
        fail_on_warning=fail_on_warning,
        sliced_by=None if by is None else by[0],
        slices=tuple(sorted(slices, key=lambda each: -_loss(each.measurements[last].metrics))),
        curves=tuple(curves),
        calibration=calibration,
        warnings=messages.warnings,
        notes=messages.notes,
        provenance=dict(provenance or {}),
    )


def _check_outputs(entry: Entry) -> None:
    outputs, task = entry.predictions.outputs, entry.predictions.task
    if not len(outputs):
        raise InputError(f"{entry.name}: there are no rows to report on. Give more rows, or a larger --limit.")
    if math.isfinite(outputs.sum()):
        return
    # A logit of minus infinity is a probability of 0, which is an answer.
    sound = outputs.amax(dim=1).isfinite() if task is Task.MULTICLASS else ~outputs.isnan().any(dim=1)
    if task is Task.REGRESSION:
        sound = outputs.isfinite().all(dim=1)
    if not sound.all():
        raise InputError(
            f"{entry.name}: its output is not a finite number on row {int((~sound).nonzero()[0]):,} of those reported "
            "on, counting from 0. Check that row's input and the model's weights."
        )


def _results(entries: Sequence[Entry], anchor: int, bins: int, seed: int) -> tuple[Result, ...]:
    reference = gather_evidence(entries[anchor].predictions, bins, seed)

    def result(entry: Entry, evidence: Evidence) -> Result:
        return Result(
            **vars(measure(evidence, reference)),
            name=entry.name,
            role=entry.role,
            reliability=reliability_bins(evidence, bins),
            scatter=scatter_sample(entry.predictions, seed) if evidence.outcomes is None else None,
            changes=None if evidence is reference else change_histogram(evidence, reference),
        )

    return tuple(
        result(entry, reference if index == anchor else gather_evidence(entry.predictions, bins, seed))
        for index, entry in enumerate(entries)
    )


def _slices(
    entries: Sequence[Entry],
    anchor: int,
    labelling: Labelling,
    by: tuple[str, Sequence[str] | None],
    bins: int,
    seed: int,
) -> list[Slice]:
    column, values = by
    parts = parts_by_class(entries[0].predictions, labelling) if values is None else parts_by_value(column, values)
    slices = []
    for part in parts:
        reference = gather_evidence(part.of(entries[anchor].predictions), bins, seed)
        measurements = [
            measure(
                reference if index == anchor else gather_evidence(part.of(entry.predictions), bins, seed), reference
            )
            for index, entry in enumerate(entries)
        ]
        if values is None and part.rows is not None:
            # Among rows chosen by their true class, not even a perfect model is calibrated.
            measurements = [replace(each, noise_floor=None) for each in measurements]
        slices.append(Slice(part.name, len(reference.predictions), tuple(measurements)))
    return slices


def _loss(metrics: Mapping[str, float]) -> float:
    return metrics["nll"] if "nll" in metrics else metrics["rmse"]
