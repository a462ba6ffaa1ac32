"""A dataset: its splits, and what its spec says about them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ic_tool.core.choices import Activation, Split, Task
from ic_tool.core.errors import InputError, listing
from ic_tool.core.messages import Messages
from ic_tool.core.model_facts import ModelFacts
from ic_tool.core.predictions import Labelling
from ic_tool.core.preprocessing import TextSettings
from ic_tool.core.progress import Progress, silent
from ic_tool.data.pixels import ImageSettings
from ic_tool.data.references import SPEC_SUFFIXES, Resolver
from ic_tool.data.rows import Rows
from ic_tool.data.source import Kind, Source
from ic_tool.tasks.choose_task import choose_labelling
from ic_tool.tasks.naming import ClassNamer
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
        return Rows.of(source)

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
        task = task or self.task or (Task.REGRESSION if self.target_scale else None)
        namer = ClassNamer(
            self.name, self._held_out_first, self.classes, tuple(model_classes or ()) or None, self.messages
        )
        labelling = choose_labelling(namer, task, outputs, activation)
        return self._scaled(labelling) if self.target_scale else labelling

    def _scaled(self, labelling: Labelling) -> Labelling:
        from ic_tool.data.scales import target_scale

        if TASKS[labelling.task].has_classes:
            raise InputError(f'{self.name}: "target_scale" is for regression, not {labelling.task}. Remove it.')
        training = (lambda: self.split(Split.TRAIN).targets(labelling).numpy()) if Split.TRAIN in self.given else None
        scale = target_scale(self.name, self.target_scale, len(labelling.names), training)
        return replace(labelling, target_mean=scale.mean, target_std=scale.std)

    @property
    def _held_out_first(self) -> list[Source]:
        return [self.sources[split] for split in reversed(Split) if split in self.sources]


def open_dataset(
    reference: str, *, model: ModelFacts | None = None, progress: Progress = silent, messages: Messages | None = None
) -> Dataset:
    """`reference` is a name, one source or a YAML spec. A split is listed or read when it is first used."""
    if not reference.strip():
        raise InputError("--data is empty. Give a name such as cifar10, a folder, a file or a YAML spec.")
    messages, model = messages or Messages(), model or ModelFacts()
    if not reference.lower().endswith(SPEC_SUFFIXES):
        resolver = Resolver(reference, Path(), progress, messages, model)
        return Dataset(reference, resolver.sources(reference, {}), messages, paths=tuple(resolver.paths))

    from ic_tool.data.spec import read_spec

    path = Path(reference)
    spec = read_spec(path)
    resolver = Resolver(reference, path.parent, progress, messages, model, spec)
    named = {Split.TRAIN: spec.train, Split.VALIDATION: spec.validation, Split.TEST: spec.test}
    sources = resolver.sources(spec.dataset, {split: each for split, each in named.items() if each})
    images = ImageSettings(
        spec.images.mean,
        spec.images.std,
        spec.images.resize,
        spec.images.crop,
        spec.images.interpolation and spec.images.interpolation.value,
    )
    paths, text = (path, *resolver.paths), TextSettings()
    if spec.text:
        folder = path.parent / Path(spec.text.tokenizer or "").expanduser()
        tokenizer = str(folder) if spec.text.tokenizer and folder.is_dir() else spec.text.tokenizer
        text = TextSettings(tokenizer, spec.text.max_length)
    return Dataset(reference, sources, messages, images, spec.task, spec.classes, spec.table.target_scale, paths, text)
