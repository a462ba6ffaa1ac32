"""What the sources share that are a folder of image files."""

import os
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ic_tool.core.errors import InputError
from ic_tool.core.hashing import Hashes
from ic_tool.core.messages import Messages
from ic_tool.core.preprocessing import Preprocessing
from ic_tool.data.pixels import image_steps
from ic_tool.data.source import ImageShape, Kind, Positions, Source
from ic_tool.data.sources.image_files import IMAGE_SUFFIXES, ImageFiles

if TYPE_CHECKING:
    from ic_tool.data.sources.image_metadata import ImageMetadata

_STRAY_NAMES = frozenset({"thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "icon\r"})


class ImageFolder(Source):
    def __init__(self, folder: os.PathLike[str], messages: Messages) -> None:
        self.name = str(folder)
        self._messages = messages

    @property
    @abstractmethod
    def paths(self) -> Sequence[str]: ...

    @property
    def kind(self) -> Kind:
        return "images"

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, positions: Positions, preprocessing: Preprocessing) -> Tensor:
        return self._files.read(positions, image_steps(self.name, preprocessing))

    def input_hashes(self, positions: Positions) -> Hashes:
        return self._files.hashes(positions)

    @property
    def reading(self) -> str:
        return self._files.reading

    def place(self, position: int) -> str:
        return self.paths[position]

    def image_shape(self, positions: Positions) -> ImageShape | None:
        return self._files.shape(positions)

    def unused(self) -> Mapping[str, bool]:
        return dict.fromkeys(self.column_names(), False)

    def other_columns(self) -> Sequence[tuple[str, Any]]:
        return [("file", [os.path.relpath(each, self.name) for each in self.paths]), *super().other_columns()]

    def column_names(self) -> Sequence[str]:
        return self._metadata.names() if any(each.name == "metadata.csv" for each in entries(self.name)) else ()

    def cells(self, name: str) -> NDArray[Any]:
        return self._metadata.cells(name)

    def numbers(self, name: str) -> NDArray[np.float64]:
        return self._metadata.numbers(name)

    @cached_property
    def _metadata(self) -> "ImageMetadata":
        from ic_tool.data.sources.image_metadata import ImageMetadata

        return ImageMetadata(self.name, self.paths, self._messages)

    @cached_property
    def _files(self) -> ImageFiles:
        return ImageFiles(self.name, self.paths, self.place, self._messages, one_size=not self.has_label_maps)


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def files_below(folder: str) -> list[str]:
    """In the order of torchvision's ImageFolder."""
    return [path for _, files in sorted(_walk(folder, ())) for path in files]


def _walk(folder: str, above: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
    real = os.path.realpath(folder)
    if real in above:
        raise InputError(f"{folder}: links back to a folder that holds it. Remove the link.")
    files = []
    for entry in entries(folder):
        if entry.is_dir():
            yield from _walk(entry.path, (*above, real))
        else:
            files.append(entry.path)
    yield folder, files


def entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            kept = [each for each in found if each.name[0] != "." and each.name.lower() not in _STRAY_NAMES]
    except OSError as error:
        raise InputError(f"{folder}: cannot be listed ({error.strerror}). Check the path and its rights.") from error
    return sorted(kept, key=lambda entry: entry.name)
