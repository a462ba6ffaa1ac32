"""Scoring models, their ensemble, and MC Dropout, on the same rows."""

from collections.abc import Sequence

import torch

from ic_tool.core import ranks
from ic_tool.core.messages import Doubt
from ic_tool.core.predictions import Predictions
from ic_tool.data.rows import Rows
from ic_tool.fit.mixture import growing_mixtures
from ic_tool.pipeline.checks.predictions import check_predictions
from ic_tool.pipeline.checks.readings import check_readings
from ic_tool.pipeline.checks.suitability import check_loss_by_position, check_suitability
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.measure import Entry, Measured, curve_of, measure, with_passes
from ic_tool.pipeline.positions.evaluate import score_positions
from ic_tool.pipeline.predictor import Predictor
from ic_tool.pipeline.prior import check_prior, find_prior
from ic_tool.tasks.table import task_of


def evaluate(
    context: Context,
    baselines: Sequence[Predictor],
    models: Sequence[Predictor],
    rows: Rows,
    *,
    in_sample: bool,
    ensemble: bool,
    passes: Sequence[int],
) -> Measured:
    """`passes` are the counts of MC Dropout passes to score, in rising order."""
    check_prior(context, models[-1].labelling, rows)
    for each in (*baselines, *models):
        check_readings(context, each, rows, None)
    if models[-1].labelling.position_axes:
        entries, curves = score_positions(context, baselines, models, rows, ensemble, passes)
        measured = measure(context, entries, models[-1].labelling, rows, in_sample, curves)
        results = {each.name: each for each in measured.results.results}
        for each in (each for each in (*baselines, *models) if each.name in results):
            check_loss_by_position(context, each, results[each.name])
        return measured
    judges = models if ensemble else models[-1:]
    prior = find_prior(context, judges, [each.backend.head for each in judges], rows, rescale=True)
    entries, curves = [Entry(each.name, "baseline", _predict(context, each, rows)) for each in baselines], []
    for model in models:
        sampled = _with_dropout(context, model, rows, passes) if passes else {}
        plain = _predict(context, model, rows)
        if not (passes and ensemble):
            entries.append(Entry(model.name, "original" if passes else "model", plain))
        for count in passes[-1:] if ensemble else passes:
            name = with_passes(model.name, count)
            entries.append(Entry(name, "model" if count == passes[-1] else "stage", sampled[count]))
        if len(passes) > 1:
            curves.append(curve_of(model.name, "passes", sampled.items(), context.bins, prior))
    if ensemble:
        mixtures = list(growing_mixtures([entry.predictions for entry in entries if entry.role == "model"]))
        entries.append(Entry(f"ensemble of {len(mixtures)}", "ensemble", mixtures[-1]))
        curves.append(curve_of("ensemble", "members", enumerate(mixtures, 1), context.bins, prior))
    return measure(context, entries, models[-1].labelling, rows, in_sample, curves, prior)


def _predict(context: Context, model: Predictor, rows: Rows) -> Predictions:
    predictions = model.predict(rows, f"Running {model.name}")
    check_predictions(context, model, rows, predictions, fitting=False)
    check_suitability(context, model, rows, predictions)
    outputs = predictions.outputs
    if model.backend.limit and (outputs >= 0).all() and ((outputs.sum(1) - 1).abs() < 1e-2).all():
        context.messages.doubt(
            Doubt.MODEL,
            f"{model.name}: its outputs sum to 1, but no softmax was seen, so they are read as logits. "
            "If they are probabilities, end the model in torch.softmax, or return the logits.",
        )
    return predictions


def _with_dropout(context: Context, model: Predictor, rows: Rows, passes: Sequence[int]) -> dict[int, Predictions]:
    """The mixture after each number of passes. Each count extends the one before."""
    mine, task = ranks.share(len(rows)), task_of(model.labelling)
    parts: dict[int, list[torch.Tensor]] = {count: [] for count in passes}
    with (
        model.backend.with_dropout(context.seed + 1_000_003 * ranks.index()) as logits,
        context.progress(f"MC Dropout, {passes[-1]} passes", len(mine)) as advance,
    ):
        for batch in model.capturer.batches(rows.take(torch.arange(mine.start, mine.stop))):
            mean = logits(batch)
            for count in range(1, passes[-1] + 1):
                mean = task.mix(mean, logits(batch), count) if count > 1 else mean
                parts.get(count, []).append(mean)
            advance(len(mean))
    outputs = {count: torch.cat([part for own in ranks.gather(parts[count]) for part in own]) for count in passes}
    return {count: model.predictions_from(rows, each) for count, each in outputs.items()}
