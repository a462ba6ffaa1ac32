"""The method: capture, check, fit, select, measure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from ic_tool.core import ranks
from ic_tool.core.features import Features
from ic_tool.core.head import Head
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits
from ic_tool.fit.calibrate_head import calibrate_head, check_options
from ic_tool.fit.options import FitOptions
from ic_tool.fit.result import Fit
from ic_tool.pipeline.batchnorm import Renormalise, Selected, with_batchnorm
from ic_tool.pipeline.capture_splits import capture_for_fitting
from ic_tool.pipeline.checks.predictions import check_predictions
from ic_tool.pipeline.checks.result import check_result
from ic_tool.pipeline.conformal import set_rows_aside, with_conformal_offset
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.measure import Entry, Measured, curve_of, measure
from ic_tool.pipeline.positions.stream import Member, Mixture, stream
from ic_tool.pipeline.predictor import Predictor
from ic_tool.pipeline.prior import check_prior, with_prior
from ic_tool.pipeline.threshold import moved_threshold


@dataclass(frozen=True)
class Calibrated:
    fit: Fit
    predictors: Sequence[Predictor]  # that the heads belong to: those given, or one with new BatchNorm statistics
    heads: Sequence[Head | None]  # None where nothing helped
    measured: Measured  # on the test rows: before, each stage, after
    train_rows: Rows | None = None  # those that shaped the result


def calibrate(
    context: Context, given: Predictor, splits: Splits, options: FitOptions, renormalise: Renormalise | None = None
) -> Calibrated:
    labelling, original, test = given.labelling, given.backend.head, splits.test
    if scale_only := given.backend.limit is not None:
        context.messages.note(f"{given.name}: can only be scaled, since {given.backend.limit}.")
    check_options(labelling.task, options, has_validation=splits.validation is not None, scale_only=scale_only)
    check_prior(context, labelling, splits.validation, test, movers=[given])
    splits, conformal_rows = set_rows_aside(context, given, splits)

    # Capture the head's inputs, and check that the rows suit the model.
    train, validation, train_rows = capture_for_fitting(context, given, splits, options)

    # Fit each candidate, and select one on the validation rows.
    fit = calibrate_head(
        labelling, original, train, validation, options, scale_only=scale_only, progress=context.progress
    )
    selected = plain = Selected(given, validation, ranks.agree(fit))
    if renormalise:
        selected = with_batchnorm(context, plain, splits, train_rows, options, renormalise)
    context.messages.add(*selected.fit.messages)

    # Move the bias to production's class shares, or to the intervals' coverage, and the threshold with it.
    @cache
    def test_features(of: Selected) -> Features:
        return (
            of.validation if of.validation and splits.test_is_validation else of.predictor.features(test, "Test rows")
        )

    predictor, held_out = (
        selected.predictor,
        (splits.validation or test, selected.validation or test_features(selected)),
    )
    fit, prior = with_prior(context, predictor, selected.fit, *held_out)
    fit = ranks.agree(with_conformal_offset(context, predictor, fit, conformal_rows) if conformal_rows else fit)
    head = fit.stages[-1].head if fit.stages else None

    def threshold_for(head: Head | None) -> float | None:
        if predictor.threshold is None or head is None:
            return predictor.threshold
        before, after = (predictor.predictions(*held_out, each) for each in (original, head))
        return moved_threshold(before, after, context.messages)

    # Measure on the test rows, which have influenced nothing.
    steps = [
        _Step(given.name, "original", plain, None, given.threshold),
        *(_Step(each.name, "stage", selected, each.head, threshold_for(each.head)) for each in fit.stages[:-1]),
        _Step(fit.chosen, "final", selected, head, threshold_for(head)),
    ]
    entries = _entries(context, test, test_features, steps)
    if not splits.test_is_validation:
        check_predictions(context, given, test, entries[0].predictions, fitting=False, doubts=False)
    heads = (predictor.backend.head, *fit.epochs)
    epochs = enumerate(predictor.predictions(test, test_features(selected), each) for each in heads)
    refit = fit.stages[selected is not plain].name if fit.epochs else None
    curves = [curve_of(refit, "epoch", epochs, context.bins, prior)] if refit else []
    measured = measure(context, entries, labelling, test, splits.in_sample, curves, prior)

    check_result(context, given, splits, selected.fit, measured)
    return Calibrated(fit, [predictor], [head], measured, train_rows if fit.used_training_rows else None)


@dataclass(frozen=True, eq=False)
class _Step:
    name: str
    role: str
    below: Selected
    head: Head | None
    threshold: float | None


def _entries(
    context: Context, rows: Rows, features: Callable[[Selected], Features], steps: Sequence[_Step]
) -> list[Entry]:
    """The last head is rounded as it will be stored."""
    if steps[0].below.predictor.labelling.position_axes:

        @cache
        def member(below: Selected, head: Head | None) -> Member:
            return Member(below.predictor, head and below.predictor.backend.with_head(head)[0])

        mixtures = [Mixture(each.name, each.role, [member(each.below, each.head)], each.threshold) for each in steps]
        return stream(context, rows, mixtures)
    entries: list[Entry] = []
    for step in steps:
        predictor = replace(step.below.predictor, threshold=step.threshold)
        if step.role != "final":
            predictions = predictor.predictions(rows, features(step.below), step.head)
        elif step.head:
            predictions = predictor.predictions_as_stored(rows, features(step.below), step.head)
        else:
            predictions = entries[0].predictions
        entries.append(Entry(step.name, step.role, predictions))
    return entries
