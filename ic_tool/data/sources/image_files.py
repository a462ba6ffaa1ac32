"""Images that each lie in a file of their own."""

import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError, features
from torch import Tensor

from ic_tool.core.errors import InputError, first_line
from ic_tool.core.file_types import identify
from ic_tool.core.hashing import Hashes, hash_bytes
from ic_tool.core.messages import Doubt, Messages
from ic_tool.core.preprocessing import ImagePreprocessing
from ic_tool.data import image_tags
from ic_tool.data.pixels import IMAGES_SAMPLED, MOST_PIXELS, OneSize, channels_of, to_pixels, uses_16_bits
from ic_tool.data.source import ImageShape, Positions

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", ".ppm", ".pgm", ".pbm", ".pnm"),
)
# Named, because some of PIL's other readers start outside programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", *["AVIF"] * ("avif" in features.modules))
MOST_FILE_BYTES = 2**30
_FEW_TURNED = 0.001
_TRANSPARENCY = "transparent pixels"
_PASSED_OVER: dict[str, Callable[[Image.Image], bool]] = {
    "a colour profile": image_tags.has_colour_profile,
    "frames after the first": image_tags.is_animation,
    _TRANSPARENCY: lambda image: image_tags.opacity(image) is not None,
}


class Files(Protocol):
    """Each one's path, or its content."""

    def __len__(self) -> int: ...

    def __getitem__(self, position: int, /) -> str | bytes: ...


class ImageFiles:
    def __init__(
        self, name: str, paths: Files, place: Callable[[int], str], messages: Messages, one_size: bool = True
    ) -> None:
        self.name, self.place = name, place
        self._paths, self._messages = paths, messages
        self._one_size = OneSize(place) if one_size else None
        # Every row's file is hashed, even if the cache has its features. So that is when its tags are read.
        self._hashes = np.zeros(len(paths), dtype=np.uint64)  # 0: not read yet
        self._is_turned = np.zeros(len(paths), dtype=bool)
        self._exif_is_open = self._has_asked = self._is_partly_read = False

    @property
    def reading(self) -> str:
        return "16 bits" if self._deep else ""

    def sample(self) -> range:
        return range(0, len(self._paths), max(1, len(self._paths) // IMAGES_SAMPLED))

    def _sampled(self) -> Iterator[tuple[int, Image.Image]]:
        for position in self.sample():
            # A file that is at fault is named if its row is ever read.
            with suppress(InputError), self.opened(position) as image:
                yield position, image

    @cached_property
    def _deep(self) -> bool:
        return uses_16_bits(self.name, (image for _, image in self._sampled()), self._messages)

    @cached_property
    def _passed_over(self) -> dict[str, int]:
        """What some of the sample have and PIL's `convert` drops, with the first that has it."""
        found: dict[str, int] = {}
        for position, image in self._sampled():
            with suppress(Exception):  # as above
                for what, has in _PASSED_OVER.items():
                    if what not in found and has(image):
                        found[what] = position
        return found

    def hashes(self, positions: Positions) -> Hashes:
        if len(new := positions[self._hashes[positions] == 0]):
            for position in new.tolist():
                self._hashes[position] = hash_bytes(content := self._content(position))
                if not image_tags.is_plain_png(content):
                    self._read_tags(position, content)
            self._ask_about_turns()
        return self._hashes[positions]

    def turned_rows(self) -> NDArray[np.intp]:
        self.hashes(np.arange(len(self._paths)))
        return np.flatnonzero(self._is_turned)

    def _read_tags(self, position: int, content: bytes) -> None:
        with suppress(InputError), self._decoding(position, content) as image:
            self._is_turned[position] = image_tags.orientation(image) != image_tags.UPRIGHT
            if not self._is_partly_read and (part := image_tags.unread_part(image)):
                self._is_partly_read = True
                self._messages.doubt(
                    Doubt.INPUTS,
                    f"{self.place(position)}: has {part}, as by PIL. If the model takes more, give its input as "
                    "floats: an .npz file, or file.py:callable.",
                )

    def _ask_about_turns(self) -> None:
        if not self._exif_is_open or self._has_asked or not self._is_turned.any():
            return
        first = f"{self.place(int(self._is_turned.argmax()))}: has an EXIF tag that turns it"
        if self._is_turned.sum() < _FEW_TURNED * np.count_nonzero(self._hashes):
            self._messages.note(f"{first}, which is ignored. Under one image in a thousand has one; see --exif.")
            return
        self._has_asked = True
        self._messages.doubt(
            Doubt.PREPROCESSING,
            f"{first}, and it is not known whether production follows that. Pass --exif turn if it does, as OpenCV and "
            "transformers do; or --exif ignore, as PIL's Image.open and torchvision do.",
        )

    def read(self, positions: Positions, steps: ImagePreprocessing) -> Tensor:
        images, deep = [], self._deep
        for position in positions.tolist():
            with self.opened(position) as image:
                images.append(to_pixels(image, steps, deep))
        for what, first in self._passed_over.items():
            if what != _TRANSPARENCY or len(steps.mean) < 4:
                self._messages.note(f"{self.place(first)}: has {what}, which PIL's convert drops, and so does ictool.")
        if steps.exif is None and not self._exif_is_open:
            self._exif_is_open = True
            self._ask_about_turns()
        return (self._one_size or OneSize(self.place)).batch(images, positions.tolist(), steps)

    def shape(self, positions: Positions) -> ImageShape | None:
        channels, sizes = 1, set()
        for position in positions.tolist():
            with self.opened(position) as image:
                channels = max(channels, channels_of(image))
                sizes.add((image.height, image.width))
        return (channels, *sizes.pop()) if len(sizes) == 1 else None

    def opened(self, position: int) -> AbstractContextManager[Image.Image]:
        return self._decoding(position, self._content(position))

    @contextmanager
    def _decoding(self, position: int, content: bytes) -> Iterator[Image.Image]:
        try:
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
            if image.width * image.height > MOST_PIXELS:
                raise ValueError(f"{image.width:,} × {image.height:,} is past the limit of {MOST_PIXELS:,} pixels")
            image_tags.decode_if_turned(image)
            yield image
        except InputError:
            raise
        except Exception as error:  # PIL's decoders raise many kinds
            cause, what = first_line(error), identify(content[:512])
            if isinstance(error, UnidentifiedImageError):
                cause, what = "It is damaged, or in an unknown format", what or image_tags.unreadable_kind(content)
            cause = f"It is {what}" if what else f"{cause}. Replace or remove it."
            raise InputError(f"{self.place(position)}: cannot be read as an image. {cause}") from error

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
            raise InputError(f"{self.place(position)}: cannot be read ({cause}). Replace or remove it.") from error
