"""The usual normalisations by name, and an image preprocessing as the flags that give it. Free of torch."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ic_tool.core.preprocessing import ImagePreprocessing

Normalisation = tuple[tuple[float, ...], tuple[float, ...]]  # mean, std

# In the order in which they are tried.
NORMALISATIONS: dict[str, Normalisation] = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "none": ((0.0,), (1.0,)),
    "half": ((0.5,), (0.5,)),
    "cifar10": ((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)),
    "cifar10-narrow": ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),  # miscomputed once, and widely copied
    "cifar100": ((0.5071, 0.4865, 0.4409), (0.2673, 0.2564, 0.2762)),
    "clip": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    "mnist": ((0.1307,), (0.3081,)),
    "fashion-mnist": ((0.2860,), (0.3530,)),
    "raw": ((0.0,), (1 / 255,)),
}


def show_size(size: int | tuple[int, int]) -> str:
    return str(size) if isinstance(size, int) else f"{size[0]}x{size[1]}"


def pinning_flags(images: "ImagePreprocessing") -> str:
    """The flags that give this preprocessing."""
    mean, std = (side[:1] if len(set(side)) == 1 else side for side in (images.mean, images.std))
    names = [name for name, normalisation in NORMALISATIONS.items() if normalisation == (mean, std)]
    numbers = ":".join(",".join(f"{number:.8g}" for number in side) for side in (mean, std))
    sizes = [
        f"{flag} {show_size(size)}" for flag, size in (("--resize", images.resize), ("--crop", images.crop)) if size
    ]
    interpolation = [f"--interpolation {images.interpolation}"] * (images.interpolation != "bilinear")
    exif = [f"--exif {images.exif}"] * bool(images.exif)
    return " ".join([f"--normalize {names[0] if names else numbers}", *sizes, *interpolation, *exif])
