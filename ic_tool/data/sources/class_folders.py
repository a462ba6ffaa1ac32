"""A folder that holds one folder of images for each class, in the order of torchvision's ImageFolder."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
from torch import Tensor

from ic_tool.core.choices import Split
from ic_tool.core.errors import InputError, listing
from ic_tool.core.hashing import Hashes
from ic_tool.core.messages import Message, Messages, note, warning
from ic_tool.core.preprocessing import Preprocessing
from ic_tool.data.pixels import image_steps
from ic_tool.data.source import ImageShape, Kind, Positions, Source
from ic_tool.data.sources.image_files import IMAGE_SUFFIXES, ImageFiles
from ic_tool.tasks.labels import Labels

SPLIT_NAMES = {
    "train": Split.TRAIN,
    "training": Split.TRAIN,
    "val": Split.VALIDATION,
    "valid": Split.VALIDATION,
    "validation": Split.VALIDATION,
    "test": Split.TEST,
    "testing": Split.TEST,
}
_NOT_ROWS = (".txt", ".md", ".csv", ".json", ".xml", ".yaml", ".yml", ".log", "license", "readme")
_STRAY_NAMES = frozenset({"thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "icon\r"})


class ClassFolders(Source):
    def __init__(self, folder: Path, messages: Messages) -> None:
        self.name = str(folder)
        self._messages = messages

    @property
    def kind(self) -> Kind:
        return "images"

    @property
    def labels(self) -> Labels:
        return self._listing[1]

    def read(self, positions: Positions, preprocessing: Preprocessing) -> Tensor:
        return self._files.read(positions, image_steps(self.name, preprocessing))

    def ids(self, positions: Positions) -> Hashes:
        return self._files.hashes(positions)

    def input_hashes(self, positions: Positions) -> Hashes:
        return self._files.hashes(positions)

    @property
    def reading(self) -> str:
        return self._files.reading

    def place(self, position: int) -> str:
        return self._listing[0][position]

    def image_shape(self, positions: Positions) -> ImageShape | None:
        return self._files.shape(positions)

    @cached_property
    def _files(self) -> ImageFiles:
        return ImageFiles(self.name, self._listing[0], self.place, self._messages)

    @cached_property
    def _listing(self) -> tuple[list[str], Labels]:
        entries = _entries(self.name)
        classes = [entry for entry in entries if entry.is_dir()]
        left_out = [entry.path for entry in entries if not entry.is_dir() and _is_image(entry.name)]
        paths: list[str] = []
        counts = []
        for folder in classes:
            before = len(paths)
            for _, files in sorted(_walk(folder.path, ())):
                for path in files:
                    (paths if _is_image(path) else left_out).append(path)
            counts.append(len(paths) - before)
        if not paths:
            raise InputError(
                f"{self.name}: has no images in class folders. Lay them out as {Path(self.name, 'cat', '1.jpg')}, or "
                "list their paths and labels in a table."
            )
        if left_out:
            self._messages.add(_left_out(self.name, left_out))
        codes = np.repeat(np.arange(len(classes)), counts)
        return paths, Labels(codes[:, None], tuple(folder.name for folder in classes))


def split_folders(folder: Path) -> dict[Split, Path]:
    """The train/, val/ and test/ of a folder that is laid out so. A class that is named "train" holds no folders."""
    found: dict[Split, Path] = {}
    folders = [entry for entry in _entries(str(folder)) if entry.is_dir()]
    for entry in folders:
        split = SPLIT_NAMES.get(entry.name.lower())
        if split is None or not any(each.is_dir() for each in _entries(entry.path)):
            continue
        if split in found:
            raise InputError(
                f"{folder}: both {found[split].name}/ and {entry.name}/ could be the {split} split. "
                "Name each split's folder in a spec."
            )
        found[split] = Path(entry.path)
    return found


def _left_out(folder: str, paths: list[str]) -> Message:
    text = f"{folder}: left out, as not images or in no class folder: {listing(paths, 3)}."
    if all(path.lower().endswith(_NOT_ROWS) for path in paths):
        return note(text)
    return warning(f"{text} If they are rows, save them as PNG or JPEG in a class's folder; if not, move them away.")


def _is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def _walk(folder: str, above: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
    real = os.path.realpath(folder)
    if real in above:
        raise InputError(f"{folder}: links back to a folder that holds it. Remove the link.")
    files = []
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _walk(entry.path, (*above, real))
        else:
            files.append(entry.path)
    yield folder, files


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            kept = [each for each in entries if each.name[0] != "." and each.name.lower() not in _STRAY_NAMES]
    except OSError as error:
        raise InputError(f"{folder}: cannot be listed ({error.strerror}). Check the path and its rights.") from error
    return sorted(kept, key=lambda entry: entry.name)
