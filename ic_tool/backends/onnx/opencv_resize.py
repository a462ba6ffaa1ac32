"""OpenCV's INTER_LINEAR, which the YOLO libraries shrink images with.

It works in whole numbers, and rounds a little lower than floats would. A small detector notices that.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_ONE = 2**11


def resized(pixels: Tensor, height: int, width: int) -> Tensor:
    """Bytes, (channels, height, width)."""
    if pixels.shape[1:] == (height, width):
        return pixels
    rows = pixels.permute(1, 2, 0).contiguous().numpy()
    (left, right), (to_left, to_right) = _neighbours(rows.shape[1], width)
    rows = (rows.take(left, 1) * to_left[:, None] + rows.take(right, 1) * to_right[:, None]) >> 4
    places, weights = _neighbours(len(rows), height)
    upper, lower = (rows[own] * weight[:, None, None] >> 16 for own, weight in zip(places, weights, strict=True))
    return torch.from_numpy(((upper + lower + 2) >> 2).astype(np.uint8)).permute(2, 0, 1)


def _neighbours(old: int, new: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """For each new place, the two old ones around it and their weights: (2, new) each."""
    places = ((np.arange(new) + 0.5) * (old / new) - 0.5).astype(np.float32)
    first = np.floor(places)
    weights = np.rint(_ONE * np.stack([1 - (places - first), places - first]))
    return np.stack([first, first + 1]).clip(0, old - 1).astype(np.int32), weights.astype(np.int32)
