"""A model matched with a dataset: its preprocessing settled, its outputs named."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from ic_tool.backends.torch.model import Model
from ic_tool.backends.torch.network import Network
from ic_tool.backends.torch.readouts import OutputReadout
from ic_tool.commands.history import made_from
from ic_tool.commands.image_settings import pinning_flags
from ic_tool.commands.preprocessing import tokenizer_for, warn_of_ignored_settings, with_image_preprocessing
from ic_tool.commands.run import Run
from ic_tool.core.calibration import Calibration
from ic_tool.core.choices import Activation, Task
from ic_tool.core.errors import InputError, listing
from ic_tool.core.features import Features
from ic_tool.core.head import Head
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.core.preprocessing import Preprocessing
from ic_tool.core.progress import silent
from ic_tool.data.rows import Rows
from ic_tool.features.capture import Capturer, refuse_non_finite
from ic_tool.metrics.adjusted_loss import adjusted_losses
from ic_tool.pipeline.checks.inputs import check_feeding
from ic_tool.report.text import counted


@dataclass(frozen=True)
class Predictor:
    capturer: Capturer
    labelling: Labelling

    @property
    def network(self) -> Network:
        return self.capturer.network

    def features(self, rows: Rows, description: str, *, sharded: bool = False) -> Features:
        """With regression targets in the model's units."""
        targets = rows.targets(self.labelling)
        if self.labelling.target_std:
            mean, std = self._target_scale()
            targets = (targets - mean) / std
        return self.capturer.capture(rows, targets, description, sharded=sharded)

    def predictions(self, rows: Rows, features: Features, head: Head | None = None) -> Predictions:
        """From features that are not sharded."""
        head = head or self.network.head
        outputs = torch.empty(len(rows), head.outputs, dtype=torch.float64)
        for chunk in features:
            outputs[chunk.positions] = head.logits(chunk.features)
        return self.predictions_from(rows, outputs)

    def predictions_from(self, rows: Rows, outputs: Tensor) -> Predictions:
        refuse_non_finite(self.network.name, outputs, rows)
        if self.labelling.target_std:
            mean, std = self._target_scale()
            outputs = outputs * std + mean
        return Predictions(self.labelling.task, outputs, rows.targets(self.labelling))

    def predict(self, rows: Rows, description: str) -> Predictions:
        return self.predictions(rows, self.features(rows, description))

    def _target_scale(self) -> tuple[Tensor, Tensor]:
        labelling = self.labelling
        return torch.tensor(labelling.target_mean, dtype=torch.float64), torch.tensor(
            labelling.target_std, dtype=torch.float64
        )


def prepare(
    run: Run, models: Sequence[Model], calibrations: Sequence[Calibration | None], rows: Rows, spare: Callable[[], Rows]
) -> list[Predictor]:
    """`spare` gives rows that will not be reported on, should the preprocessing have to be searched for."""
    capturers = [
        prepare_capturer(run, model, own or made_from(model.checkpoint, calibrations), rows, spare)
        for model, own in zip(models, calibrations, strict=True)
    ]
    _require_alike(capturers, [counted(capturer.network.head.outputs, "output") for capturer in capturers])
    subjects = [
        Predictor(each, _labelling(run, each, known)) for each, known in zip(capturers, calibrations, strict=True)
    ]
    _require_alike(capturers, [f"a {subject.labelling.task} task" for subject in subjects])
    _require_alike(capturers, [subject.labelling.names for subject in subjects])
    if len(flags := {pinning_flags(images) for each in capturers if (images := each.preprocessing.images)}) > 1:
        run.messages.warn(
            f"The models get different preprocessing ({'; '.join(sorted(flags))}), which is part of any difference "
            "between them. Pass those flags to give them all the same."
        )
    return [_read_as_its_task(run, subject) for subject in subjects]


def _read_as_its_task(run: Run, subject: Predictor) -> Predictor:
    """A stated task may not be the one that the model's last step implies."""
    network, task = subject.network, subject.labelling.task
    activation = network.activation
    implied = (Task.BINARY, Task.MULTILABEL) if activation is Activation.SIGMOID else (Task.MULTICLASS,)
    if activation is Activation.NONE or task in implied:
        return subject
    if task is Task.REGRESSION:
        readout = OutputReadout((), network.head.outputs, f"its predictions pass through a {activation}")
        bare = replace(network, activation=Activation.NONE, readout=readout, tap=None)
        return replace(subject, capturer=replace(subject.capturer, network=bare))
    if task is not Task.MULTICLASS:
        raise InputError(f"{network.name}: ends in a softmax, so it picks one class a row. Use --task multiclass.")
    run.messages.warn(
        f"{network.name}: ends in a sigmoid, but as a multiclass model it is scored and calibrated by the softmax of "
        "its logits. Only its accuracy is that of its own outputs."
    )
    return subject


def prepare_capturer(
    run: Run, model: Model, calibration: Calibration | None, rows: Rows, spare: Callable[[], Rows]
) -> Capturer:
    run.messages.add(*model.messages)
    warn_of_ignored_settings(run)
    if run.dataset.kind == "images":
        capturer = with_image_preprocessing(run, model, calibration, rows, spare, partial(_row_losses, run))
    else:
        tokenizer = tokenizer_for(run, model, calibration) if run.dataset.kind == "text" else None
        capturer = run.capturer(model, Preprocessing(tokenizer=tokenizer), rows)
    return check_feeding(run, capturer, rows)


def _labelling(run: Run, capturer: Capturer, calibration: Calibration | None = None) -> Labelling:
    network, model = capturer.network, capturer.network.model
    recorded = (calibration and calibration.task) or model.task or (model.training and model.training.task) or None
    return run.dataset.labelling(
        outputs=network.head.outputs,
        activation=network.activation,
        model_classes=model.classes or (model.training and model.training.classes) or None,
        task=Task(run.settings.task) if run.settings.task else run.dataset.task or recorded,
    )


def _row_losses(run: Run, capturer: Capturer, rows: Rows) -> Tensor:
    subject = Predictor(replace(capturer, progress=silent) if len(rows) < 100 else capturer, _labelling(run, capturer))
    return adjusted_losses(subject.predict(rows, "Trying a preprocessing"))


def _require_alike(capturers: Sequence[Capturer], traits: Sequence[str | tuple[str, ...]]) -> None:
    for capturer, trait in zip(capturers, traits, strict=True):
        if trait != traits[0]:
            first, other = (
                each if isinstance(each, str) else f"the classes {listing(each)}" for each in (traits[0], trait)
            )
            raise InputError(
                f"{capturer.network.name}: has {other}, but {capturers[0].network.name} has {first}. "
                "Models that are compared or averaged must share their task, their classes and the order of those."
            )
