"""Which part of an image a library's processor gives the model, so that a mask can be cut to it.

Processors crop and pad by rules of their own, so it is measured: in a picture that brightens evenly from edge to edge,
each pixel that comes out tells where it came from.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ic_tool.core.preprocessing import IMAGE_MODES, ImageProcessor

_EDGE = 2  # pixels, within which a resampling filter bends the ramp


@lru_cache(maxsize=4096)
def window(processor: ImageProcessor, channels: int, height: int, width: int) -> tuple[range, range]:
    """The rows and the columns; beyond the image where it is padded. Raises ValueError if they are no such ranges."""

    def through(levels: NDArray[np.uint8]) -> NDArray[np.float64]:
        pixels = processor.pixels(Image.fromarray(levels).convert(IMAGE_MODES[channels]))
        if pixels.ndim != 3:
            raise ValueError("gives no image")
        return pixels[0].double().numpy()

    blank = np.zeros((height, width), np.uint8)
    contrast = through(~blank) - through(blank)  # 0 in any padding
    down, across = _ramp(height, width), _ramp(width, height).T
    # A ramp less its negative is free of the processor's offset, and of any bias in its rounding.
    rows, columns = (through(ramp) - through(~ramp) for ramp in (down, across))
    return _span(rows, contrast, height), _span(columns.T, contrast.T, width)


def _ramp(length: int, breadth: int) -> NDArray[np.uint8]:
    """Brighter with each row. The columns round differently, so that a row's mean is finer than a level."""
    levels = np.arange(0.5, length, dtype=np.float32) * np.float32(255 / length)
    dither = (np.arange(breadth) * 0.618034 % 1).astype(np.float32)
    return np.asarray(np.add.outer(levels, dither - dither.mean() + np.float32(0.5)).clip(0, 255), np.uint8)


def _span(ramp: NDArray[np.float64], contrast: NDArray[np.float64], length: int) -> range:
    totals = contrast.sum(1)
    places = np.flatnonzero(np.isclose(totals, totals[np.abs(totals).argmax()], rtol=1e-3))
    sources = (ramp.sum(1)[places] / totals[places] + 1) * length / 2
    is_inner = (np.minimum(sources, length - sources) > _EDGE) & (abs(places - places.mean()) < len(places) / 2 - _EDGE)
    if is_inner.sum() > 2:
        places, sources = places[is_inner], sources[is_inner]
    step, start = np.polyfit(places + 0.5, sources, 1) if len(places) > 1 and length > 1 else (length / len(ramp), 0)
    if step <= 0 or abs(start + step * (places + 0.5) - sources).max() > 1 + step + length / 100:
        raise ValueError("turns or rearranges it")
    resized = max(1, round(length / step))  # whole numbers, so rounding them leaves no error of measurement
    first = round(start * resized / length)
    return range(round(first * length / resized), round((first + len(ramp)) * length / resized))
