"""What a model's outputs stand for on a dataset: their task, their names and their units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ic_tool.core.choices import Activation, Task
from ic_tool.core.deployment import CLASSIFIER_LOSSES, Deployment, TrainedLoss, parse_loss
from ic_tool.core.errors import InputError, listing
from ic_tool.core.messages import Messages
from ic_tool.core.model_facts import ModelFacts
from ic_tool.core.predictions import Labelling
from ic_tool.data.rows import Rows
from ic_tool.data.source import Source
from ic_tool.tasks.choose_task import choose_labelling, suited_task
from ic_tool.tasks.labels import Labels
from ic_tool.tasks.naming import ClassNamer
from ic_tool.tasks.position_labels import TagList, label_positions
from ic_tool.tasks.table import task_of
from ic_tool.tasks.targets import LabelledRows

if TYPE_CHECKING:
    from ic_tool.data.spec import Scale

_MAPS_SAMPLED = 8


@dataclass(frozen=True)
class OutputNamer:
    place: str
    sources: Sequence[Source]  # the held-out ones first
    training: Callable[[], Rows] | None
    classes: tuple[str, ...] | None  # as the user states them
    target_scale: "bool | Scale"
    deployment: Deployment
    ignored: tuple[int, ...]
    messages: Messages

    def for_rows(
        self, outputs: int | None, activation: Activation, model_classes: Sequence[str] | None, task: Task | None
    ) -> Labelling:
        if (source := self.sources[0]).has_label_maps:
            raise InputError(
                f"{source.name}: the labels are one for each pixel or word, but the model gives one vector for a "
                "whole row. Give each row one class, one number or one vector of numbers; or choose another --head."
            )
        namer = ClassNamer(self.place, self.sources, self.classes, tuple(model_classes or ()) or None, self.messages)
        labelling = replace(choose_labelling(namer, self._stated(task), outputs, activation), ignored=self.ignored)
        self._describe_gaps(labelling)
        return self._as_trained(labelling)

    def without_labels(
        self,
        recorded: Labelling | None,
        outputs: int,
        activation: Activation,
        model_classes: Sequence[str] | None,
        task: Task | None,
    ) -> Labelling:
        """As a calibration has recorded it. Without one, only what the model or the user states."""
        if recorded and self.classes in (None, recorded.names) and task in (None, recorded.task):
            if recorded.target_transform:
                self.messages.note(f"The predictions are of the {recorded.target_transform} of the target.")
            return recorded
        if recorded:
            raise InputError(
                f"The model was calibrated as {recorded.task}, with the outputs {listing(recorded.names)}, and it "
                "predicts as that. Leave out --task, --classes and --answers."
            )
        implied = (
            (Task.BINARY if outputs == 1 else Task.MULTILABEL) if activation is Activation.SIGMOID else Task.MULTICLASS
        )
        if not self._stated(task) and activation is Activation.NONE and len(model_classes or ()) == outputs > 1:
            self.messages.note(
                "The model's classes are taken as rivals, under a softmax. If they are not, pass --task."
            )
            task = Task.MULTICLASS
        if (task := self._stated(task) or (None if activation is Activation.NONE else implied)) is None:
            raise InputError("With no labels and no calibration, nothing says what the outputs are. Pass --task.")
        namer = ClassNamer(self.place, (), self.classes, tuple(model_classes or ()) or None, self.messages)
        task = suited_task(namer, task, outputs) or task
        return self._as_trained(Labelling(task, namer.names([Labels.blank(1)], task, outputs)))

    def _stated(self, task: Task | None) -> Task | None:
        has_loss = parse_loss(self.deployment.loss or "log").name not in CLASSIFIER_LOSSES
        return task or (Task.REGRESSION if has_loss or self.target_scale or self.deployment.target_transform else None)

    def _as_trained(self, labelling: Labelling) -> Labelling:
        """With a regression's loss and units."""
        transform, loss = self.deployment.target_transform, parse_loss(self.deployment.loss or "log")
        is_regression = loss.name not in CLASSIFIER_LOSSES
        if task_of(labelling).has_classes:
            settings = {
                '"target_scale"': self.target_scale,
                '"target_transform"': transform,
                f"--loss {loss}": is_regression,
            }
            if given := [name for name, value in settings.items() if value]:
                raise InputError(f"{self.place}: {given[0]} is for regression, not {labelling.task}. Remove it.")
            return labelling
        if self.deployment.loss and not is_regression:
            raise InputError(f"--loss {loss}: is for classifiers. Use squared, absolute, quantile:LEVELS or gaussian.")
        labelling = replace(labelling, loss=loss if is_regression else TrainedLoss(), target_transform=transform)
        labelling = task_of(labelling).named(labelling, self.sources[0].labels.columns)
        if transform:
            self.messages.note(f"The model predicts the {transform} of the target, so the figures are in those units.")
        return self._scaled(labelling) if self.target_scale else labelling

    def for_positions(self, facts: ModelFacts, outputs: int, activation: Activation, task: Task | None) -> Labelling:
        source = self.sources[0]
        if not source.has_label_maps and (source.labels.values.shape[1] == 1 or source.labels.sets):
            raise InputError(
                f"{source.name}: has one label a row, but the model gives scores for each pixel or token. Give masks, "
                "as {images: FOLDER, masks: FOLDER} in a spec; words with their tags; or labels of that shape."
            )
        tagged = [TagList(each.name, each.tags) for each in self.sources if each.tags]
        namer = ClassNamer(self.place, tagged, self.classes, facts.classes or None, self.messages)
        first = [source.label_map(each) for each in range(0, len(source), max(1, len(source) // _MAPS_SAMPLED))]
        return self._as_trained(
            label_positions(namer, self._stated(task), facts, outputs, activation, first, self.ignored)
        )

    def _describe_gaps(self, labelling: Labelling) -> None:
        source = self.sources[0]
        gaps = task_of(labelling).gaps(LabelledRows(source, np.arange(len(source))), labelling)
        if gaps.all():
            raise InputError(f"{source.name}: every label is missing or ignored. Check the labels, and --ignore.")
        if gaps.any():
            self.messages.note(f"{source.name}: {int(gaps.sum()):,} of {gaps.size:,} labels are missing or ignored.")

    def _scaled(self, labelling: Labelling) -> Labelling:
        from ic_tool.data.scales import target_scale

        rows = None if labelling.position_axes else self.training
        training = None if rows is None else lambda: rows().targets(labelling).numpy()
        scale = target_scale(self.place, self.target_scale, len(labelling.names), training)
        mean, std = task_of(labelling).output_scale(scale.mean, scale.std)
        return replace(labelling, target_mean=mean, target_std=std)
