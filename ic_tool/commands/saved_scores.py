"""`--scores`: the data holds a model's outputs, and a calibration is an affine map of those."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from ic_tool.backends.scores import LEAST_PROBABILITY, SavedScores, facts_of, identity, scores_in
from ic_tool.checkpoints.calibration_file import read_calibration, write_calibration
from ic_tool.commands.destinations import check_new
from ic_tool.commands.run import Run
from ic_tool.core.calibration import Calibration, HeadChange, TrainingRecord
from ic_tool.core.choices import ScoreKind, Task
from ic_tool.core.errors import InputError, listing
from ic_tool.core.files import Output
from ic_tool.core.head import Head
from ic_tool.core.messages import Doubt
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.core.preprocessing import Preprocessing
from ic_tool.data.rows import Rows
from ic_tool.pipeline.checks.inputs import list_unused
from ic_tool.pipeline.predictor import Predictor
from ic_tool.tasks.class_names import class_places
from ic_tool.tasks.labels import fold, sum_to_one
from ic_tool.tasks.table import task_of


class ScoreMaps:
    """The maps that were given, or with none, the scores as they stand."""

    def __init__(self, paths: Sequence[Path], kind: ScoreKind) -> None:
        self._kind, self.paths, self.facts = kind, list(paths), facts_of(kind)
        self.names = [*map(str, paths)] or [kind.value]
        self.calibrations: list[Calibration | None] = [_read_map(path, kind) for path in paths] or [None]
        self.trainings: list[TrainingRecord] = []

    def destinations(self, run: Run, output: Path | str | None, force: bool) -> Sequence[Path]:
        if output is None and not run.dataset.paths:
            return []
        name = f"{self.paths[0].stem}.calibrated" if self.paths else Path(run.dataset.name).stem
        path = Path(output or "", f"{name}.ictool") if output is None or Path(output).is_dir() else Path(output)
        if path.suffix != ".ictool":
            raise InputError(f'{path}: with --scores only the calibration is written. End the name in ".ictool".')
        check_new(path, self.paths, force)
        return [path]

    def prepare(self, run: Run, rows: Rows, spare: Callable[[], Rows], *, fitting: bool) -> list[Predictor]:
        if run.dataset.kind != "tensors":
            raise InputError(
                f"{run.dataset.name}: holds {run.dataset.kind}, not scores. Name a model, or drop --scores."
            )
        list_unused(run, rows)
        first = scores_in(next(rows.batches(1, Preprocessing())))
        labelling = self._labelling(run, rows, columns := first.shape[1])
        is_exact = first.dtype == torch.float32 and self._kind is not ScoreKind.PROBABILITIES
        is_softmax, dtype = task_of(labelling).loss.ignores_shift, torch.float32 if is_exact else torch.float64
        plain = SavedScores(self.names[0], self._kind, identity(columns), is_softmax, dtype)
        if fitting and plain.limit:
            raise InputError(f"{run.dataset.name}: no map is made, since {plain.limit}. Calibrate the model itself.")
        for split in run.dataset.given:
            _check_scores(run, run.dataset.split(split), plain, labelling, fitting and not run.allow_mismatch)
        predictors = []
        for name, known in zip(self.names, self.calibrations, strict=True):
            head = known.changes[0].new if known else plain.head
            if head.width != columns:
                raise InputError(f"{name}: maps {head.width:,} scores a row, but {run.dataset.name} has {columns:,}.")
            predictors.append(Predictor(run.capturer(replace(plain, name=name, head=head), Preprocessing()), labelling))
        return predictors

    def outputs(
        self, predictor: Predictor, head: Head | None, record: Calibration, rows: Rows, destination: Path, force: bool
    ) -> list[Output]:
        new, _ = predictor.backend.with_head(head or predictor.backend.head)
        record = replace(
            record, changes=(HeadChange("scores", identity(new.width), new, torch.float64),), scores=self._kind
        )
        return [Output(destination, partial(write_calibration, record), force)]

    def calibrated_copy(self, predictor: Predictor, head: Head | None, record: Calibration, rows: Rows) -> None:
        return None

    def _labelling(self, run: Run, rows: Rows, columns: int) -> Labelling:
        are_values, known = self._kind is ScoreKind.VALUES, self.calibrations[0]
        task = Task(run.settings.task) if run.settings.task else run.dataset.task or (known and known.task) or None
        task = task or (Task.REGRESSION if are_values else None)
        try:
            labelling = run.dataset.labelling(outputs=columns, model_classes=_classes_named_by_columns(rows), task=task)
        except InputError as error:
            if not (names := rows.sources[0].input_names(0)):
                raise
            raise InputError(
                f"{error} Here the model's outputs are the columns {listing(names)}; --features sets them."
            ) from error
        if task_of(labelling).has_classes == are_values:
            remedy = (
                "pass --scores logits or probabilities"
                if are_values
                else "pass --scores values, or --task for soft labels"
            )
            raise InputError(
                f"{run.dataset.name}: the task is {labelling.task}, which {self._kind} do not suit: {remedy}."
            )
        return labelling


def _read_map(path: Path, kind: ScoreKind) -> Calibration:
    calibration = read_calibration(path) if path.suffix == ".ictool" else None
    if calibration is None or calibration.scores is None:
        raise InputError(f"{path}: is no map of scores. With --scores, name no model, or a map that `calibrate` wrote.")
    if calibration.scores != kind:
        raise InputError(f"{path}: was fitted on {calibration.scores}. Give those, with --scores {calibration.scores}.")
    return calibration


def _classes_named_by_columns(rows: Rows) -> tuple[str, ...] | None:
    """Columns such as p_dog and p_cat give the classes' order, if each label is among them."""
    names, words = rows.sources[0].input_names(0), rows.sources[0].labels.words
    if len(names) == 1 and len(words) == 2:  # the column is that of the positive class
        named = [word for word in words if re.search(rf"(^|[\W_]){re.escape(fold(word))}$", fold(names[0]))]
        return (*(word for word in words if word != named[0]), named[0]) if len(named) == 1 else None
    shared = os.path.commonprefix(names)  # noqa: RUF071 (these are no paths)
    for cut in range(len(shared) + 1 if words and len(names) > 1 else 0):
        if (class_places(words, classes := tuple(name[cut:] for name in names)) >= 0).all():
            return classes
    return None


