"""Images to tensors, with the results of torchvision's Resize, CenterCrop, ToTensor and Normalize on PIL images.

Where the model's library has a processor, a source only decodes each image, and `processed` does the rest.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from ic_tool.core.choices import Exif
from ic_tool.core.errors import InputError, first_line
from ic_tool.core.messages import Doubt, Messages, doubt, note
from ic_tool.core.preprocessing import (
    IMAGE_MODES,
    ImagePreprocessing,
    ImageProcessor,
    Inputs,
    Preprocessing,
    Size,
    by_key,
)
from ic_tool.data.image_tags import UPRIGHT, loses_low_bits, orientation, turned
from ic_tool.data.processor_window import window

IMAGES_SAMPLED = 32
MOST_PIXELS = 80_000_000


@dataclass(frozen=True)
class ImageSettings:
    """What a spec says about images."""

    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    resize: Size | None = None
    crop: Size | None = None
    interpolation: str | None = None
    exif: str | None = None


def image_steps(name: str, preprocessing: Preprocessing) -> ImagePreprocessing:
    if preprocessing.images is None:
        raise InputError(f'{name}: holds images, but no preprocessing is set. Pass --normalize, or set "images".')
    if len(preprocessing.images.mean) not in IMAGE_MODES:
        raise InputError(f"{name}: images take 1, 3 or 4 values of mean and std, one for each channel.")
    return preprocessing.images


def uses_16_bits(name: str, images: Iterable[Image.Image], messages: Messages) -> bool:
    """Judged on a sample of a source's images."""
    brightest = max(map(_brightest_of_16_bits, images), default=0)
    if brightest <= 255:
        return False
    text = f"{name}: its 16-bit pixels are divided by 256, to fit in 8 bits."
    remedy = "If training scaled them another way, give the scaled pixels as floats: an .npz file, or file.py:callable."
    dark = f"{text} They reach only {brightest:,}, so the images come out nearly black. {remedy}"
    messages.add(doubt(Doubt.PREPROCESSING, dark) if brightest < 2**13 else note(f"{text} {remedy}"))
    return True


def _brightest_of_16_bits(image: Image.Image) -> int:
    with suppress(Exception):  # a damaged file is named if its row is ever read
        if loses_low_bits(image):
            return max(256, int(np.asarray(image.convert("RGB")).max()) << 8)
        if image.mode.startswith("I"):
            return int(np.asarray(image).max())
    return 0


def channels_of(image: Image.Image) -> int:
    return 1 if image.mode in ("1", "L", "LA", "I", "F") or image.mode.startswith("I;16") else 3


def to_pixels(image: Image.Image, steps: ImagePreprocessing, deep: bool = False) -> NDArray[np.uint8]:
    """(height, width, channels). Raises ValueError for an image that cannot be brought to that.

    With `deep`, the source is known to use more than 8 of its 16 bits, so a dark image is scaled like the rest.
    """
    tag = orientation(image) if steps.exif == Exif.TURN else UPRIGHT
    image = turned(_in_mode(image, IMAGE_MODES[len(steps.mean)], deep), tag)
    size = image.size if steps.resize is None else _within_limit(_resized(image.size, steps.resize))
    if size != image.size and not steps.processor:
        image = image.resize(size, Image.Resampling[steps.interpolation.upper()])
    if steps.crop is not None and (size := _width_and_height(steps.crop)) != image.size and not steps.processor:
        width, height = _within_limit(size)
        left, top = _margin(image.width, width), _margin(image.height, height)
        image = image.crop((left, top, left + width, top + height))
    return np.frombuffer(image.tobytes(), dtype=np.uint8).reshape(image.height, image.width, -1)


def processed(place: str, row: Inputs, processor: ImageProcessor) -> Inputs:
    """One row, with its images' bytes through the processor."""
    arguments = by_key(row)
    for key, each in by_key(row).items():
        if each.dtype == torch.uint8 and each.ndim == 4:
            try:
                arguments[key], others = processor.arguments(Image.fromarray(each[0].squeeze(2).numpy()))
            except Exception as error:  # a processor raises many kinds
                raise InputError(
                    f"{place}: the model's {processor.name} fails on this image ({first_line(error)}). "
                    "Replace or remove it."
                ) from error
            arguments.update(others.items())
    return arguments[0] if arguments.keys() == {0} else arguments


