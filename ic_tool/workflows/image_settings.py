"""Which image preprocessing a model gets: the user's, else the model's own, else the best of the usual ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ic_tool.core.preprocessing import ImagePreprocessing, Size
from ic_tool.data.pixels import ImageSettings
from ic_tool.workflows.notation import NORMALISATIONS, Normalisation, parse_normalisation, parse_size, show_size
from ic_tool.workflows.settings import Settings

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


def image_choices(
    settings: Settings,
    spec: ImageSettings,
    own: ImagePreprocessing | None,
    native: Size | None,
    usual: Size | None,
) -> ImageChoices:
    """`native` is the images' (height, width) if they agree; `usual` is the model's, if it has one."""
    normalisation = _stated_normalisation(settings, spec, own)
    resize = spec.resize if settings.resize is None else parse_size("--resize", settings.resize)
    crop = spec.crop if settings.crop is None else parse_size("--crop", settings.crop)
    if resize or crop:
        geometries = [Geometry(resize, crop)]
    elif own:
        geometries = [Geometry(own.resize, own.crop)]
    elif native and (normalisation or native == usual):
        geometries = [Geometry()]
    else:
        geometries = [*([Geometry()] if native else []), *_usual_geometries(usual, native)]

    def build(geometry: Geometry, normalisation: Normalisation, channels: int) -> ImagePreprocessing:
        mean, std = (side * channels if len(side) == 1 else side for side in normalisation)
        images = replace(own or ImagePreprocessing(mean, std), mean=mean, std=std)
        return replace(images, resize=geometry.resize, crop=geometry.crop)

    return ImageChoices(tuple(geometries), (normalisation,) if normalisation else tuple(NORMALISATIONS.values()), build)


def pinning_flags(images: ImagePreprocessing) -> str:
    """The flags that give this preprocessing."""
    mean, std = (side[:1] if len(set(side)) == 1 else side for side in (images.mean, images.std))
    names = [name for name, normalisation in NORMALISATIONS.items() if normalisation == (mean, std)]
    numbers = ":".join(",".join(f"{number:.8g}" for number in side) for side in (mean, std))
    sizes = [
        f"{flag} {show_size(size)}" for flag, size in (("--resize", images.resize), ("--crop", images.crop)) if size
    ]
    return " ".join([f"--normalize {names[0] if names else numbers}", *sizes])


def _stated_normalisation(
    settings: Settings, spec: ImageSettings, own: ImagePreprocessing | None
) -> Normalisation | None:
    if settings.normalize is not None:
        return parse_normalisation(settings.normalize)
    if spec.mean is not None and spec.std is not None:
        return tuple(spec.mean), tuple(spec.std)
    return (own.mean, own.std) if own else None


def _usual_geometries(usual: Size | None, native: Size | None) -> list[Geometry]:
    height, width = usual if isinstance(usual, tuple) else (_IMAGENET_SIDE, _IMAGENET_SIDE)
    squeezed = [] if (height, width) == native else [Geometry((height, width))]
    return [*squeezed, Geometry(round(height / _CROP_SHARE), height)] if height == width else squeezed
