"""The figures of each slice, with its verdict."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.metrics.evidence import Evidence, with_intervals
from ic_tool.metrics.gaps import NO_DETECTION, gap_of
from ic_tool.metrics.results import Slice
from ic_tool.metrics.slices import Part, Slicing
from ic_tool.tasks.table import task_of

Paired: TypeAlias = Callable[[Sequence[Part]], Iterable[tuple[Evidence, Evidence | None]]]
MOST_DIAGRAMS = 50  # of each slicing


def slices_of(
    slicings: Sequence[Slicing],
    predictions: Sequence[Predictions],
    paired: Paired,
    labelling: Labelling,
    main: int,
    bins: int,
) -> tuple[Slice, ...]:
    """`paired` measures a part of each of the predictions. Verdicts are of those at the place `main`."""
    task = task_of(labelling)

    def parts_of(by: Slicing, rows: Predictions) -> list[Part]:
        return task.parts(rows, labelling.names) if by.values is None else task.parts_by_value(rows, by.name, by.values)

    def size(parts: Sequence[Part]) -> int:
        return max(part.size(each) for part, each in zip(parts, predictions, strict=True))

    def sliced(by: Slicing, parts: Sequence[Part]) -> Slice:
        part, measurements, diagrams = parts[0], [], None
        is_by_label = by.is_by_label or (by.values is None and part.output is None and part.rows is not None)
        for place, (evidence, reference) in enumerate(paired(parts)):
            measurements.append(with_intervals(evidence, reference))
            if place == main and len(evidence.predictions) and not is_by_label:
                diagrams = task.diagram(evidence, labelling.names, bins, 0)
        rows, count = part.of(predictions[0]), size(parts)
        if is_by_label:
            return Slice(part.name, count, tuple(replace(each, noise_floor=None) for each in measurements), by.name)
        gap = gap_of(measurements[main], looks, 0.0 if task.has_classes else rows.mean(rows.targets.numpy()))
        return Slice(part.name, count, tuple(measurements), by.name, gap, diagrams, bool(by.periods))

    def rank(by: Slicing, each: Slice) -> tuple[float, ...]:
        if by.periods:
            return (by.periods.index(each.name) if each.name in by.periods else len(by.periods),)
        if each.gap is None:
            return (-each.measurements[main].metrics[task.metrics[0].name],)
        if (gap := each.gap).verdict == NO_DETECTION:
            return (2,)
        return (0, -gap.shown) if gap.is_clear else (1, -abs(gap.predicted - gap.observed) * each.rows**0.5)

    parts = [[*filter(size, zip(*(parts_of(by, each) for each in predictions), strict=True))] for by in slicings]
    looks, found = sum(map(len, parts)), list[Slice]()
    for by, own in zip(slicings, parts, strict=True):
        ranked = sorted((sliced(by, each) for each in own), key=lambda each: rank(by, each))
        found += [*ranked[:MOST_DIAGRAMS], *(replace(each, diagrams=None) for each in ranked[MOST_DIAGRAMS:])]
    return tuple(found)
