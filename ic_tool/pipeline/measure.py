"""From predictions to figures, each with its interval and its change from the reference."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch

from ic_tool.core.curves import Curve
from ic_tool.core.errors import InputError
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.data.rows import Rows
from ic_tool.fit.prior import weighted_to
from ic_tool.metrics.diagrams import change_histogram
from ic_tool.metrics.evidence import Evidence, with_intervals
from ic_tool.metrics.position_results import position_results
from ic_tool.metrics.position_sums import PositionSums
from ic_tool.metrics.results import Result, Results, Slice, main_places, reference_place
from ic_tool.metrics.slices import Part, parts_by_value
from ic_tool.metrics.values import Prior, WorstRow
from ic_tool.pipeline.context import Context
from ic_tool.tasks.table import task_of


@dataclass(frozen=True)
class Entry:
    name: str
    role: str
    predictions: Predictions  # with an output for each position, a weighted sample of them
    sums: PositionSums | None = None  # and then those over all
    worst_rows: tuple[WorstRow, ...] = ()


@dataclass(frozen=True)
class Measured:
    results: Results
    entries: Sequence[Entry]
    labelling: Labelling
    rows: Rows


def measure(
    context: Context,
    entries: Sequence[Entry],
    labelling: Labelling,
    rows: Rows,
    in_sample: bool,
    curves: Sequence[Curve] = (),
    prior: Prior | None = None,
) -> Measured:
    by = None if context.by is None else (context.by, None if context.by == "class" else rows.column(context.by))
    weighted = [replace(entry, predictions=weighted_to(prior, entry.predictions)) for entry in entries]
    if labelling.position_axes:
        results = _results_by_position(context, entries, labelling, rows)
    else:
        results = results_of(weighted, labelling, bins=context.bins, seed=context.seed, by=by)
    if prior and prior.intervals and results.positive_class:  # the base rate is then the estimate, and as unsure
        unsure = (
            replace(each, intervals={**each.intervals, "base_rate": prior.intervals[1]}) for each in results.results
        )
        results = replace(results, results=tuple(unsure))
    groups = None if rows.group_ids is None else rows.count_groups()
    results = replace(results, in_sample=in_sample, curves=tuple(curves), groups=groups, prior=prior)
    return Measured(results, entries, labelling, rows)


def _results_by_position(context: Context, entries: Sequence[Entry], labelling: Labelling, rows: Rows) -> Results:
    """Each class has its figures anyway, so `--by class` adds none."""
    empty, groups = torch.empty(len(rows), 0), torch.arange(len(rows)) if rows.groups is None else rows.groups
    by = (context.by, rows.column(context.by)) if context.by and context.by != "class" else None
    sums = [(each.name, each.role, each.sums) for each in entries if each.sums]
    results = position_results(
        sums, Predictions(labelling.task, empty, empty, groups, rows.weights), labelling, context.seed, by
    )
    return replace(results, worst_rows=entries[-1].worst_rows)


def results_of(
    entries: Sequence[Entry],
    labelling: Labelling,
    *,
    bins: int = 10,
    seed: int = 0,
    by: tuple[str, Sequence[str] | None] | None = None,
) -> Results:
    """Entries hold the same rows in the same order. `by` is ("class", None), or a column and its value in each row."""
    task, roles = task_of(labelling), [entry.role for entry in entries]
    anchor = reference_place(roles)
    for entry in entries:
        _check_outputs(entry)

    def paired(part: Part) -> Iterable[tuple[Evidence, Evidence | None]]:
        reference = task.evidence(part.of(entries[anchor].predictions), bins, seed)
        for index, entry in enumerate(entries):
            yield (
                (reference, None)
                if index == anchor
                else (task.evidence(part.of(entry.predictions), bins, seed), reference)
            )

    def result(entry: Entry, evidence: Evidence, reference: Evidence | None) -> Result:
        changes = change_histogram(evidence.claims - reference.claims) if reference else None
        figures = vars(with_intervals(evidence, reference)) | vars(task.diagram(evidence, bins, seed))
        return Result(
            **figures, name=entry.name, role=entry.role, changes=changes, threshold=entry.predictions.threshold
        )

    def sliced(part: Part) -> Slice:
        measurements = [with_intervals(*pair) for pair in paired(part)]
        if by and by[1] is None and part.output is None and part.rows is not None:
            # Among rows chosen by their true class, not even a perfect model is calibrated.
            measurements = [replace(each, noise_floor=None) for each in measurements]
        return Slice(part.name, len(part.of(entries[0].predictions)), tuple(measurements))

    results = tuple(result(entry, *pair) for entry, pair in zip(entries, paired(Part("")), strict=True))
    first, last = entries[0].predictions, main_places(roles)[-1]
    parts = [] if by is None else task.parts(first, labelling.names) if by[1] is None else parts_by_value(by[0], by[1])
    slices = sorted(map(sliced, parts), key=lambda each: -each.measurements[last].metrics[task.metrics[0].name])
    positive = labelling.names[1] if task.has_positive_class(labelling) else None
    return Results(
        labelling.task,
        len(first),
        bins,
        False,
        results,
        by[0] if by else None,
        tuple(slices),
        (),
        positive_class=positive,
    )


def with_passes(name: str, count: int) -> str:
    return f"{name}, {count} {'pass' if count == 1 else 'passes'}"


def curve_of(
    name: str, axis: str, points: Iterable[tuple[int, Predictions]], bins: int, prior: Prior | None = None
) -> Curve:
    figures = {
        step: task_of(predictions).headline(weighted_to(prior, predictions), bins) for step, predictions in points
    }
    names = next(iter(figures.values()))
    return Curve(name, axis, tuple(figures), {each: tuple(point[each] for point in figures.values()) for each in names})


def _check_outputs(entry: Entry) -> None:
    outputs = entry.predictions.outputs
    if not len(outputs):
        raise InputError(f"{entry.name}: there are no rows to report on. Give more rows, or a larger --limit.")
    if not outputs.sum().isfinite() and not (usable := task_of(entry.predictions).usable(outputs)).all():
        raise InputError(
            f"{entry.name}: its output is not a finite number on row {int((~usable).nonzero()[0]):,} of those reported "
            "on, counting from 0. Check that row's input and the model's weights."
        )
