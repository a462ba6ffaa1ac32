"""From `--data`, a spec and the flags that stand for its keys, to a dataset."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from ic_tool.core.choices import Split
from ic_tool.core.deployment import NO_GROUP, Columns, Deployment
from ic_tool.core.errors import InputError
from ic_tool.core.messages import Messages
from ic_tool.core.model_facts import ModelFacts
from ic_tool.core.preprocessing import TextSettings
from ic_tool.core.progress import Progress, silent
from ic_tool.data.dataset import Dataset
from ic_tool.data.pixels import ImageSettings
from ic_tool.data.references import SPEC_SUFFIXES, Resolver, refuse_table_flags

_HELD_OUT = ("val", "dev", "test", "held", "hold", "calib")
_OTHER_WORDS = ("valu", "valv", "vall", "vale", "devi", "devo", "developer", "testim", "testos", "holdin", "holder")
_HELD_OUT_FOLDERS = ("val", "valid", "validation", "test")


@dataclass(frozen=True)
class Description:
    """What is said about the data, outside a spec."""

    deployment: Deployment = field(default_factory=Deployment)
    columns: Columns = field(default_factory=Columns)


def open_dataset(
    reference: str,
    *,
    model: ModelFacts | None = None,
    progress: Progress = silent,
    messages: Messages | None = None,
    stated: Description | None = None,
    recorded: Description | None = None,
    unlabeled: str | None = None,
    is_labelled: bool = True,
) -> Dataset:
    """`reference` is a name, one source or a YAML spec. A split is listed or read when it is first used.

    What is `stated` outranks the spec, which outranks what a calibration has `recorded`.
    """
    if not reference.strip():
        raise InputError("--data is empty. Give a name such as cifar10, a folder, a file or a YAML spec.")
    stated, recorded = stated or Description(), recorded or Description()
    resolver = Resolver(
        reference,
        Path(),
        progress,
        messages or Messages(),
        model or ModelFacts(),
        stated.columns,
        is_labelled=is_labelled,
    )
    if reference.lower().endswith(SPEC_SUFFIXES):
        return _from_spec(Path(reference), resolver, stated, recorded, unlabeled)
    deployment, columns = stated.deployment.over(recorded.deployment), stated.columns.over(recorded.columns)
    resolver = replace(resolver, columns=columns, row_columns=_as_columns(deployment))
    sources, extra = resolver.sources(reference, {}, unlabeled)
    return Dataset(
        reference,
        sources,
        resolver.messages,
        classes=columns.classes,
        paths=tuple(resolver.paths),
        deployment=deployment,
        unlabeled=extra,
        columns=columns,
        names_its_split=resolver.holds_splits(reference) or _sounds_held_out(reference),
    )


def _from_spec(
    path: Path, resolver: Resolver, stated: Description, recorded: Description, unlabeled: str | None
) -> Dataset:
    from ic_tool.data.boxes.yolo import is_data_yaml, yolo_sources
    from ic_tool.data.spec import read_spec

    if is_data_yaml(path):
        resolver.require_detector()
        refuse_table_flags(str(path), stated.columns)
        found, columns = yolo_sources(path, resolver.messages), stated.columns.over(recorded.columns)
        paths = (path, *(place for each in found.values() for place in each.read_from))
        dataset = Dataset(str(path), found, resolver.messages, classes=columns.classes, paths=paths, columns=columns)
        return replace(dataset, deployment=stated.deployment.over(recorded.deployment))
    spec = read_spec(path, resolver.messages)
    own = Deployment(
        **vars(spec.row_columns), prior=spec.prior, target_transform=spec.table.target_transform, ignore=spec.ignore
    )
    deployment = stated.deployment.over(own).over(recorded.deployment)
    columns = stated.columns.over(spec.left_open(recorded.columns))
    resolver = replace(resolver, folder=path.parent, spec=spec, columns=columns, row_columns=_as_columns(deployment))
    named = {Split.TRAIN: spec.train, Split.VALIDATION: spec.validation, Split.TEST: spec.test}
    unlabeled = _from_anywhere(unlabeled) if unlabeled else spec.unlabeled
    sources, extra = resolver.sources(spec.dataset, {split: each for split, each in named.items() if each}, unlabeled)
    images, text = spec.images, TextSettings()
    if spec.text:
        folder = path.parent / Path(spec.text.tokenizer or "").expanduser()
        tokenizer = str(folder) if spec.text.tokenizer and folder.is_dir() else spec.text.tokenizer
        text = TextSettings(tokenizer, spec.text.max_length)
    return Dataset(
        resolver.place,
        sources,
        resolver.messages,
        ImageSettings(images.mean, images.std, images.resize, images.crop, images.interpolation, images.exif),
        spec.task,
        columns.classes or spec.classes,
        spec.table.target_scale,
        (path, *resolver.paths),
        text,
        deployment,
        extra,
        columns,
        any(named.values()) or resolver.holds_splits(str(spec.dataset)) or _sounds_held_out(str(spec.dataset)),
    )


def _as_columns(deployment: Deployment) -> Deployment:
    return replace(deployment, group=None) if deployment.group == NO_GROUP else deployment


def _sounds_held_out(reference: str) -> bool:
    """Outer folders do not count: they are named for projects and people."""
    path = Path(reference)
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path.name).lower())
    is_named = (
        any(word.startswith(_HELD_OUT) and not word.startswith(_OTHER_WORDS) for word in words)
        or path.parent.name.lower() in _HELD_OUT_FOLDERS
    )
    return is_named and not any(word.startswith("train") for word in words)


def _from_anywhere(reference: str) -> str:
    """A flag's path is relative to the working folder, and a spec's paths to the spec."""
    is_module = ":" in reference and ".py:" not in reference and not Path(reference).exists()
    return reference if is_module else str(Path(reference).expanduser().absolute())
