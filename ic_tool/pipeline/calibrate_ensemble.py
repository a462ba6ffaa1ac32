"""One temperature for the mixture of several models."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from ic_tool.core import ranks
from ic_tool.core.choices import EnsembleLoss
from ic_tool.core.head import Head
from ic_tool.core.messages import note
from ic_tool.core.predictions import Predictions
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits
from ic_tool.fit.methods import TEMPERATURE
from ic_tool.fit.mixture import factor_near, growing_mixtures, mixture_temperature
from ic_tool.fit.options import FitOptions
from ic_tool.fit.result import Fit
from ic_tool.pipeline.checks.leaks import check_overlap
from ic_tool.pipeline.checks.predictions import check_predictions
from ic_tool.pipeline.checks.prior import check_classes
from ic_tool.pipeline.conclude import Calibrated, Choice, conclude
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.predictor import Predictor
from ic_tool.pipeline.prior import MOVED, find_prior, moved_to
from ic_tool.pipeline.threshold import moved_threshold
from ic_tool.pipeline.variants import Member, Variant, one_by_one
from ic_tool.tasks.classification import Classification
from ic_tool.tasks.table import task_of


def calibrate_ensemble(
    context: Context, members: Sequence[Predictor], splits: Splits, options: FitOptions, baseline: Predictor | None
) -> Calibrated:
    assert splits.validation is not None
    held_out = _predictions(context, members, splits.validation)
    for member, predictions in zip(members, held_out, strict=True):
        check_predictions(context, member, splits.validation, predictions, fitting=True)
    check_classes(context, members[0].labelling, held_out[0])
    check_overlap(context, splits)

    loss = EnsembleLoss.BRIER if options.brier else EnsembleLoss.LOG
    temperature, remarks = ranks.agree(mixture_temperature(held_out, loss))
    context.messages.add(*map(note, remarks))
    reason = (
        f"It minimises the mixture's {'Brier score' if loss is EnsembleLoss.BRIER else 'loss'} on the validation rows."
    )
    fit = Fit((), TEMPERATURE, "one temperature for every member", reason, temperature)
    if temperature == 1:
        fit = Fit.unchanged("No temperature helps.")

    if loss is EnsembleLoss.LOG and temperature != 1:
        _suggest_brier(context, held_out, temperature)

    heads = [member.backend.head.scaled(1 / temperature) for member in members]
    if prior := find_prior(context, members, heads, splits.validation, rescale=False):
        tempered = [replace(each, outputs=each.outputs / temperature) for each in held_out]
        heads = ranks.agree([moved_to(prior, *pair, rescale=False)[0] for pair in zip(heads, tempered, strict=True)])
        chosen = "prior" if temperature == 1 else f"{fit.chosen} + prior"
        fit = replace(
            fit, mode="vector" if temperature == 1 else fit.mode, chosen=chosen, reason=f"{fit.reason} {MOVED}"
        )

    old = new = members[0].threshold
    if old is not None:
        (*_, first), (*_, second) = map(
            growing_mixtures, (held_out, _predictions(context, members, splits.validation, heads))
        )
        new = moved_threshold(first, second, context.messages)
    name = f"ensemble of {len(members)}"
    variants = [
        Variant(name, "original", [*map(Member, members)], old),
        Variant(f"{name} + T{' + prior' * bool(prior)}", "final", [*map(Member, members, heads)], new),
    ]
    choice = Choice(fit, variants, 1, held_out, options.mode == "auto" and not prior, options.brier, prior)
    return conclude(context, splits, choice, baseline)


def _suggest_brier(context: Context, members: Sequence[Predictions], temperature: float) -> None:
    """Log loss punishes the rows that every member gets wrong, and so can leave the mixture under-confident."""

    def mixture(factor: float) -> Predictions:
        return deque(growing_mixtures([replace(each, outputs=each.outputs * factor) for each in members]), maxlen=1)[0]

    task = task_of(members[0])
    assert isinstance(task, Classification)
    own, floor = task.ece_and_floor(mixture(1 / temperature))
    if own > floor.high:
        ece = task.ece_and_floor(mixture(factor_near(members, EnsembleLoss.BRIER, 1 / temperature)))[0]
        if ece < own - (floor.high - floor.mean):
            context.messages.note(
                f"At the Brier score's temperature, ECE on the validation rows would be {ece:.3f} in place "
                f"of {own:.3f}, at a somewhat higher loss.",
                "loss",
            )


def _predictions(
    context: Context, members: Sequence[Predictor], rows: Rows, heads: Sequence[Head] = ()
) -> list[Predictions]:
    alone = [Variant.of(each, "stage", head) for each, head in zip_longest(members, heads)]
    return one_by_one(context, rows, alone, "Validation rows")
