"""Small pictures for a report."""

import io

from PIL import Image
from torch import Tensor

_SIDE = 320


def as_colours(image: Tensor) -> Tensor:
    """A model's input, (channels, height, width), stretched to (height, width, 3) from 0 to 255."""
    image = image.float()[:3] if len(image) in (3, 4) else image.float()[:1].expand(3, *image.shape[1:])
    return (255 * (image - image.min()) / (image.max() - image.min()).clamp(min=1e-12)).movedim(0, -1)


def png(pixels: Tensor, shape: tuple[int, ...]) -> bytes:
    """In the proportions of `shape`."""
    height, width = (max(1, round(each * _SIDE / max(shape))) for each in shape)
    buffer, picture = io.BytesIO(), Image.fromarray(pixels.reshape(len(pixels), -1, 3).byte().contiguous().numpy())
    picture.resize((width, height), Image.Resampling.BOX).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def thumbnail(image: Tensor) -> bytes:
    return png(as_colours(image), image.shape[1:])
