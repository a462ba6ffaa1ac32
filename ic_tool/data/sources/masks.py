"""The mask of each image: the number at each pixel, turned as the image is."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ic_tool.core.choices import Exif
from ic_tool.core.errors import InputError
from ic_tool.core.messages import Doubt, Messages
from ic_tool.data import image_tags
from ic_tool.data.image_tags import UPRIGHT, orientation, swaps_sides, turned, undoing
from ic_tool.data.sources.image_files import ImageFiles

Colour = tuple[int, ...]
_SAVE_AGAIN = "Save each class's number, as a grey or palette PNG."
_TOO_DARK_TO_SEE = 12


class Masks:
    def __init__(self, images: ImageFiles, files: ImageFiles, messages: Messages) -> None:
        self._images, self.files, self._messages = images, files, messages

    @cached_property
    def exif(self) -> Exif | None:
        """Whether they were drawn on upright photos, where a quarter turn of one that is not square shows it."""
        for position in self._images.turned_rows().tolist():
            with self._images.opened(position) as image, self.files.opened(position) as mask:
                if shown := _shown_by_sizes(image.size, orientation(image), mask):
                    return shown
        return None

    def read(self, position: int, exif: str | None = None) -> NDArray[Any]:
        """(height, width). `exif` says how the image is read."""
        place = self.files.place(position)
        with self._images.opened(position) as image:
            size, tag = image.size, orientation(image)
        with self.files.opened(position) as mask:
            _refuse_lost_labels(place, mask)
            drawn_on = None if tag == UPRIGHT else _shown_by_sizes(size, tag, mask) or self.exif or exif
            lying_as_stored = turned(mask, orientation(mask))
            if drawn_on == Exif.TURN:
                lying_as_stored = turned(lying_as_stored, undoing(tag))
            if lying_as_stored.size != size:
                raise InputError(
                    f"{place}: is {mask.width} × {mask.height}, but its image is {size[0]} × {size[1]}. "
                    "Give each mask the size of its image."
                )
            mask = turned(lying_as_stored, tag if exif == Exif.TURN else UPRIGHT)
            if mask.mode == "P":
                return np.asarray(mask.convert("RGBA"))[..., 0] if self._is_by_grey(mask) else np.asarray(mask)
            values, alpha = grey_mask(place, np.asarray(mask)), image_tags.opacity(mask)
        if alpha is not None and np.intersect1d(values[alpha == 0], values[alpha > 0]).size:
            raise InputError(f"{place}: marks its classes by transparency. {_SAVE_AGAIN}")
        return values

    def _is_by_grey(self, mask: Image.Image) -> bool:
        return self._palettes_are_packed and all(len(set(each)) == 1 for each in _used_colours(mask).values())

    @cached_property
    def _palettes_are_packed(self) -> bool:
        """A palette's places are the classes. But GIF encoders and PNG optimisers make a palette of the grey levels
        that a mask happens to have. Its places then differ between masks, or its greys are too dark to be for show.
        """
        pairs: set[tuple[int, Colour]] = set()
        for position in self.files.sample():
            with suppress(InputError), self.files.opened(position) as mask:
                pairs |= _used_colours(mask).items() if mask.mode == "P" else set()
        differ = len(dict(pairs)) < len(pairs)
        if all(len(set(colour)) == 1 for _, colour in pairs):
            return differ or any(0 < colour[0] < _TOO_DARK_TO_SEE for _, colour in pairs)
        if differ:
            self._messages.doubt(
                Doubt.LABELS,
                f"{self.files.name}: a palette's places are read as the classes, but one place has different colours "
                f"in different masks, so the colours may be what counts. {_SAVE_AGAIN}",
            )
        return False


def _shown_by_sizes(size: tuple[int, int], tag: int, mask: Image.Image) -> Exif | None:
    """A mask with a tag of its own is upright once that is followed."""
    if orientation(mask) != UPRIGHT:
        return Exif.TURN
    if swaps_sides(tag) and size[0] != size[1]:
        return Exif.IGNORE if mask.size == size else Exif.TURN
    return None


def _used_colours(mask: Image.Image) -> dict[int, Colour]:
    palette = mask.getpalette() or []
    return {place: tuple(palette[3 * place : 3 * place + 3]) for place in np.flatnonzero(mask.histogram()).tolist()}


def _refuse_lost_labels(place: str, mask: Image.Image) -> None:
    if image_tags.loses_low_bits(mask):
        raise InputError(f"{place}: has several bands of 16 bits, whose small numbers PIL reads as 0. {_SAVE_AGAIN}")
    if part := image_tags.unread_part(mask) or (image_tags.is_animation(mask) and "several frames"):
        raise InputError(f"{place}: has {part}. Save one picture for each mask; volumes go in an .npz file.")


def grey_mask(place: str, pixels: NDArray[Any]) -> NDArray[Any]:
    """(height, width), from a picture that may have been saved with equal channels."""
    if pixels.ndim == 2:
        return pixels
    colours = pixels[..., : 1 if pixels.shape[2] == 2 else 3]
    if (coloured := (colours != colours[..., :1]).any(axis=2)).any():
        raise InputError(
            f"{place}: has colours for classes, such as {tuple(colours[coloured][0].tolist())}. {_SAVE_AGAIN}"
        )
    return pixels[..., 0]
