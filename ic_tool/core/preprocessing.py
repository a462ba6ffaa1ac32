"""How raw rows become a model's input."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeAlias

from PIL.Image import Image
from torch import Tensor

Key: TypeAlias = int | str  # an argument's position, or its name
Inputs: TypeAlias = Tensor | Mapping[Key, Tensor]  # one batch: the model's only argument, or several
Text: TypeAlias = str | list[str]  # or its words, where each has a tag
Texts: TypeAlias = Sequence[Sequence[Text]]  # a column of texts, or the two columns of sentence pairs
TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
TOKEN_COUNTS = "token counts"  # beside tokens that are padded on the right, so that the padding can be left out
FIRST_PIECES = "first pieces"  # beside tokens: the place of each word's first one, or -1
Size: TypeAlias = int | tuple[int, int]
IMAGE_MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # PIL's, by the number of channels


@dataclass(frozen=True)
class ImageProcessor:
    """A library's own way from a picture to its model's arguments. A record keeps only `name` and `is_plain`."""

    name: str
    digest: str = ""  # changes whenever its output could
    process: Callable[[Image], Mapping[str, Tensor]] | None = field(default=None, compare=False, repr=False)
    is_plain: bool = field(default=True, compare=False, repr=False)  # as far as is known, the plain steps repeat it

    def arguments(self, image: Image) -> tuple[Tensor, dict[str, Tensor]]:
        """A batch of one row: the model's first argument, and any others."""
        assert self.process is not None
        others = dict(self.process(image))
        return others.pop("pixel_values" if "pixel_values" in others else next(iter(others))), others

    def pixels(self, image: Image) -> Tensor:
        return self.arguments(image)[0][0]


@dataclass(frozen=True)
class ImagePreprocessing:
    """Resize, centre crop, scale to [0, 1], then normalise: torchvision's order and rounding."""

    mean: tuple[float, ...]  # one for each channel, so its length says grey or RGB
    std: tuple[float, ...]
    resize: Size | None = None  # the shorter side, or (height, width)
    crop: Size | None = None
    interpolation: str = "bilinear"  # an Interpolation
    exif: str | None = None  # an Exif. With none, photos are not turned, and one that has a turn is a doubt
    processor: ImageProcessor | None = field(default=None, compare=False)  # takes the place of the plain steps

    def as_stored(self) -> dict[str, Any]:
        stored = {each.name: getattr(self, each.name) for each in fields(self)}
        stored["processor"] = self.processor and {"name": self.processor.name, "is_plain": self.processor.is_plain}
        return {key: each for key, each in stored.items() if each or key not in ("exif", "processor")}

    @staticmethod
    def from_stored(stored: Mapping[str, Any]) -> "ImagePreprocessing":
        settings: dict[str, Any] = {
            key: tuple(each) if isinstance(each, list) else each for key, each in stored.items()
        }
        if named := settings.get("processor"):
            settings["processor"] = ImageProcessor(str(named["name"]), is_plain=bool(named["is_plain"]))
        return ImagePreprocessing(**settings)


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
    by_row: bool = False  # each text is encoded alone
    run_together: "Tokenizer | None" = None  # for words that get other tokens as a list than as running text
    library: Any = field(default=None, compare=False, repr=False)  # transformers' own


@dataclass(frozen=True)
class Preprocessing:
    images: ImagePreprocessing | None = None
    tokenizer: Tokenizer | None = None
    guessed: frozenset[str] = frozenset()  # the parts of `images` that a search chose: normalisation, size
    other_readings: tuple[ImagePreprocessing, ...] = ()  # that might be production's, and have yet to be tried

    @property
    def by_row(self) -> bool:
        return bool(self.images and self.images.processor) or bool(self.tokenizer and self.tokenizer.by_row)


def by_key(inputs: Inputs) -> dict[Key, Tensor]:
    return {0: inputs} if isinstance(inputs, Tensor) else dict(inputs)
