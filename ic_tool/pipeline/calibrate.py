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
    heads: Sequence[Head | None]  # one for each predictor; None where nothing helped
    measured: Measured  # on the test rows: before, each stage, after
    train_rows: Rows | None = None  # those that shaped the result


def calibrate(context: Context, predictor: Predictor, splits: Splits, options: FitOptions) -> Calibrated:
    labelling, original, test = predictor.labelling, predictor.backend.head, splits.test
    if scale_only := predictor.backend.limit is not None:
        context.messages.note(f"{predictor.name}: can only be scaled, since {predictor.backend.limit}.")
    check_options(labelling.task, options, has_validation=splits.validation is not None, scale_only=scale_only)
    check_prior(context, labelling, splits.validation, test, movers=[predictor])
    splits, conformal_rows = set_rows_aside(context, predictor, splits)

    # Capture the head's inputs, and check that the rows suit the model.
    train, validation, train_rows = capture_for_fitting(context, predictor, splits, options)

    # Fit each candidate, and select one on the validation rows.
    selected = calibrate_head(
        labelling, original, train, validation, options, scale_only=scale_only, progress=context.progress
    )
    context.messages.add(*(selected := ranks.agree(selected)).messages)

    # Move the bias to production's class shares, or to the intervals' coverage, and the threshold with it.
    test_features = cache(
        lambda: validation if validation and splits.test_is_validation else predictor.features(test, "Test rows")
    )
    held_out = splits.validation or test, validation or test_features()
    fit, prior = with_prior(context, predictor, selected, *held_out)
    fit = ranks.agree(with_conformal_offset(context, predictor, fit, conformal_rows) if conformal_rows else fit)
    head = fit.stages[-1].head if fit.stages else None

    def threshold_for(head: Head | None) -> float | None:
        if predictor.threshold is None or head is None:
            return predictor.threshold
        before, after = (predictor.predictions(*held_out, each) for each in (original, head))
        return moved_threshold(before, after, context.messages)

    # Measure on the test rows, which have influenced nothing.
    steps = [(predictor.name, "original", None), *((each.name, "stage", each.head) for each in fit.stages[:-1])]
    steps.append((fit.chosen, "final", head))
    entries = _entries(context, predictor, test, test_features, [(*each, threshold_for(each[2])) for each in steps])
    if not splits.test_is_validation:
        check_predictions(context, predictor, test, entries[0].predictions, fitting=False, doubts=False)
    epochs = enumerate(predictor.predictions(test, test_features(), each) for each in (original, *fit.epochs))
    curves = [curve_of(fit.stages[0].name, "epoch", epochs, context.bins, prior)] if fit.epochs else []
    measured = measure(context, entries, labelling, test, splits.in_sample, curves, prior)

    check_result(context, predictor, splits, selected, measured)
    return Calibrated(fit, [head], measured, train_rows if fit.used_training_rows else None)


def _entries(
    context: Context,
    predictor: Predictor,
    rows: Rows,
    features: Callable[[], Features],
    steps: Sequence[tuple[str, str, Head | None, float | None]],
) -> list[Entry]:
    """Each step has a name, a role, a head and a threshold. The last head is rounded as it will be stored."""
    if predictor.labelling.position_axes:
        heads = [head and predictor.backend.with_head(head)[0] for _, _, head, _ in steps]
        members = {head: Member(predictor, head) for head in heads}
        return stream(
            context,
            rows,
            [
                Mixture(name, role, [members[head]], threshold)
                for (name, role, _, threshold), head in zip(steps, heads, strict=True)
            ],
        )
    entries: list[Entry] = []
    for name, role, head, threshold in steps:
        own = replace(predictor, threshold=threshold)
        if role != "final":
            entries.append(Entry(name, role, own.predictions(rows, features(), head)))
        else:
            entries.append(
                Entry(name, role, own.predictions_as_stored(rows, features(), head) if head else entries[0].predictions)
            )
    return entries
