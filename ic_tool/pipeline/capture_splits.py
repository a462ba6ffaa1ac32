"""Capturing the rows that a fit needs, and no more, and checking that they suit the model."""

from dataclasses import replace

from ic_tool.core import ranks
from ic_tool.core.choices import Solver
from ic_tool.core.features import Features
from ic_tool.core.messages import Doubt
from ic_tool.core.predictions import Predictions
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits, sample
from ic_tool.fit.memorisation import training_rows_can_help
from ic_tool.fit.options import FitOptions
from ic_tool.pipeline.checks.inputs import list_unused
from ic_tool.pipeline.checks.leaks import check_overlap, without_held_out_copies
from ic_tool.pipeline.checks.predictions import check_predictions
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.predictor import Predictor
from ic_tool.tasks.table import task_of

_SAMPLE_ROWS = (500, 2000)


def capture_for_fitting(
    context: Context, predictor: Predictor, splits: Splits, options: FitOptions
) -> tuple[Features | None, Features | None, Rows | None]:
    """The features of the training and validation rows, and which training rows those are."""
    validation = held_out = None
    if splits.validation is not None:
        validation = predictor.features(splits.validation, "Validation rows")
        held_out = predictor.predict(splits.validation, "Validation rows")
        check_predictions(context, predictor, splits.validation, held_out, fitting=True)
        if splits.test_is_validation:
            return None, validation, None

    wanted = validation is None or options.needs_training_rows(scale_only=predictor.backend.limit is not None)
    if not wanted or splits.train is None:
        _check_memorised(context, predictor, held_out, None)
        check_overlap(context, splits)
        return None, validation, None

    list_unused(context, splits.train)
    for size in _SAMPLE_ROWS[
        len(splits.train) <= _SAMPLE_ROWS[-1] :
    ]:  # a few rows often show that the network has memorised them
        sampled = sample(splits.train, size, context.seed)
        features = predictor.features(sampled, "A sample of the training rows")
        is_useless = len(splits.train) > _SAMPLE_ROWS[-1] and _can_skip(predictor, options, features, validation)
        if is_useless:
            break
    trained_on = predictor.predict(sampled, "Training rows")
    check_predictions(context, predictor, sampled, trained_on, fitting=True, doubts=held_out is None)
    _check_memorised(context, predictor, held_out, trained_on)
    wanted_rows = splits.train
    if is_useless:
        context.messages.note(
            f"The network errs far less on {len(sampled):,} training rows than on held-out ones, as if it had "
            "memorised them, so the rest were not run.",
            "use_training_rows",
        )
        if options.mode == "auto":
            check_overlap(context, splits)
            return None, validation, None
        wanted_rows = sampled
    rows = (
        wanted_rows
        if validation is None
        else without_held_out_copies(context, splits.train, wanted_rows, splits.never_fitted)
    )
    if rows is None:
        return None, validation, None
    if len(rows) != len(sampled):
        features = predictor.matcher.capture(rows, "Training rows", sharded=True)
    return replace(features, groups=None, times=None), validation, rows


def _check_memorised(
    context: Context, predictor: Predictor, held_out: Predictions | None, trained_on: Predictions | None
) -> None:
    if held_out is None or held_out.owners is not None:  # most pixels are easy, seen or not
        return
    if task_of(held_out).looks_memorised(held_out, trained_on):
        context.messages.doubt(
            Doubt.UNSEEN,
            f"{context.dataset.name}: the held-out rows look memorised, since the model makes far fewer mistakes on "
            "them than it expects. A calibration on rows that it was trained on does not hold on new ones.",
        )


def _can_skip(predictor: Predictor, options: FitOptions, features: Features, validation: Features | None) -> bool:
    if validation is None or options.use_training_rows or options.l2 is not None or options.solver is Solver.SGD:
        return False
    return ranks.agree(
        not training_rows_can_help(task_of(predictor.labelling), predictor.backend.head, features, validation)
    )
