"""Capturing the rows that a fit needs, and no more, and checking that they suit the model."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ic_tool.core import ranks
from ic_tool.core.choices import Mode, Solver
from ic_tool.core.errors import InputError
from ic_tool.core.features import Features
from ic_tool.core.predictions import Predictions
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits, among, sample
from ic_tool.fit.calibrate_head import needs_training_rows
from ic_tool.fit.memorisation import training_rows_can_help
from ic_tool.fit.options import FitOptions
from ic_tool.metrics.mismatch import find_doubts, find_mismatch, looks_memorised
from ic_tool.workflows.run import Run
from ic_tool.workflows.subject import Subject

_SAMPLE_ROWS = 2000
_NOTABLE_OVERLAP = {"images": 0.01, "text": 0.01, "tensors": 0.05}  # short rows of numbers also agree by chance


@dataclass(frozen=True)
class FittingRows:
    train: Features | None
    validation: Features | None
    train_rows: Rows | None


def capture_for_fitting(
    run: Run, subject: Subject, splits: Splits, options: FitOptions, scale_only: bool
) -> FittingRows:
    validation = held_out = None
    if splits.validation is not None:
        validation = subject.features(splits.validation, "Validation rows")
        held_out = subject.predictions(splits.validation, validation)
        check_match(run, subject, held_out)
        if splits.test is splits.validation:
            return FittingRows(validation, validation, splits.validation)
    wanted = validation is None or needs_training_rows(options, scale_only)
    if not wanted or splits.train is None:
        _warn_if_memorised(run, held_out, None)
        warn_of_overlap(run, splits, None)
        return FittingRows(None, validation, None)

    rows = sample(splits.train, _SAMPLE_ROWS, run.settings.seed)
    features = subject.features(rows, "A sample of the training rows")
    trained_on = subject.predictions(rows, features)
    check_match(run, subject, trained_on, doubts=held_out is None)
    _warn_if_memorised(run, held_out, trained_on)
    if len(rows) < len(splits.train):
        if validation is not None and _can_skip(run, subject, options, features, validation):
            run.messages.note(
                f"The network has memorised its training rows, judged on {len(rows):,} of them, so the rest were "
                "not run. --use-training-rows runs them."
            )
        else:
            rows, features = splits.train, subject.features(splits.train, "Training rows", sharded=True)
    warn_of_overlap(run, splits, rows)
    is_useless = options.mode is Mode.AUTO and len(rows) < len(splits.train)
    return FittingRows(None, validation, None) if is_useless else FittingRows(features, validation, rows)


def check_match(run: Run, subject: Subject, predictions: Predictions, *, doubts: bool = True) -> None:
    """A refit would absorb a mistake in the data, and report it as a gain."""
    if mismatch := find_mismatch(predictions, subject.labelling):
        message = f"{subject.network.name} on {run.dataset.name}: {mismatch}"
        if not run.settings.allow_mismatch:
            raise InputError(f"{message} To calibrate all the same, pass --allow-mismatch.")
        run.messages.warn(message)
    elif doubts:
        for doubt in find_doubts(predictions):
            run.messages.warn(f"{subject.network.name}: {doubt}")


def warn_of_overlap(run: Run, splits: Splits, train: Rows | None) -> None:
    """`train` is as much of the training split as was read anyway."""
    if splits.validation is None or splits.in_sample:
        return
    validation, test = splits.validation.ids(), splits.test.ids()
    if (count := int(among(test, validation).sum())) > max(1, _NOTABLE_OVERLAP[run.dataset.kind] * len(test)):
        run.messages.warn(
            f"{count:,} test rows duplicate validation rows, so the figures flatter. Remove them from one."
        )
    if splits.train is not None:
        _warn_of_training_duplicates(run, splits.train, train, torch.cat([validation, test]))


def _warn_of_training_duplicates(run: Run, whole: Rows, read: Rows | None, held_out: Tensor) -> None:
    read = read or sample(whole, _SAMPLE_ROWS, run.settings.seed)
    count = int(among(held_out, read.ids()).sum())
    estimate = min(len(held_out), round(count * len(whole) / len(read)))
    if count and estimate >= _NOTABLE_OVERLAP[run.dataset.kind] * len(held_out):
        run.messages.warn(
            f"{'About ' if len(read) < len(whole) else ''}{estimate:,} of the {len(held_out):,} held-out rows "
            "duplicate training rows. Unless they agree by chance, remove them: the model is too sure of rows that it "
            "has seen, which skews both the calibration and its figures."
        )


def _warn_if_memorised(run: Run, held_out: Predictions | None, trained_on: Predictions | None) -> None:
    if held_out is not None and (warning := looks_memorised(held_out, trained_on)):
        run.messages.warn(warning)


def _can_skip(run: Run, subject: Subject, options: FitOptions, features: Features, validation: Features) -> bool:
    if run.settings.use_training_rows or options.l2 is not None or options.solver is Solver.SGD:
        return False
    return ranks.agree(not training_rows_can_help(subject.labelling.task, subject.network.head, features, validation))
