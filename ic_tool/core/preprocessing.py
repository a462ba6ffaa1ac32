"""How raw rows become a model's input."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from torch import Tensor

# One batch: the model's only argument, or its keyword arguments.
Inputs: TypeAlias = Tensor | Mapping[str, Tensor]
Size: TypeAlias = int | tuple[int, int]


@dataclass(frozen=True)
class ImagePreprocessing:
    """Resize, centre crop, scale to [0, 1], then normalise: torchvision's order and rounding."""

    mean: tuple[float, ...]  # one for each channel, so its length says grey or RGB
    std: tuple[float, ...]
    resize: Size | None = None  # the shorter side, or (height, width)
    crop: Size | None = None
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"


@dataclass(frozen=True)
class Tokenizer:
    encode: Callable[[Sequence[str]], Mapping[str, Tensor]]  # pads and truncates
    digest: str  # changes whenever the encoding could


@dataclass(frozen=True)
class Preprocessing:
    images: ImagePreprocessing | None = None
    tokenizer: Tokenizer | None = None
