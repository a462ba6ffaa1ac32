"""Capturing the rows that a fit needs, and no more, and checking that they suit the model."""

from dataclasses import dataclass, replace

from ic_tool.commands.run import Run
from ic_tool.core import ranks
from ic_tool.core.choices import Mode, Solver
from ic_tool.core.features import Features
from ic_tool.core.predictions import Predictions
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits, sample
from ic_tool.fit.calibrate_head import needs_training_rows
from ic_tool.fit.memorisation import training_rows_can_help
from ic_tool.fit.options import FitOptions
from ic_tool.metrics.mismatch import looks_memorised
from ic_tool.pipeline.checks.inputs import list_unused
from ic_tool.pipeline.checks.leaks import check_training_copies, without_held_out_copies
from ic_tool.pipeline.checks.predictions import check_predictions
from ic_tool.pipeline.predictor import Predictor

_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class FittingRows:
    train: Features | None
    validation: Features | None
    train_rows: Rows | None


def capture_for_fitting(
    run: Run, subject: Predictor, splits: Splits, options: FitOptions, scale_only: bool
) -> FittingRows:
    validation = held_out = None
    if splits.validation is not None:
        validation = replace(subject.features(splits.validation, "Validation rows"), groups=splits.validation.groups)
        held_out = subject.predictions(splits.validation, validation)
        check_predictions(run, subject, splits.validation, held_out, fitting=True)
        if splits.test is splits.validation:
            return FittingRows(validation, validation, splits.validation)

    wanted = validation is None or needs_training_rows(options, scale_only)
    if not wanted or splits.train is None:
        _warn_if_memorised(run, held_out, None)
        warn_of_overlap(run, splits)
        return FittingRows(None, validation, None)

    list_unused(run, splits.train)
    sampled = sample(splits.train, _SAMPLE_ROWS, run.settings.seed)
    features = subject.features(sampled, "A sample of the training rows")
    trained_on = subject.predictions(sampled, features)
    check_predictions(run, subject, sampled, trained_on, fitting=True, doubts=held_out is None)
    _warn_if_memorised(run, held_out, trained_on)
    wanted_rows = splits.train
    if (
        len(sampled) < len(wanted_rows)
        and validation is not None
        and _can_skip(run, subject, options, features, validation)
    ):
        run.messages.note(
            f"The network errs far less on {len(sampled):,} training rows than on held-out ones, as if it had "
            "memorised them, so the rest were not run. --use-training-rows runs them."
        )
        if options.mode is Mode.AUTO:
            warn_of_overlap(run, splits)
            return FittingRows(None, validation, None)
        wanted_rows = sampled
    rows = (
        wanted_rows if validation is None else without_held_out_copies(run, splits.train, wanted_rows, splits.held_out)
    )
    if rows is None:
        return FittingRows(None, validation, None)
    if rows is not sampled:
        features = subject.features(rows, "Training rows", sharded=True)
    return FittingRows(features, validation, rows)


def warn_of_overlap(run: Run, splits: Splits) -> None:
    if splits.train is not None and splits.validation is not None and splits.test is not splits.validation:
        check_training_copies(run, splits.train, splits.held_out)


def _warn_if_memorised(run: Run, held_out: Predictions | None, trained_on: Predictions | None) -> None:
    if held_out is not None and (warning := looks_memorised(held_out, trained_on)):
        run.messages.warn(warning)


def _can_skip(run: Run, subject: Predictor, options: FitOptions, features: Features, validation: Features) -> bool:
    if run.settings.use_training_rows or options.l2 is not None or options.solver is Solver.SGD:
        return False
    return ranks.agree(not training_rows_can_help(subject.labelling.task, subject.network.head, features, validation))
