"""The datasets that go by a name."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ic_tool.core.choices import Split
from ic_tool.core.errors import InputError, first_line
from ic_tool.core.messages import Messages
from ic_tool.core.progress import Progress
from ic_tool.data.source import Source
from ic_tool.data.sources.array_files import Arrays
from ic_tool.data.sources.arrays import ArraySource
from ic_tool.data.sources.class_folders import ClassFolders, split_folders
from ic_tool.data.sources.poker import HANDS, poker_source

_SILENT_SERVER_SECONDS = 30


@dataclass(frozen=True)
class _TorchvisionSet:
    class_name: str
    folder: str  # what torchvision makes under its root


_TORCHVISION_SETS = {
    "cifar10": _TorchvisionSet("CIFAR10", "cifar-10-batches-py"),
    "cifar100": _TorchvisionSet("CIFAR100", "cifar-100-python"),
    "mnist": _TorchvisionSet("MNIST", "MNIST/raw"),
    "fashion-mnist": _TorchvisionSet("FashionMNIST", "FashionMNIST/raw"),
}
NAMES = (*_TORCHVISION_SETS, "poker")


def data_root() -> Path:
    if root := os.environ.get("ICTOOL_DATA_ROOT"):
        return Path(root).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("ictool") / "data"


def named_sources(name: str, messages: Messages, progress: Progress) -> dict[Split, Source]:
    if name == "poker":
        return {split: poker_source(split) for split in HANDS}
    folder = data_root() / name
    if folder.is_dir() and (folders := split_folders(folder)):
        return {split: ClassFolders(path, messages) for split, path in folders.items()}
    return {split: _torchvision_source(name, split, progress) for split in (Split.TRAIN, Split.TEST)}


def _torchvision_source(name: str, split: Split, progress: Progress) -> Source:
    def arrays() -> Arrays:
        dataset = _load(name, split is Split.TRAIN, progress)
        return {
            "x": partial(np.asarray, dataset.data),
            "y": partial(np.asarray, dataset.targets),
            "classes": partial(np.asarray, dataset.classes),
        }

    return ArraySource(f"{name} {split}", arrays, named_classes=name != "mnist")


def _load(name: str, train: bool, progress: Progress) -> Any:
    from filelock import FileLock
    from torchvision import datasets

    root, known = data_root(), _TORCHVISION_SETS[name]
    build = partial(getattr(datasets, known.class_name), train=train)
    for place in (root, root / name):
        with suppress(Exception):  # absent or damaged: fetching it again fixes both
            return build(place)
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f".{name}.lock"), progress(f"Downloading {name}", None), _impatient():
            return build(root, download=True)
    except Exception as error:  # the network, the disk, or a checksum
        raise InputError(
            f"{name}: is not in {root}, and could not be downloaded ({first_line(error).rstrip(':')}). Put its images "
            f"in {root / name}/train/<class>/ and {root / name}/test/<class>/, or torchvision's files in "
            f"{root / known.folder}/, or set ICTOOL_DATA_ROOT to the folder that has them."
        ) from error


@contextmanager
def _impatient() -> Iterator[None]:
    """torchvision would wait on a silent server for ever, and standard output is for results."""
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_SILENT_SERVER_SECONDS)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        socket.setdefaulttimeout(timeout)