def cropped_mask(place: str, mask: Tensor, steps: ImagePreprocessing) -> Tensor:
    """The part of a (..., height, width) mask that the model sees. It keeps its own resolution."""
    if steps.processor:
        return _in_window(place, mask, steps.processor, len(steps.mean))
    if steps.crop is None:
        return mask
    size = mask.shape[-1], mask.shape[-2]
    resized, parts = size if steps.resize is None else _resized(size, steps.resize), []
    for own, length, kept in zip(size, resized, _width_and_height(steps.crop), strict=True):
        if kept > length:
            raise InputError(
                f"{place}: is smaller than the crop, and padding has no labels. Check --crop and --resize."
            )
        start = _margin(length, kept)
        parts.append(slice(round(start * own / length), round((start + kept) * own / length)))
    return mask[..., parts[1], parts[0]]


def _in_window(place: str, mask: Tensor, processor: ImageProcessor, channels: int) -> Tensor:
    """Where the processor pads the image, the mask has no labels."""
    height, width = mask.shape[-2:]
    try:
        rows, columns = window(processor, channels, height, width)
    except ValueError as error:
        raise InputError(
            f"{place}: cannot be laid over its image, since the model's {processor.name} {error}. Give that "
            "processor's images and masks as arrays: an .npz file, or file.py:callable."
        ) from error
    return F.pad(mask, (-columns.start, columns.stop - width, -rows.start, rows.stop - height), value=-1)


def leaves_unchanged(steps: ImagePreprocessing, height: int, width: int, channels: int) -> bool:
    size = (width, height)
    return (
        channels == len(steps.mean)
        and (steps.resize is None or _resized(size, steps.resize) == size)
        and (steps.crop is None or _width_and_height(steps.crop) == size)
    )


class OneSize:
    """Holds a source's images to one size, whichever batches they fall in."""

    def __init__(self, place: Callable[[int], str]) -> None:
        self._place = place
        self._first: dict[ImagePreprocessing, tuple[int, tuple[int, ...]]] = {}

    def batch(self, images: Sequence[NDArray[np.uint8]], positions: Sequence[int], steps: ImagePreprocessing) -> Tensor:
        if steps.processor:  # it takes one image at a time, of any size
            return normalise(images[0][None], steps)
        first, shape = self._first.setdefault(steps, (positions[0], images[0].shape))
        for position, image in zip(positions, images, strict=True):
            if image.shape != shape:
                raise InputError(
                    f"{self._place(position)}: comes out {image.shape[1]} × {image.shape[0]}, but {self._place(first)} "
                    f"comes out {shape[1]} × {shape[0]}. Bring the images to one size with --resize and --crop."
                )
        return normalise(np.stack(images), steps)


def normalise(pixels: NDArray[np.uint8], steps: ImagePreprocessing) -> Tensor:
    """(rows, height, width, channels) bytes to (rows, channels, height, width) float32. For a processor, a copy."""
    if steps.processor:
        return torch.from_numpy(pixels.copy())
    values = pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    values /= np.float32(255)
    values -= np.array(steps.mean, dtype=np.float32)[:, None, None]
    values /= np.array(steps.std, dtype=np.float32)[:, None, None]
    return torch.from_numpy(values)


def _in_mode(image: Image.Image, mode: str, deep: bool) -> Image.Image:
    if image.mode == mode or len(image.getbands()) == len(mode) == 4:
        return image
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers of no set range; store them in an .npz file")
    if image.mode.startswith("I"):
        # PIL's own conversion clips 16-bit pixels at 255, which leaves a white image.
        values = np.asarray(image)
        if values.min() < 0 or values.max() > 65_535:
            raise ValueError("its pixels do not fit in 16 bits; store them in an .npz file")
        image = Image.fromarray((values >> 8 if deep or values.max() > 255 else values).astype(np.uint8))
    elif image.mode == "P":
        image = image.convert("RGBA")  # straight to RGB, PIL warns about transparency
    return image.convert(mode)


def _resized(size: tuple[int, int], resize: Size) -> tuple[int, int]:
    if not isinstance(resize, int):
        return _width_and_height(resize)
    width, height = size
    return (resize, int(resize * height / width)) if width <= height else (int(resize * width / height), resize)


def _width_and_height(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[1], size[0])


def _margin(length: int, kept: int) -> int:
    """Negative where the image is smaller than the crop, which then pads it with black."""
    return round((length - kept) / 2) if kept <= length else -((kept - length) // 2)


def _within_limit(size: tuple[int, int]) -> tuple[int, int]:
    if size[0] * size[1] > MOST_PIXELS:
        raise ValueError(f"{size[0]:,} × {size[1]:,} is past the limit of {MOST_PIXELS:,} pixels")
    return size
