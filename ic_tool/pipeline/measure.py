"""From predictions to figures, each with its interval and its change from the reference."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ic_tool.core.curves import Curve
from ic_tool.core.errors import InputError
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.data.rows import Rows
from ic_tool.data.slicing import slicing_of
from ic_tool.fit.prior import weighted_to
from ic_tool.metrics.diagrams import change_histogram
from ic_tool.metrics.evidence import Evidence, with_intervals
from ic_tool.metrics.results import Result, Results, main_places, reference_place
from ic_tool.metrics.slices import Part, Slicing
from ic_tool.metrics.values import Prior, WorstRow
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.segments import slices_of
from ic_tool.tasks.table import task_of


@dataclass(frozen=True)
class Entry:
    name: str
    role: str
    predictions: Predictions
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
    by = [slicing_of(rows, each) for each in dict.fromkeys(context.by)]
    weighted = [replace(entry, predictions=weighted_to(prior, entry.predictions)) for entry in entries]
    results = results_of(weighted, labelling, bins=context.bins, seed=context.seed, by=by)
    if prior and prior.intervals and results.positive_class:  # the base rate is then the estimate, and as unsure
        unsure = (
            replace(each, intervals={**each.intervals, "base_rate": prior.intervals[1]}) for each in results.results
        )
        results = replace(results, results=tuple(unsure))
    groups = None if rows.group_ids is None else rows.count_groups()
    results = replace(results, rows=len(rows), in_sample=in_sample, curves=tuple(curves), groups=groups, prior=prior)
    return Measured(replace(results, worst_rows=entries[-1].worst_rows), entries, labelling, rows)


def results_of(
    entries: Sequence[Entry],
    labelling: Labelling,
    *,
    bins: int = 10,
    seed: int = 0,
    by: Sequence[Slicing] = (),
) -> Results:
    """Entries hold the same rows in the same order."""
    task, roles = task_of(labelling), [entry.role for entry in entries]
    anchor = reference_place(roles)
    for entry in entries:
        _check_outputs(entry)

    def paired(parts: Sequence[Part]) -> Iterable[tuple[Evidence, Evidence | None]]:
        """Pooled decisions differ from entry to entry, so each has a part of its own."""
        reference = task.evidence(parts[anchor].of(entries[anchor].predictions), bins, seed)
        for index, (entry, part) in enumerate(zip(entries, parts, strict=True)):
            yield (
                (reference, None)
                if index == anchor
                else (task.evidence(part.of(entry.predictions), bins, seed), reference)
            )

    def result(entry: Entry, evidence: Evidence, reference: Evidence | None) -> Result:
        changes = change_histogram(evidence.claims - reference.claims, entry.predictions) if reference else None
        figures = vars(with_intervals(evidence, reference)) | vars(task.diagram(evidence, labelling.names, bins, seed))
        figures |= {"threshold": entry.predictions.threshold, "decision": entry.predictions.decision}
        return Result(**figures, name=entry.name, role=entry.role, changes=changes)

    results = tuple(
        result(entry, *pair) for entry, pair in zip(entries, paired([Part("")] * len(entries)), strict=True)
    )
    first, last = entries[0].predictions, main_places(roles)[-1]
    return Results(
        labelling.task,
        len(first),
        bins,
        False,
        results,
        "; ".join(each.name for each in by) or None,
        slices_of(by, [each.predictions for each in entries], paired, labelling, last, bins),
        (),
        positive_class=labelling.names[1] if task.has_positive_class(labelling) else None,
        positions=None if first.owners is None else first.decisions,
    )


def curve_of(
    name: str, axis: str, points: Iterable[tuple[int, Predictions]], bins: int, prior: Prior | None = None
) -> Curve:
    figures = {
        step: task_of(predictions).headline(weighted_to(prior, predictions), bins) for step, predictions in points
    }
    names = next(iter(figures.values()))
    return Curve(name, axis, tuple(figures), {each: tuple(point[each] for point in figures.values()) for each in names})


def _check_outputs(entry: Entry) -> None:
    outputs = (entry.predictions.one_by_one or entry.predictions).outputs
    if not len(outputs):
        raise InputError(f"{entry.name}: there are no rows to report on. Give more rows.")
    if not outputs.sum().isfinite() and not (usable := task_of(entry.predictions).usable(outputs)).all():
        raise InputError(
            f"{entry.name}: its output is not a finite number on row {int((~usable).nonzero()[0]):,} of those reported "
            "on, counting from 0. Check that row's input and the model's weights."
        )
