"""Before the labels arrive: whether production's inputs are like the labelled ones, and what the model expects."""

from dataclasses import replace

import numpy as np
import torch

from ic_tool.backends.backend import naming_source
from ic_tool.core.errors import InputError, listing
from ic_tool.core.messages import Doubt
from ic_tool.core.predictions import Predictions, Units
from ic_tool.data.rows import Rows
from ic_tool.data.splits import sample
from ic_tool.fit.prior import weighted_to
from ic_tool.metrics.drift import Drift, Move, clear_distance, distance_between
from ic_tool.metrics.gaps import compared_figures, gap_of
from ic_tool.metrics.outcomes import weigh
from ic_tool.metrics.results import Results
from ic_tool.pipeline.checks.label_shift import feature_distances
from ic_tool.pipeline.conformal import real_groups
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.variants import Variant, one_by_one
from ic_tool.tasks.cases import class_probabilities
from ic_tool.tasks.definition import FEWEST_ROWS
from ic_tool.tasks.table import task_of

_MOST_ROWS = 20_000  # of either side; they show a distance of a third of the least that counts


def drift_of(context: Context, variant: Variant, labelled: Rows, results: Results) -> Drift:
    """`results` are the variant's on the labelled rows."""
    model, everything = variant.members[0].predictor, context.dataset.unlabeled_rows()
    name = everything.sources[0].name
    if len(everything) < FEWEST_ROWS:
        raise InputError(f"{name}: {len(everything):,} rows are too few to show drift. Give {FEWEST_ROWS} or more.")
    sides = [
        sample(each, min(context.limit or _MOST_ROWS, _MOST_ROWS), context.seed) for each in (labelled, everything)
    ]
    with naming_source(name):
        features = [
            model.features(each, "Unlabelled rows" if place else "Labelled rows") for place, each in enumerate(sides)
        ]
        old, new = (replace(own := model.predict(each, ""), groups=real_groups(each, own)) for each in sides)
    # Rows that name no group are taken to repeat as the labelled ones do.
    alike = old.independent_rows / replace(old, groups=old.owners).independent_rows if sides[1].group_ids is None else 1
    old = weighted_to(results.prior, old)
    views = feature_distances((features[0], old), (features[1], new))
    moves = _moves(sides[0], sides[1], old, new) if old.owners is None else []
    looks = len(views) + len(moves)
    least = clear_distance(old.independent_rows, alike * new.independent_rows, looks)
    moved = sorted((each for each in moves if each.distance > least), key=lambda each: -each.distance)
    differs = bool(moved) or any(each > clear_distance(rows[0], alike * rows[1], looks) for each, rows in views)
    distance = max([*(each for each, _ in views), *(each.distance for each in moves)])
    if differs and not isinstance(context.prior, str):  # an estimated prior has its own check
        most = f", most of all in {listing([each.name for each in moved], 3)}" if moved else ""
        context.messages.doubt(
            Doubt.DRIFT,
            f"{name}: its inputs differ from the labelled rows{most} (Kolmogorov-Smirnov distance {distance:.2f}), so "
            "these figures need not hold for it. Label some of its rows, and calibrate on those.",
        )
    names, gap = compared_figures(result := results.subjects[-1]), gap_of(result, 1)
    caveat = (
        f"on the labelled rows it is {gap.verdict}"
        if gap.is_clear
        else "no labelled rows like these have checked it"
        if differs
        else None
    )
    today = one_by_one(context, sides[1], [variant], "Unlabelled rows")[0] if variant.members[1:] else new
    metric = names[1] if names else "mean_target"
    return Drift(name, len(everything), differs, distance, tuple(moved), metric, _expected(today, metric), caveat)


def _moves(labelled: Rows, unlabeled: Rows, *units: Units) -> list[Move]:
    weights = [weigh(np.ones(len(each)), each.relative_weights) for each in units]
    old, new = (each.sources[0].input_columns(each.positions) for each in (labelled, unlabeled))
    found = []
    for name in old.keys() & new.keys():
        known = [~np.isnan(each[name]) for each in (old, new)]
        if all(each.any() for each in known):
            values = [each[name][mask] for each, mask in zip((old, new), known, strict=True)]
            own = [each[mask] for each, mask in zip(weights, known, strict=True)]
            means = (float(np.average(each, weights=by)) for each, by in zip(values, own, strict=True))
            found.append(Move(name, distance_between(*values, *own), *means))
    return sorted(found, key=lambda each: each.name)


def _expected(rows: Predictions, metric: str) -> float:
    if not (task := task_of(rows)).has_classes:
        return rows.mean(task.point_predictions(replace(rows, targets=torch.zeros(len(rows), 1))).outputs.numpy())
    probabilities = class_probabilities(rows.task, rows.outputs)
    return float(
        np.mean([rows.mean(each.max(axis=1) if metric == "accuracy" else each[:, 1]) for each in probabilities])
    )
