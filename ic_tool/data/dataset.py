"""A dataset: its splits, and what its spec says about them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.boxes import SAVE_DETECTIONS
from ic_tool.core.choices import Activation, Split, Task
from ic_tool.core.deployment import ALWAYS_IGNORED, NO_GROUP, Columns, Deployment, RowColumns
from ic_tool.core.errors import InputError, listing
from ic_tool.core.messages import Messages
from ic_tool.core.model_facts import ModelFacts
from ic_tool.core.predictions import Labelling
from ic_tool.core.preprocessing import TextSettings
from ic_tool.core.prompts import Prompt
from ic_tool.data.outputs import OutputNamer
from ic_tool.data.pixels import ImageSettings
from ic_tool.data.rows import Rows
from ic_tool.data.source import Kind, Source
from ic_tool.tasks.labels import as_number
from ic_tool.tasks.table import TASKS

if TYPE_CHECKING:
    from ic_tool.data.spec import Scale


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
    recorded: Labelling | None = None  # by the model's calibration, for rows that have no labels to go by

    def __post_init__(self) -> None:
        for source in [*self.sources.values(), *([] if self.unlabeled is None else [self.unlabeled])]:
            group = None if self.deployment.group == NO_GROUP else self.deployment.group
            if self.found_group and source.has_column(self.found_group):
                group, source.group_was_found = self.found_group, True
            source.row_columns, source.is_labelled = replace(self.deployment, group=group), source is not self.unlabeled
            source.ignored = self.ignored

    @property
    def given(self) -> frozenset[Split]:
        return frozenset(self.sources)

    @property
    def last_split(self) -> Split:
        return next(split for split in reversed(Split) if split in self.sources)

    @property
    def kind(self) -> Kind:
        return self.held_out_first[0].kind

    @property
    def prompt(self) -> Prompt | None:
        return self.held_out_first[0].prompt

    def split(self, split: Split) -> Rows:
        if split not in self.sources:
            raise InputError(f"{self.name}: has no {split} split, only {listing(sorted(self.sources))}.")
        source = self.sources[split]
        if source.kind != self.kind:
            raise InputError(
                f"{self.name}: {source.name} holds {source.kind}, but {self.held_out_first[0].name} holds "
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

    def without_labels(self) -> "Dataset":
        """Its unlabelled rows, or else its last split, with every row kept."""
        source = self.sources[self.last_split] if self.unlabeled is None else self.unlabeled
        deployment = replace(self.deployment, group=None, time=None, sample_weight=None, prior=None)
        return replace(self, sources={Split.TEST: source}, unlabeled=source, deployment=deployment)

    def has_column(self, name: str) -> bool:
        return self.held_out_first[0].has_column(name)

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
                    raise InputError(
                        f"{source.name}: no row is left without {fault}. If this is a test set whose labels are not "
                        "published, give another split, such as the validation set. Otherwise check --ignore."
                    )
        return rows

    @cached_property
    def _drops_rows(self) -> bool:
        """Judged by the held-out rows, since the training rows' labels may be slow to read."""
        held_out = [
            source for split, source in self.sources.items() if split is not Split.TRAIN or len(self.given) == 1
        ]
        if any(source.has_label_maps for source in held_out):
            return False
        return bool(self.deployment.ignore) or any(
            source.labels.none or self._ignored_rows(source).any() for source in held_out
        )

    def _ignored_rows(self, source: Source) -> NDArray[np.bool_]:
        """Of those with one label. Among quantities, -100 is one too."""
        labels = source.labels
        if labels.none:
            return np.isin(labels.values[:, 0], (*self.ignored, *labels.none))
        numbers = np.array([*map(as_number, labels.words)]) if labels.words and not labels.numbered else None
        values = labels.values[:, 0] if numbers is None or labels.sets else numbers[labels.values[:, 0]]
        if labels.values.shape[1] > 1 or labels.sets or not (found := np.isin(values, self.ignored)).any():
            return np.zeros(len(values), dtype=bool)
        are_classes = not (values[~found] < 0).any() and not (values[~found] % 1 > 0).any()
        return found if are_classes else np.isin(values, self.deployment.ignore or ())

    def describe(self) -> Mapping[str, str]:
        return self.held_out_first[0].describe()

    def labelling(
        self,
        *,
        outputs: int | None,
        activation: Activation = Activation.NONE,
        model_classes: Sequence[str] | None = None,
        task: Task | None = None,
    ) -> Labelling:
        task = self._without_boxes(task)
        if not self.held_out_first[0].is_labelled:
            return self._namer.without_labels(self.recorded, outputs or 0, activation, model_classes, task)
        return self._namer.for_rows(outputs, activation, model_classes, task)

    def position_labelling(
        self, facts: ModelFacts, outputs: int, activation: Activation, task: Task | None
    ) -> Labelling:
        """For a model with an output for each pixel or token."""
        if not self.held_out_first[0].is_labelled:
            raise InputError(
                "The model gives an output at each pixel or word, and `predict` writes one line a row. Run it in your "
                "own code; `ictool inspect` shows the threshold to apply."
            )
        return self._namer.for_positions(facts, outputs, activation, self._without_boxes(task))

    def _without_boxes(self, task: Task | None) -> Task | None:
        if (task := task or self.task) and TASKS[task].finds_boxes:
            raise InputError(f"The task is {task}, but the model is no detector that ictool runs. {SAVE_DETECTIONS}")
        return task

    @property
    def _namer(self) -> OutputNamer:
        training = partial(self.split, Split.TRAIN) if Split.TRAIN in self.given else None
        stated = self.classes, self.target_scale, self.deployment, self.ignored
        return OutputNamer(self.name, self.held_out_first, training, *stated, self.messages)

    @property
    def held_out_first(self) -> list[Source]:
        return [self.sources[split] for split in reversed(Split) if split in self.sources]
