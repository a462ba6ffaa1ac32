"""The results of several predictors, from their sums over the same positions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.metrics.evidence import with_intervals
from ic_tool.metrics.outcomes import Integers
from ic_tool.metrics.position_figures import PositionFigures
from ic_tool.metrics.position_sums import PositionSums
from ic_tool.metrics.results import Result, Results, Slice, main_places, reference_place
from ic_tool.metrics.slices import parts_by_value
from ic_tool.metrics.values import Decisions, Measurement


def position_results(
    entries: Sequence[tuple[str, str, PositionSums]],
    rows: Predictions,
    labelling: Labelling,
    seed: int,
    by: tuple[str, Sequence[str]] | None,
) -> Results:
    """Each entry has a name and a role. `rows` has only each row's group and weight."""
    roles, first = [role for _, role, _ in entries], entries[0][2]
    anchor, everything = reference_place(roles), np.arange(len(rows))

    def measured(chosen: Integers) -> list[Measurement]:
        found = [PositionFigures(sums, rows, chosen).evidence(seed, whole=chosen is everything) for *_, sums in entries]
        return [with_intervals(each, None if each is found[anchor] else found[anchor]) for each in found]

    results = []
    for (name, role, sums), measurement in zip(entries, measured(everything), strict=True):
        figures, changes = PositionFigures(sums, rows, everything), None
        if comparison := measurement.comparison:
            comparison = replace(comparison, decisions=Decisions(*map(int, sums.decisions)))
            measurement, changes = replace(measurement, comparison=comparison), figures.changes()
        parts = vars(measurement) | vars(figures.diagrams(labelling.names))
        results.append(Result(**parts, name=name, role=role, changes=changes, threshold=sums.threshold))
    places = {part.name: np.asarray(part.rows) for part in (parts_by_value(*by) if by else ())}
    slices = [Slice(name, len(own), tuple(measured(own))) for name, own in places.items() if first.bins[own].any()]
    slices.sort(key=lambda each: -each.measurements[main_places(roles)[-1]].metrics["nll"])
    return Results(
        labelling.task,
        len(rows),
        first.bins.shape[2],
        False,
        tuple(results),
        by and by[0],
        tuple(slices),
        (),
        positive_class=labelling.names[1] if first.has_positive_class else None,
        positions=int(first.bins[..., 0].sum()),
    )
