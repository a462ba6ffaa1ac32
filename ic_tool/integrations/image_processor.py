"""Reading a transformers image processor as a resize, a crop and a normalisation.

Each processor reads its settings in its own way, so every reading is tried on a picture, against the processor itself.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ic_tool.core.preprocessing import ImagePreprocessing, Size

_INTERPOLATIONS: dict[int, str] = {
    0: "nearest",
    1: "lanczos",
    2: "bilinear",
    3: "bicubic",
}
_TOLERANCE = 1.0  # mean difference, in levels of 255: resizers round differently


def equivalent_preprocessing(processor: Any, channels: int) -> ImagePreprocessing | None:
    """None if the processor does something else too, such as swapping the channels."""
    noise = np.random.default_rng(0).integers(0, 256, (30, 40, 3), dtype=np.uint8)
    picture = (
        Image.fromarray(noise).resize((400, 300), Image.Resampling.BICUBIC).convert("L" if channels == 1 else "RGB")
    )
    expected = _process(processor, picture)
    mean, std = _normalisation(processor, picture.mode)
    levels = (expected * torch.tensor(std)[:, None, None] + torch.tensor(mean)[:, None, None]) * 255
    interpolation = _INTERPOLATIONS.get(int(getattr(processor, "resample", None) or 0), "bilinear")
    errors = {}
    for resize, crop in _geometries(processor, (expected.shape[1], expected.shape[2])):
        candidate = ImagePreprocessing(mean, std, resize, crop, interpolation)
        actual = _apply(candidate, picture)
        if actual.shape == levels.shape:
            errors[candidate] = float((actual - levels).abs().mean())
    return min((each for each in errors if errors[each] < _TOLERANCE), key=errors.__getitem__, default=None)


def _process(processor: Any, picture: Image.Image) -> Tensor:
    pixels: Tensor = processor(images=picture, return_tensors="pt")["pixel_values"][0]
    return pixels.float()


def _normalisation(processor: Any, mode: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Measured, from what becomes of black and of white."""
    black, white = (_process(processor, Image.new(mode, (64, 64), shade)) for shade in ("black", "white"))
    row, column = black.shape[1] // 2, black.shape[2] // 2
    low, high = black[:, row, column].double(), white[:, row, column].double()
    std = 1 / (high - low)
    return _tidied(-low * std), _tidied(std)


def _tidied(values: Tensor) -> tuple[float, ...]:
    return tuple(float(f"{value:.6g}") + 0.0 for value in values.tolist())


def _geometries(processor: Any, output: tuple[int, int]) -> Iterator[tuple[Size | None, Size | None]]:
    crop: Size = output[0] if output[0] == output[1] else output
    yield from ((None, None), (None, crop), (output, None), (min(output), None))
    size = dict(getattr(processor, "size", None) or {})
    if size.get("height") and size.get("width"):
        yield (size["height"], size["width"]), crop
    side = size.get("shortest_edge") or size.get("height") or min(output)
    for share in (1.0, getattr(processor, "crop_pct", None) or 1.0, 224 / 256):
        yield int(side / share), crop
        yield (int(side / share), int(side / share)), crop


def _apply(preprocessing: ImagePreprocessing, picture: Image.Image) -> Tensor:
    from torchvision.transforms import InterpolationMode, functional

    if preprocessing.resize is not None:
        picture = functional.resize(picture, preprocessing.resize, InterpolationMode(preprocessing.interpolation))
    if preprocessing.crop is not None:
        picture = functional.center_crop(picture, preprocessing.crop)
    pixels: Tensor = functional.pil_to_tensor(picture)
    return pixels.float()
