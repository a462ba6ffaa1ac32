"""A dataset: its splits, and what its spec says about them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.choices import Activation, Split, Task
from ic_tool.core.deployment import (
    ALWAYS_IGNORED,
    CLASSIFIER_LOSSES,
    NO_GROUP,
    Columns,
    Deployment,
    RowColumns,
    TrainedLoss,
    parse_loss,
)
from ic_tool.core.errors import InputError, listing
from ic_tool.core.messages import Messages
from ic_tool.core.model_facts import ModelFacts
from ic_tool.core.predictions import Labelling
from ic_tool.core.preprocessing import TextSettings
from ic_tool.data.pixels import ImageSettings
from ic_tool.data.rows import Rows
from ic_tool.data.source import Kind, Source
from ic_tool.tasks.choose_task import choose_labelling
from ic_tool.tasks.labels import as_number
from ic_tool.tasks.naming import ClassNamer
from ic_tool.tasks.position_labels import TagList, label_positions
from ic_tool.tasks.table import task_of
from ic_tool.tasks.targets import LabelledRows

if TYPE_CHECKING:
    from ic_tool.data.spec import Scale


_MAPS_SAMPLED = 8


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    sources: Mapping[Split, Source]
    messages: Messages  # grows as splits are read
    images: ImageSettings = field(default_factory=ImageSettings)
    task: Task | None = None
    classes: tuple[str, ...] | None = None
    target_scale: "bool | Scale" = False
    paths: tuple[Path, ...] = ()  # the spec, and every file and folder that it names
    text: TextSettings = field(default_factory=TextSettings)
    deployment: Deployment = field(default_factory=Deployment)
    unlabeled: Source | None = None
    columns: Columns = field(default_factory=Columns)  # as flags state them, or did for the model's calibration
    names_its_split: bool = True  # a key or a name says which rows are held out
    found_group: str | None = None  # where none was named

    def __post_init__(self) -> None:
        for source in [*self.sources.values(), *([] if self.unlabeled is None else [self.unlabeled])]:
            group = None if self.deployment.group == NO_GROUP else self.deployment.group
            if self.found_group and source.has_column(self.found_group):
                group, source.group_was_found = self.found_group, True
            source.row_columns, source.is_labelled = replace(self.deployment, group=group), source is not self.unlabeled

    @property
    def given(self) -> frozenset[Split]:
        return frozenset(self.sources)

    @property
    def last_split(self) -> Split:
        return next(split for split in reversed(Split) if split in self.sources)

    @property
    def kind(self) -> Kind:
        return self._held_out_first[0].kind

    def split(self, split: Split) -> Rows:
        if split not in self.sources:
            raise InputError(f"{self.name}: has no {split} split, only {listing(sorted(self.sources))}.")
        source = self.sources[split]
        if source.kind != self.kind:
            raise InputError(
                f"{self.name}: {source.name} holds {source.kind}, but {self._held_out_first[0].name} holds "
                f"{self.kind}. Give every split in the same form."
            )
        return self._counted(source)

    def unlabeled_rows(self) -> Rows:
        """With whichever of the group and the weight they have."""
        assert self.unlabeled is not None
        source, wanted = self.unlabeled, self.unlabeled.row_columns
        if source.kind != self.kind:
            raise InputError(f"{source.name}: holds {source.kind}, but {self.name} holds {self.kind}. Give both alike.")
        group, weight = (
            name if name and source.has_column(name) else None for name in (wanted.group, wanted.sample_weight)
        )
        source.row_columns = RowColumns(group, None, weight)
        if wanted.sample_weight and not weight:
            self.messages.note(f'{source.name}: has no "{wanted.sample_weight}", so each of its rows counts the same.')
        return self._counted(source)

    def has_column(self, name: str) -> bool:
        return self._held_out_first[0].has_column(name)

    @property
    def ignored(self) -> tuple[int, ...]:
        return (ALWAYS_IGNORED, *(self.deployment.ignore or ()))

    def _counted(self, source: Source) -> Rows:
        rows = Rows.of(source)
        faults = {"a weight of 0": None if source.weights is None else source.weights == 0}
        faults["an ignored label"] = self._ignored_rows(source) if self._drops_rows and source.is_labelled else None
        for fault, mask in faults.items():
            if mask is not None and mask.any():
                self.messages.note(f"{source.name}: left out {int(mask.sum()):,} rows with {fault}.")
                rows = Rows((source,), rows.positions[~mask[rows.positions]])
                if not len(rows):
                    raise InputError(f"{source.name}: no row is left without {fault}. Check the labels, and --ignore.")
        return rows

    @cached_property
    def _drops_rows(self) -> bool:
        """Judged by the held-out rows, since the training rows' labels may be slow to read."""
        held_out = [
            source for split, source in self.sources.items() if split is not Split.TRAIN or len(self.given) == 1
        ]
        if any(source.has_label_maps for source in held_out):
            return False
        return bool(self.deployment.ignore) or any(self._ignored_rows(source).any() for source in held_out)

    def _ignored_rows(self, source: Source) -> NDArray[np.bool_]:
        """Of those with one label. Among quantities, -100 is one too."""
        labels = source.labels
        numbers = np.array([*map(as_number, labels.words)]) if labels.words and not labels.numbered else None
        values = labels.values[:, 0] if numbers is None or labels.sets else numbers[labels.values[:, 0]]
        if labels.values.shape[1] > 1 or labels.sets or not (found := np.isin(values, self.ignored)).any():
            return np.zeros(len(values), dtype=bool)
        are_classes = not (values[~found] < 0).any() and not (values[~found] % 1 > 0).any()
        return found if are_classes else np.isin(values, self.deployment.ignore or ())

    def describe(self) -> Mapping[str, str]:
        return self._held_out_first[0].describe()

    def labelling(
        self,
        *,
        outputs: int | None,
        activation: Activation = Activation.NONE,
        model_classes: Sequence[str] | None = None,
        task: Task | None = None,
    ) -> Labelling:
        if (source := self._held_out_first[0]).has_label_maps:
            raise InputError(
                f"{source.name}: the labels are one for each pixel or word, but the model gives one vector for a "
                "whole row. Give each row one class, one number or one vector of numbers; or choose another --head."
            )
        namer = ClassNamer(
            self.name, self._held_out_first, self.classes, tuple(model_classes or ()) or None, self.messages
        )
        labelling = replace(choose_labelling(namer, self._stated(task), outputs, activation), ignored=self.ignored)
        self._describe_gaps(labelling)
        return self._as_trained(labelling)

    def _stated(self, task: Task | None) -> Task | None:
        is_regression = parse_loss(self.deployment.loss or "log").name not in CLASSIFIER_LOSSES
        is_regression = is_regression or bool(self.target_scale or self.deployment.target_transform)
        return task or self.task or (Task.REGRESSION if is_regression else None)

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
                raise InputError(f"{self.name}: {given[0]} is for regression, not {labelling.task}. Remove it.")
            return labelling
        if self.deployment.loss and not is_regression:
            raise InputError(f"--loss {loss}: is for classifiers. Use squared, absolute, quantile:LEVELS or gaussian.")
        labelling = replace(labelling, loss=loss if is_regression else TrainedLoss(), target_transform=transform)
        labelling = task_of(labelling).named(labelling, self._held_out_first[0].labels.columns)
        if transform:
            self.messages.note(f"The model predicts the {transform} of the target, so the figures are in those units.")
        return self._scaled(labelling) if self.target_scale else labelling

    def position_labelling(
        self, facts: ModelFacts, outputs: int, activation: Activation, task: Task | None
    ) -> Labelling:
        """For a model with an output for each pixel or token."""
        source = self._held_out_first[0]
        if not source.has_label_maps and (source.labels.values.shape[1] == 1 or source.labels.sets):
            raise InputError(
                f"{source.name}: has one label a row, but the model gives scores for each pixel or token. Give masks, "
                "as {images: FOLDER, masks: FOLDER} in a spec; words with their tags; or labels of that shape."
            )
        tagged = [TagList(each.name, each.tags) for each in self._held_out_first if each.tags]
        namer = ClassNamer(self.name, tagged, self.classes, facts.classes or None, self.messages)
        first = [source.label_map(each) for each in range(0, len(source), max(1, len(source) // _MAPS_SAMPLED))]
        return self._as_trained(
            label_positions(namer, self._stated(task), facts, outputs, activation, first, self.ignored)
        )

    def _describe_gaps(self, labelling: Labelling) -> None:
        source = self._held_out_first[0]
        gaps = task_of(labelling).gaps(LabelledRows(source, np.arange(len(source))), labelling)
        if gaps.all():
            raise InputError(f"{source.name}: every label is missing or ignored. Check the labels, and --ignore.")
        if gaps.any():
            self.messages.note(f"{source.name}: {int(gaps.sum()):,} of {gaps.size:,} labels are missing or ignored.")

    def _scaled(self, labelling: Labelling) -> Labelling:
        from ic_tool.data.scales import target_scale

        has_targets = Split.TRAIN in self.given and not labelling.position_axes
        training = (lambda: self.split(Split.TRAIN).targets(labelling).numpy()) if has_targets else None
        scale = target_scale(self.name, self.target_scale, len(labelling.names), training)
        mean, std = task_of(labelling).output_scale(scale.mean, scale.std)
        return replace(labelling, target_mean=mean, target_std=std)

    @property
    def _held_out_first(self) -> list[Source]:
        return [self.sources[split] for split in reversed(Split) if split in self.sources]
