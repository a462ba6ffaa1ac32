"""A dataset: its splits, and what its spec says about them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ic_tool.core.choices import Activation, Split, Task
from ic_tool.core.errors import InputError, listing
from ic_tool.core.predictions import Labelling
from ic_tool.core.progress import Progress, silent
from ic_tool.data.labelling import ClassNamer, all_words, infer_task
from ic_tool.data.labels import Labels
from ic_tool.data.pixels import ImageSettings
from ic_tool.data.rows import Rows
from ic_tool.data.source import Kind, Source
from ic_tool.data.sources.array_files import open_arrays
from ic_tool.data.sources.arrays import ArraySource
from ic_tool.data.sources.class_folders import ClassFolders, split_folders
from ic_tool.data.sources.named_sets import NAMES, named_sources


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    sources: Mapping[Split, Source]
    warnings: list[str]  # grows as splits are read
    images: ImageSettings = field(default_factory=ImageSettings)
    task: Task | None = None
    classes: tuple[str, ...] | None = None
    paths: tuple[Path, ...] = ()  # the spec, and every file and folder that it names

    @property
    def given(self) -> frozenset[Split]:
        return frozenset(self.sources)

    @property
    def kind(self) -> Kind:
        return self._held_out_first[0].kind

    def split(self, split: Split) -> Rows:
        if split not in self.sources:
            raise InputError(f"{self.name}: has no {split} split, only {listing(sorted(self.sources))}.")
        return Rows.of(self.sources[split])

    def describe(self) -> Mapping[str, str]:
        return {}

    def labelling(
        self,
        *,
        outputs: int | None,
        activation: Activation = Activation.NONE,
        model_classes: Sequence[str] | None = None,
        task: Task | None = None,
    ) -> Labelling:
        labels = self._labels(outputs)
        task = task or self.task or infer_task(self.name, labels, outputs, activation)
        namer = ClassNamer(self.name, self.classes, tuple(model_classes or ()) or None, self.warnings)
        return Labelling(task, namer.names(labels, task, outputs))

    @property
    def _held_out_first(self) -> list[Source]:
        return [self.sources[split] for split in reversed(Split) if split in self.sources]

    def _labels(self, outputs: int | None) -> list[Labels]:
        """Of as few splits as show every class: listing the training rows can take long."""
        labels: list[Labels] = []
        for source in self._held_out_first:
            labels.append(source.labels)
            if outputs is not None and outputs > 1 and (not labels[0].words or len(all_words(labels)) >= outputs):
                break
        return labels


def open_dataset(reference: str, *, progress: Progress = silent) -> Dataset:
    warnings: list[str] = []
    path = Path(reference)
    if reference in NAMES:
        return Dataset(reference, named_sources(reference, warnings, progress), warnings)
    if path.is_dir():
        folders = split_folders(path) or {Split.TEST: path}
        return Dataset(reference, {split: ClassFolders(each, warnings) for split, each in folders.items()}, warnings)
    return Dataset(reference, {Split.TEST: ArraySource(reference, partial(open_arrays, path))}, warnings)
