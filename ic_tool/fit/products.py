"""The matrix products that a wide fit spends its time in, on the fastest hardware at hand."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor
from torch.nn import functional as F

_DEVICE: ContextVar[torch.device | None] = ContextVar("device", default=None)
# Below these, moving or rearranging the factors costs more than it saves.
_LEAST_SIDE_ON_A_DEVICE, _LEAST_SIDE_AS_CONVOLUTION = 64, 512
# On such processors, oneDNN's convolutions are up to half again as fast as MKL's products.
_CONVOLVES_FASTER = torch.backends.cpu.get_cpu_capability() == "AVX512"


@contextmanager
def products_on(device: torch.device) -> Iterator[None]:
    token = _DEVICE.set(None if device.type == "cpu" else device)
    try:
        yield
    finally:
        _DEVICE.reset(token)


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`. The factors and the result are on the CPU, so a device never holds more than one block."""
    side = min(*left.shape, *right.shape) if left.dtype == torch.float32 else 0
    if side >= _LEAST_SIDE_ON_A_DEVICE and (device := _DEVICE.get()):
        return (left.to(device) @ right.to(device)).cpu()
    if side < _LEAST_SIDE_AS_CONVOLUTION or not _CONVOLVES_FASTER:
        return left @ right
    if right.T.is_contiguous():
        return F.conv2d(left[None, :, None].permute(0, 3, 1, 2), right.T[:, :, None, None])[0, :, :, 0].T
    return F.conv2d(right[None, :, :, None], left[:, :, None, None])[0, :, :, 0]
