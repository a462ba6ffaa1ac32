"""Scoring models, their ensemble, and MC Dropout, at every position of the same rows."""

from collections.abc import Sequence

import numpy as np
import torch

from ic_tool.core.curves import Curve
from ic_tool.core.predictions import Predictions
from ic_tool.data.rows import Rows
from ic_tool.metrics.position_figures import PositionFigures
from ic_tool.pipeline.checks.predictions import check_predictions
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.measure import Entry, with_passes
from ic_tool.pipeline.positions.stream import Member, Mixture, stream
from ic_tool.pipeline.predictor import Predictor

_CURVED = ("nll", "accuracy", "ece", "mean_confidence", "miou")


def score_positions(
    context: Context,
    baselines: Sequence[Predictor],
    models: Sequence[Predictor],
    rows: Rows,
    ensemble: bool,
    passes: Sequence[int],
) -> tuple[list[Entry], list[Curve]]:
    shown = [Mixture(each.name, "baseline", [Member(each)], each.threshold) for each in baselines]
    series: list[tuple[str, str, dict[int, Mixture]]] = []
    for model in models:
        runs = [Member(model, dropout_pass=number) for number in range(max(passes, default=0))]
        sampled = {
            count: Mixture(
                with_passes(model.name, count),
                "model" if count == passes[-1] else "stage",
                runs[:count],
                model.threshold,
            )
            for count in passes
        }
        if not (passes and ensemble):
            shown.append(Mixture(model.name, "original" if passes else "model", [Member(model)], model.threshold))
        shown += [sampled[count] for count in (passes[-1:] if ensemble else passes)]
        series += [(model.name, "passes", sampled)] * (len(passes) > 1)
    if ensemble:
        parts = [each for each in shown if each.role == "model"]
        growing = {
            count: Mixture(
                f"ensemble of {count}",
                "ensemble",
                [run for each in parts[:count] for run in each.members],
                parts[-1].threshold,
            )
            for count in range(1, len(parts) + 1)
        }
        shown.append(growing[len(parts)])
        series.append(("ensemble", "members", growing))
    hidden = [each for _, _, points in series for each in points.values() if each not in shown]
    order = [*shown[:-1], *hidden, shown[-1]]
    entries = dict(zip(order, stream(context, rows, order), strict=True))
    for mixture in shown:
        if len(mixture.members) == 1 and mixture.members[0].dropout_pass is None:
            check_predictions(context, mixture.members[0].predictor, rows, entries[mixture].predictions, fitting=False)
    curves = [
        _curve(name, axis, {at: entries[each] for at, each in points.items()}, rows) for name, axis, points in series
    ]
    return [entries[each] for each in shown], curves


def _curve(name: str, axis: str, points: dict[int, Entry], rows: Rows) -> Curve:
    empty, figures = torch.empty(len(rows), 0), []
    for entry in points.values():
        assert entry.sums is not None
        weighted = Predictions(entry.predictions.task, empty, empty, torch.arange(len(rows)), rows.weights)
        figures.append(PositionFigures(entry.sums, weighted, np.arange(len(rows))).evidence(0, whole=False).metrics)
    return Curve(name, axis, tuple(points), {metric: tuple(each[metric] for each in figures) for metric in _CURVED})
