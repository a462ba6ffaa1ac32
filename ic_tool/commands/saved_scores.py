"""`--scores`: the data holds a model's outputs, and a calibration is an affine map of those."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from ic_tool.backends.scores import MOST_COLUMNS, SavedScores, facts_of, identity, scores_in
from ic_tool.checkpoints.calibration_file import read_calibration, write_calibration
from ic_tool.commands.destinations import check_new
from ic_tool.commands.fit_options import fit_options
from ic_tool.commands.prepare import require_same_labelling
from ic_tool.commands.run import Run
from ic_tool.commands.score_checks import check_scores
from ic_tool.commands.score_order import Order, order_for, own_classes
from ic_tool.core.calibration import Calibration, HeadChange, TrainingRecord
from ic_tool.core.choices import ScoreKind, Task
from ic_tool.core.deployment import Columns
from ic_tool.core.errors import InputError, listing
from ic_tool.core.files import Output
from ic_tool.core.head import Head
from ic_tool.core.messages import Doubt
from ic_tool.core.predictions import Labelling
from ic_tool.core.preprocessing import Preprocessing
from ic_tool.core.progress import silent
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits
from ic_tool.fit.methods import AUTO, TEMPERATURE
from ic_tool.fit.smoothing import fit_smoothing
from ic_tool.matching.rows import RowMatcher
from ic_tool.pipeline import calibrate as pipeline
from ic_tool.pipeline.checks.inputs import list_unused
from ic_tool.pipeline.conclude import Calibrated
from ic_tool.pipeline.other_features import OtherFeatures
from ic_tool.pipeline.predictor import Predictor
from ic_tool.tasks.table import task_of

_SMOOTHED = "So the map first smooths the probabilities."
_SMOOTH_THEM = "`ictool calibrate` fits a smoothing for them."


class ScoreMaps:
    """The maps that were given, or with none, the scores as they stand."""

    def __init__(self, paths: Sequence[Path], kind: ScoreKind) -> None:
        self._kind, self.paths, self.facts = kind, list(paths), facts_of(kind)
        self.names = [*map(str, paths)] or [kind.value]
        self.calibrations: list[Calibration | None] = [_read_map(path, kind) for path in paths] or [None]
        self.trainings: list[TrainingRecord] = []
        self._needs_smoothing = False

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
        for source in run.dataset.sources.values():
            source.has_masks = self._kind is ScoreKind.LOGITS
        list_unused(run, rows)
        pairs = zip(self.names, self.calibrations, strict=True)
        predictors = [self._predictor(run, rows, name, known, fitting) for name, known in pairs]
        require_same_labelling(predictors)
        return predictors

    def calibrated(
        self, run: Run, predictor: Predictor, splits: Splits, other: OtherFeatures | None, baseline: Predictor | None
    ) -> Calibrated:
        start = self._smoothed(predictor, splits.validation or splits.test) if self._needs_smoothing else predictor
        return pipeline.calibrate(run, start, splits, fit_options(run), baseline=baseline, unsmoothed=predictor)

    def _smoothed(self, predictor: Predictor, rows: Rows) -> Predictor:
        def smoothed(share: float) -> Predictor:
            backend = replace(_scores_of(predictor), smoothing=share)
            return predictor.with_capturer(replace(predictor.capturer, backend=backend, progress=silent))

        share = fit_smoothing(lambda share: smoothed(share).predict(rows, "Smoothing"))
        return replace(smoothed(share), threshold=predictor.threshold and (1 - share) * predictor.threshold + share / 2)

    def _predictor(self, run: Run, rows: Rows, name: str, known: Calibration | None, fitting: bool) -> Predictor:
        first, source = scores_in(next(rows.batches(1, Preprocessing()))), rows.sources[0]
        head = known.changes[0].new if known else identity(first.shape[1], to_scale=True)
        if head.width != first.shape[1]:
            named = f" ({listing(names)}). Name them with --features" if (names := source.input_names(0)) else ""
            raise InputError(
                f"{name}: maps {head.width:,} scores a row, but {source.name} has {first.shape[1]:,}{named}."
            )
        order = order_for(name, known, source, run.dataset.classes, run.messages) if known else Order(None)
        labelling = self._labelling(run, rows, head.width, order)
        is_exact = first.dtype == torch.float32 and self._kind is not ScoreKind.PROBABILITIES
        is_softmax, dtype = task_of(labelling).loss.ignores_shift, torch.float32 if is_exact else torch.float64
        is_asked = run.settings.mode not in (AUTO, TEMPERATURE) or run.prior or run.settings.l2 != AUTO
        if fitting and not known and (len(rows) >= head.width or is_asked or not is_softmax):
            head = identity(head.width)
        backend = SavedScores(name, self._kind, head, is_softmax, dtype, order.columns, order.is_reversed)
        if fitting and head.width > MOST_COLUMNS:
            raise InputError(f"{run.dataset.name}: no map is made, since {backend.limit}. Calibrate the model itself.")
        found = [check_scores(run.dataset.split(each), backend, labelling, run.messages) for each in run.dataset.given]
        has_masks, smoothing = any(each.has_masks for each in found), known.smoothing if known else 0.0
        if has_masks and known and not head.keeps_masks:
            raise InputError(
                f"{name}: mixes the scores, so a masked option of {run.dataset.name} would change the others. "
                "Fit a map on rows like these."
            )
        if not smoothing and (fault := next((each.no_chance for each in found if each.no_chance), None)):
            self._needs_smoothing = True
            say = run.messages.note if fitting else partial(run.messages.doubt, Doubt.INPUTS)
            say(f"{fault}. Their true loss is infinite, and counts as 36. {_SMOOTHED if fitting else _SMOOTH_THEM}")
        backend = replace(backend, has_masks=has_masks, smoothing=smoothing)
        return Predictor(RowMatcher(run.capturer(backend, Preprocessing()), labelling))

    def outputs(
        self, predictor: Predictor, head: Head | None, record: Calibration, rows: Rows, destination: Path, force: bool
    ) -> list[Output]:
        backend, names = _scores_of(predictor), predictor.labelling.names
        new, _ = backend.with_head(head or backend.head)
        columns, known = tuple(rows.sources[0].input_names(0)), self.calibrations[0]
        if backend.order or backend.is_reversed:
            columns = known.score_columns if known else ()
        if new.weight.ndim == 2:
            change = HeadChange("scores", identity(new.width), new, torch.float64)
        else:  # a matrix all the same, for the manual's recipe, but a small one
            old, zeros = torch.eye(new.width, dtype=torch.float16), torch.zeros(new.width)
            change = HeadChange(
                "scores", Head(old, zeros), Head(new.weight.float().diag(), zeros.clone()), torch.float32
            )
        record = replace(
            record,
            changes=(change,),
            scores=self._kind,
            classes=names if task_of(predictor.labelling).has_classes and not all(map(str.isdecimal, names)) else (),
            score_columns=columns if rows.sources[0].column_names()[:1] != ("column1",) else (),
            smoothing=backend.smoothing,
        )
        return [Output(destination, partial(write_calibration, record), force)]

    def calibrated_copy(self, predictor: Predictor, head: Head | None, record: Calibration, rows: Rows) -> None:
        return None

    def _labelling(self, run: Run, rows: Rows, columns: int, order: Order) -> Labelling:
        are_values, known = self._kind is ScoreKind.VALUES, self.calibrations[0]
        task = Task(run.settings.task) if run.settings.task else run.dataset.task or (known and known.task) or None
        task = task or (Task.REGRESSION if are_values else None)
        dataset, is_moved = run.dataset, bool(order.columns or order.is_reversed)
        if is_moved and dataset.classes and dataset.classes != order.classes:  # they name the data's columns
            if not rows.sources[0].labels.words:
                raise InputError(
                    f"{dataset.name}: its classes are in another order than the map's, and its labels are numbers. "
                    f"Put the scores and the labels in the map's order: {listing(order.classes or ())}."
                )
            dataset = replace(dataset, classes=None)
        classes = order.classes or (None if is_moved else own_classes(rows.sources[0]))
        try:
            labelling = dataset.labelling(outputs=columns, model_classes=classes, task=task)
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
        names = rows.sources[0].input_names(0)
        if len(names) > 1 and not (classes or dataset.classes or are_values):
            run.messages.note(f"{dataset.name}: the scores are {listing(names)}, taken in that order.")
        return labelling


def _scores_of(predictor: Predictor) -> SavedScores:
    assert isinstance(predictor.backend, SavedScores)
    return predictor.backend


def _read_map(path: Path, kind: ScoreKind) -> Calibration:
    calibration = read_calibration(path) if path.suffix == ".ictool" else None
    if calibration is None or calibration.scores is None:
        raise InputError(f"{path}: is no map of scores. With --scores, name no model, or a map that `calibrate` wrote.")
    if calibration.scores != kind:
        raise InputError(f"{path}: was fitted on {calibration.scores}. Give those, with --scores {calibration.scores}.")
    # The columns that its model read are not those of a table of scores.
    return (
        replace(calibration, columns=Columns(classes=calibration.columns.classes)) if calibration.model else calibration
    )
