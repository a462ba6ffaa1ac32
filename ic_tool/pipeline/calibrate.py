"""The method: capture, check, fit, select, measure."""

from ic_tool.core import ranks
from ic_tool.core.head import Head
from ic_tool.data.splits import Splits
from ic_tool.fit.calibrate_head import calibrate_head
from ic_tool.fit.options import FitOptions
from ic_tool.pipeline.capture_splits import capture_for_fitting
from ic_tool.pipeline.conclude import Calibrated, Choice, conclude
from ic_tool.pipeline.conformal import set_rows_aside, with_conformal_offset
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.measure import curve_of
from ic_tool.pipeline.other_features import OtherFeatures, Selected, better_of
from ic_tool.pipeline.predictor import Predictor
from ic_tool.pipeline.prior import with_prior
from ic_tool.pipeline.threshold import moved_threshold
from ic_tool.pipeline.variants import Member, Variant


def calibrate(
    context: Context,
    given: Predictor,
    splits: Splits,
    options: FitOptions,
    *,
    other: OtherFeatures | None = None,
    baseline: Predictor | None = None,
    unsmoothed: Predictor | None = None,
) -> Calibrated:
    """`unsmoothed` is the original, where `given` has a smoothing before its head."""
    labelling, original, test = given.labelling, given.backend.head, splits.test
    scale_only = given.backend.limit is not None
    splits, conformal_rows = set_rows_aside(context, given, splits)

    # Capture the head's inputs, and check that the rows suit the model.
    train, validation, train_rows = capture_for_fitting(context, given, splits, options)

    # Fit each candidate, and select one on the validation rows.
    fit = calibrate_head(
        labelling, original, train, validation, options, scale_only=scale_only, progress=context.progress
    )
    selected = plain = Selected(given, ranks.agree(fit))
    if other and splits.validation:
        selected = better_of(context, plain, other, splits.validation, train_rows, options)
    if is_smoothed := unsmoothed not in (None, given):
        selected = selected._replace(fit=selected.fit.after("smoothing", original, "smoothing"))
    context.messages.add(*selected.fit.messages)

    # Move the bias to production's class shares, or to the intervals' coverage, and the threshold with it.
    predictor, held_out = selected.predictor, splits.validation or test
    fit, prior = with_prior(context, predictor, selected.fit, held_out)
    fit = ranks.agree(with_conformal_offset(context, predictor, fit, conformal_rows) if conformal_rows else fit)
    head = fit.stages[-1].head if fit.stages else None

    def threshold_for(head: Head | None) -> float | None:
        if predictor.threshold is None or head is None:
            return predictor.threshold
        before, after = (predictor.predict(held_out, "Validation rows", each) for each in (original, head))
        return moved_threshold(before, after, context.messages)

    variants = [
        Variant(given.name, "original", [Member(unsmoothed or given)], (unsmoothed or given).threshold),
        *(
            Variant(each.name, "stage", [Member(predictor, each.head)], threshold_for(each.head))
            for each in fit.stages[:-1]
        ),
        Variant(fit.chosen, "final", [Member(predictor, head)], threshold_for(head)),
    ]
    heads = (predictor.backend.head, *fit.epochs)
    epochs = enumerate(predictor.predict(test, "Test rows", each) for each in heads)
    refit = fit.stages[selected is not plain].name if fit.epochs else None
    choice = Choice(
        fit,
        variants,
        len(selected.fit.stages),
        [given.predict(splits.validation, "Validation rows")] if splits.validation else [],
        options.is_automatic and not prior and not conformal_rows,
        options.brier,
        prior,
        [curve_of(refit, "epoch", epochs, context.bins, prior)] if refit else [],
        train_rows if fit.used_training_rows else None,
        int(is_smoothed),
    )
    return conclude(context, splits, choice, baseline)
