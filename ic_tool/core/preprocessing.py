"""How raw rows become a model's input."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from torch import Tensor

Key: TypeAlias = int | str  # an argument's position, or its name
Inputs: TypeAlias = Tensor | Mapping[Key, Tensor]  # one batch: the model's only argument, or several
Text: TypeAlias = str | list[str]  # or its words, where each has a tag
Texts: TypeAlias = Sequence[Sequence[Text]]  # a column of texts, or the two columns of sentence pairs
TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
TOKEN_COUNTS = "token counts"  # beside tokens that are padded on the right, so that the padding can be left out
FIRST_PIECES = "first pieces"  # beside tokens: the place of each word's first one, or -1
Size: TypeAlias = int | tuple[int, int]


@dataclass(frozen=True)
class ImagePreprocessing:
    """Resize, centre crop, scale to [0, 1], then normalise: torchvision's order and rounding."""

    mean: tuple[float, ...]  # one for each channel, so its length says grey or RGB
    std: tuple[float, ...]
    resize: Size | None = None  # the shorter side, or (height, width)
    crop: Size | None = None
    interpolation: str = "bilinear"  # an Interpolation


@dataclass(frozen=True)
class TextSettings:
    """None leaves the choice to the model."""

    tokenizer: str | None = None  # a folder, or a hub name
    max_length: int | None = None


@dataclass(frozen=True)
class Tokenizer:
    encode: Callable[[Texts], Mapping[Key, Tensor]]
    count_cut: Callable[[Texts], int]  # the rows that are longer than `max_length`
    source: str | None  # None for the model's own
    max_length: int
    digest: str  # changes whenever the encoding could
    unknown_id: int | None = None


@dataclass(frozen=True)
class Preprocessing:
    images: ImagePreprocessing | None = None
    tokenizer: Tokenizer | None = None
    guessed: frozenset[str] = frozenset()  # the parts of `images` that a search chose: normalisation, size
    other_readings: tuple[ImagePreprocessing, ...] = ()  # that might be production's, and have yet to be tried


def by_key(inputs: Inputs) -> dict[Key, Tensor]:
    return {0: inputs} if isinstance(inputs, Tensor) else dict(inputs)
