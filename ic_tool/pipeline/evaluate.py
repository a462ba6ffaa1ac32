"""Scoring models, their ensemble, and MC Dropout, on the same rows."""

from collections.abc import Sequence
from dataclasses import replace

from ic_tool.core.messages import Doubt
from ic_tool.core.predictions import Predictions
from ic_tool.data.rows import Rows
from ic_tool.pipeline.checks.predictions import check_predictions
from ic_tool.pipeline.checks.prior import check_classes
from ic_tool.pipeline.checks.promise import check_promise
from ic_tool.pipeline.checks.readings import check_readings
from ic_tool.pipeline.checks.suitability import check_suitability
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.measure import Measured, curve_of, measure
from ic_tool.pipeline.predictor import Predictor
from ic_tool.pipeline.prior import find_prior
from ic_tool.pipeline.variants import Member, Variant, score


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
    for each in (*baselines, *models):
        check_readings(context, each, rows, None)
    judges = models if ensemble else models[-1:]
    prior = find_prior(context, judges, [each.backend.head for each in judges], rows, rescale=True)
    plain = [Variant.of(each, "baseline") for each in baselines]
    plain += [Variant.of(each, "original" if passes else "model") for each in models]
    shown, series = plain[: len(baselines)], list[tuple[str, str, dict[int, Variant]]]()
    for model, own in zip(models, plain[len(baselines) :], strict=True):
        sampled = {count: _with_dropout(model, count, is_last=count == passes[-1]) for count in passes}
        shown += [sampled[passes[-1]]] if passes and ensemble else [own, *sampled.values()]
        series += [(model.name, "passes", sampled)] * (len(passes) > 1)
    if ensemble:
        members = [each.members[0] for each in shown if each.role == "model"]
        shared = models[-1].decision if len({each.decision for each in models}) == 1 and not passes else None
        growing = {
            count: Variant(f"ensemble of {count}", "ensemble", members[:count], models[-1].threshold).deciding(shared)
            for count in range(1, len(members) + 1)
        }
        shown.append(growing[len(members)])
        series.append(("ensemble", "members", growing))

    # Those that only a check or a curve needs must not be taken for the reference, or for the result.
    hidden = [each for each in (*plain, *(each for *_, own in series for each in own.values())) if each not in shown]
    order = [*shown[:-1], *hidden, shown[-1]]
    scored = score(
        context, rows, [each if each in shown else replace(each, role="model") for each in order], keep=False
    )
    entries = dict(zip(order, scored, strict=True))
    for variant in plain:
        _check(context, variant.members[0].predictor, rows, entries[variant].predictions)
    check_classes(context, models[-1].labelling, scored[0].predictions)
    curves = [
        curve_of(name, axis, ((at, entries[each].predictions) for at, each in points.items()), context.bins, prior)
        for name, axis, points in series
    ]
    measured = measure(context, [entries[each] for each in shown], models[-1].labelling, rows, in_sample, curves, prior)
    check_promise(context, measured.results)
    return measured


def _with_dropout(model: Predictor, count: int, *, is_last: bool) -> Variant:
    name = f"{model.name}, {count} {'pass' if count == 1 else 'passes'}"
    return Variant(name, "model" if is_last else "stage", [Member(model, passes=count)], model.threshold)


def _check(context: Context, model: Predictor, rows: Rows, predictions: Predictions) -> None:
    check_predictions(context, model, rows, predictions, fitting=False)
    check_suitability(context, model, rows, predictions)
    outputs = predictions.typical().outputs
    if model.backend.limit and (outputs >= 0).all() and ((outputs.sum(1) - 1).abs() < 1e-2).all():
        context.messages.doubt(
            Doubt.MODEL,
            f"{model.name}: its outputs sum to 1, but no softmax was seen, so they are read as logits. "
            "If they are probabilities, end the model in torch.softmax, or return the logits.",
        )