def _check_scores(run: Run, rows: Rows, backend: SavedScores, labelling: Labelling, fitting: bool) -> None:
    scores = torch.cat([scores_in(batch) for batch in rows.batches(backend.batch_size, Preprocessing())])
    if scores.shape[1] != backend.head.width:
        raise InputError(f"{rows.sources[0].name}: has {scores.shape[1]:,} scores a row, not {backend.head.width:,}.")
    is_outside = ((scores < 0) | (scores > 1 + 1e-6)).any(1)
    is_unsummed = ~torch.from_numpy(sum_to_one(scores.numpy())) & backend.is_softmax
    if backend.kind is ScoreKind.LOGITS and len(rows) >= 20 and not (is_outside | is_unsummed).any():
        run.messages.doubt(
            Doubt.INPUTS,
            f"{rows.sources[0].name}: its logits look like probabilities. If so, pass --scores probabilities.",
        )
    if backend.kind is not ScoreKind.PROBABILITIES:
        return
    if is_outside.any():
        place = rows.place(int(is_outside.nonzero()[0]))
        raise InputError(f"{place}: a probability is not between 0 and 1. Fix the row, or pass --scores logits.")
    if is_unsummed.any():
        row = int(is_unsummed.nonzero()[0])
        raise InputError(
            f"{rows.place(row)}: its probabilities sum to {float(scores[row].sum()):.4g}, not 1. Give a column for "
            "every class; or if each is a yes or a no of its own, pass --task multilabel."
        )
    is_certain = ((scores < LEAST_PROBABILITY) | ((scores >= 1) & (not backend.is_softmax))).any(1)
    if is_certain.any():
        certain = rows.take(is_certain)
        predictions = Predictions(labelling.task, backend.features(scores[is_certain]), certain.targets(labelling))
        fact = f"{rows.sources[0].name}: {len(certain):,} rows hold a probability of 0 or 1, which is moved by 2.2e-16."
        losses = task_of(labelling).nll(predictions.outputs, predictions.targets)
        if not len(wrong := (losses * (1 if backend.is_softmax else scores.shape[1]) > 36).nonzero()):
            run.messages.note(fact)
            return
        fault = (
            f"{fact} In {len(wrong):,}, such as {certain.place(int(wrong[0]))}, the label was given no chance: the "
            "true loss is infinite, and those rows would dominate a fit. Give unrounded probabilities; or, as for a "
            "forest's votes, use 0.99 * p + 0.01 / classes both here and in production."
        )
        if fitting:
            raise InputError(fault)
        run.messages.doubt(Doubt.INPUTS, fault)
