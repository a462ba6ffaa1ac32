"""A transformers image processor, and the plain steps that come nearest to it.

The processor does the work. The steps are what `inspect` shows, what a flag changes a part of, and what a record keeps
for a copy of the model that has no processor, such as its ONNX export.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from PIL import Image
from torch import Tensor

from ic_tool.core.preprocessing import IMAGE_MODES, ImagePreprocessing, ImageProcessor, Size

_INTERPOLATIONS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_UNCROPPED_FROM = 384  # ConvNeXt's processor squeezes images to such a size


def with_processor(processor: Any, channels: int) -> ImagePreprocessing:
    def process(image: Image.Image) -> dict[str, Tensor]:
        outputs = processor(images=image, return_tensors="pt")
        return {name: each for name, each in outputs.items() if isinstance(each, Tensor)}

    name = type(processor).__name__
    own = ImageProcessor(name, f"{import_module('transformers').__version__} {processor.to_json_string()}", process)
    black, white = (own.pixels(Image.new(IMAGE_MODES[channels], (64, 64), shade)) for shade in ("black", "white"))
    if black.ndim != 3 or len(black) != channels:  # patches, or tokens
        return ImagePreprocessing((0.0,) * channels, (1.0,) * channels, processor=own)
    # Processors scale and shift in several ways, so the sum of those is measured.
    low, high = (each[:, each.shape[1] // 2, each.shape[2] // 2].double() for each in (black, white))
    std, settings = 1 / (high - low), processor.to_dict()
    interpolation = _INTERPOLATIONS.get(settings.get("resample"), "bilinear")
    resize, crop = _sizes(name, settings, (black.shape[1], black.shape[2]))
    return ImagePreprocessing(_tidied(-low * std), _tidied(std), resize, crop, interpolation, processor=own)


def _tidied(values: Tensor) -> tuple[float, ...]:
    return tuple(float(f"{value:.6g}") + 0.0 for value in values.tolist())


def _sizes(name: str, settings: Mapping[str, Any], output: tuple[int, int]) -> tuple[Size | None, Size | None]:
    whole: Size = output[0] if output[0] == output[1] else output
    crop = whole if settings.get("do_center_crop") else None
    if not settings.get("do_resize", True):
        return None, crop
    size = settings["size"] if isinstance(settings.get("size"), Mapping) else {}
    share = settings.get("crop_pct") or (224 / 256 if name.startswith("Levit") else 1.0)
    if not (side := size.get("shortest_edge")):
        sides = (int(size["height"] / share), int(size["width"] / share)) if size.get("height") and crop else output
        return sides, None if sides == output else crop
    if name.startswith("ConvNext"):
        return (int(side / share), whole) if side < _UNCROPPED_FROM else (output, None)
    return int(side / share), crop
