"""Images that each lie in a file of their own."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Protocol

import numpy as np
from PIL import Image, UnidentifiedImageError
from torch import Tensor

from ic_tool.core.errors import InputError, first_line
from ic_tool.core.file_types import identify
from ic_tool.core.hashing import Hashes, hash_bytes
from ic_tool.core.messages import Messages
from ic_tool.core.preprocessing import ImagePreprocessing
from ic_tool.data.pixels import IMAGES_SAMPLED, MOST_PIXELS, OneSize, channels_of, to_pixels, uses_16_bits
from ic_tool.data.source import ImageShape, Positions

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", ".ppm", ".pgm", ".pbm", ".pnm"),
)
# Named, because some of PIL's other readers start outside programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
MOST_FILE_BYTES = 2**30


class Files(Protocol):
    """Each one's path, or its content."""

    def __len__(self) -> int: ...

    def __getitem__(self, position: int, /) -> str | bytes: ...


class ImageFiles:
    def __init__(
        self, name: str, paths: Files, place: Callable[[int], str], messages: Messages, one_size: bool = True
    ) -> None:
        self._name, self._messages = name, messages
        self._paths = paths
        self._place = place
        self._one_size = OneSize(place) if one_size else None
        self._hashes = np.zeros(len(paths), dtype=np.uint64)  # 0: not read yet

    @property
    def reading(self) -> str:
        return "16 bits" if self._deep else ""

    @cached_property
    def _deep(self) -> bool:
        def sample() -> Iterator[Image.Image]:
            for position in range(0, len(self._paths), max(1, len(self._paths) // IMAGES_SAMPLED)):
                # A file that is at fault is named if its row is ever read.
                with suppress(InputError), self.opened(position) as image:
                    yield image.copy() if image.mode.startswith("I") else image

        return uses_16_bits(self._name, sample(), self._messages)

    def hashes(self, positions: Positions) -> Hashes:
        for position in positions[self._hashes[positions] == 0].tolist():
            self._hashes[position] = hash_bytes(self._content(position))
        return self._hashes[positions]

    def read(self, positions: Positions, steps: ImagePreprocessing) -> Tensor:
        images, deep = [], self._deep
        for position in positions.tolist():
            with self.opened(position) as image:
                images.append(to_pixels(image, steps, deep))
        return (self._one_size or OneSize(self._place)).batch(images, positions.tolist(), steps)

    def shape(self, positions: Positions) -> ImageShape | None:
        channels, sizes = 1, set()
        for position in positions.tolist():
            with self.opened(position) as image:
                channels = max(channels, channels_of(image))
                sizes.add((image.height, image.width))
        return (channels, *sizes.pop()) if len(sizes) == 1 else None

    @contextmanager
    def opened(self, position: int) -> Iterator[Image.Image]:
        content = self._content(position)
        try:
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
            if image.width * image.height > MOST_PIXELS:
                raise ValueError(f"{image.width:,} × {image.height:,} is past the limit of {MOST_PIXELS:,} pixels")
            yield image
        except Exception as error:  # PIL's decoders raise many kinds
            cause = (
                "It is damaged, or in an unknown format"
                if isinstance(error, UnidentifiedImageError)
                else first_line(error)
            )
            cause = f"It is {what}" if (what := identify(content[:512])) else f"{cause}. Replace or remove it."
            raise InputError(f"{self._place(position)}: cannot be read as an image. {cause}") from error

    def _content(self, position: int) -> bytes:
        if isinstance(path := self._paths[position], bytes):
            return path
        try:
            with io.FileIO(path) as file:
                size = file.seek(0, io.SEEK_END)
                if size > MOST_FILE_BYTES:
                    raise ValueError("it is past the limit of 1 GiB")
                file.seek(0)
                return file.read(size)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"{self._place(position)}: cannot be read ({cause}). Replace or remove it.") from error
