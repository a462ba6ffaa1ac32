"""Which image preprocessing a model gets: the user's, else the model's own, else the best of the usual ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import isclose

from ic_tool.commands.notation import parse_normalisation, parse_size
from ic_tool.commands.settings import Settings
from ic_tool.core.image_notation import NORMALISATIONS, Normalisation
from ic_tool.core.preprocessing import ImagePreprocessing, Preprocessing, Size
from ic_tool.data.pixels import ImageSettings

NORMALISATION, SIZE = "normalisation", "size"  # the parts that may be guesses
_IMAGENET_SIDE = 224
_CROP_SHARE = 0.875


@dataclass(frozen=True)
class Geometry:
    resize: Size | None = None
    crop: Size | None = None


@dataclass(frozen=True)
class ImageChoices:
    """One entry where a part is settled, several where it must be searched for."""

    geometries: tuple[Geometry, ...]
    normalisations: tuple[Normalisation, ...]
    build: Callable[[Geometry, Normalisation, int], ImagePreprocessing]  # the last is the number of channels
    guessed: frozenset[str]  # by this run, or by the one whose record supplies them


def image_choices(
    settings: Settings,
    spec: ImageSettings,
    inherited: Preprocessing,
    native: Size | None,
    usual: Size | None,
    models_own: ImagePreprocessing | None,
    exif: str | None,
) -> ImageChoices:
    """`native` is the images' (height, width) if they agree; `usual` is the model's, if it has one."""
    own, stated = inherited.images, _stated_normalisation(settings, spec)
    normalisation = stated or (own and (own.mean, own.std))
    guessed = {NORMALISATION} if not normalisation or (not stated and NORMALISATION in inherited.guessed) else set()
    resize = spec.resize if settings.resize is None else parse_size("--resize", settings.resize)
    crop = spec.crop if settings.crop is None else parse_size("--crop", settings.crop)
    if resize or crop:
        geometries = [_overridden(None if SIZE in inherited.guessed else own, resize, crop)]
    elif own:
        geometries = [Geometry(own.resize, own.crop)]
        # A normalisation alone pins images that go in as they are.
        guessed |= {SIZE} & inherited.guessed if own.resize or own.crop or not stated else set()
    elif native and (normalisation or native == usual):
        geometries = [Geometry()]
    else:
        geometries = [*([Geometry()] if native else []), *usual_geometries(usual, native)]
        guessed.add(SIZE)

    def build(geometry: Geometry, normalisation: Normalisation, channels: int) -> ImagePreprocessing:
        mean, std = (side * channels if len(side) == 1 else side for side in normalisation)
        interpolation = settings.interpolation or spec.interpolation or (own and own.interpolation) or "bilinear"
        steps = ImagePreprocessing(mean, std, geometry.resize, geometry.crop, str(interpolation))
        # Flags that only say what the model's processor does leave the work to it.
        is_own = models_own and models_own.processor and not guessed and same_steps(steps, models_own)
        return replace(models_own if models_own and is_own else steps, exif=exif)

    normalisations = (normalisation,) if normalisation else tuple(NORMALISATIONS.values())
    return ImageChoices(tuple(geometries), normalisations, build, frozenset(guessed))


def same_steps(one: ImagePreprocessing, other: ImagePreprocessing) -> bool:
    """The plain ones, to the digits that people copy."""
    numbers = zip((*one.mean, *one.std), (*other.mean, *other.std), strict=True)
    sizes, others = ((each.resize, each.crop, each.interpolation, len(each.mean)) for each in (one, other))
    return sizes == others and all(isclose(*pair, rel_tol=1e-5, abs_tol=1e-6) for pair in numbers)


def _overridden(own: ImagePreprocessing | None, resize: Size | None, crop: Size | None) -> Geometry:
    """What the user leaves open stays the model's own, unless the crop would then be larger than the image."""
    merged = Geometry(resize or own.resize, crop or own.crop) if own else Geometry(resize, crop)
    if (
        merged.resize
        and merged.crop
        and any(kept > side for kept, side in zip(_sides(merged.crop), _sides(merged.resize), strict=True))
    ):
        return Geometry(resize, crop)
    return merged


def _sides(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def _stated_normalisation(settings: Settings, spec: ImageSettings) -> Normalisation | None:
    if settings.normalize is not None:
        return parse_normalisation(settings.normalize)
    if spec.mean is not None and spec.std is not None:
        return tuple(spec.mean), tuple(spec.std)
    return None


def usual_geometries(usual: Size | None, native: Size | None) -> list[Geometry]:
    height, width = usual if isinstance(usual, tuple) else (_IMAGENET_SIDE, _IMAGENET_SIDE)
    squeezed = [] if (height, width) == native else [Geometry((height, width))]
    return [*squeezed, Geometry(round(height / _CROP_SHARE), height)] if height == width else squeezed
