"""Products in half precision, on a CPU that has no instructions for them.

torch's own sum in float32 and round once, but are several times slower than those of float32. These do the same sums.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_MOST_WIDENED = 2**23  # weights at once
_FEWEST_ROWS = 8  # that pay for widening the weights
_NATIVE = {torch.bfloat16: "_is_mkldnn_bf16_supported", torch.float16: "_is_mkldnn_fp16_supported"}


def half_products(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    with suppress(AttributeError, RuntimeError):  # a build without oneDNN cannot say
        if dtype in _NATIVE and getattr(torch.ops.mkldnn, _NATIVE[dtype])():
            return nullcontext()
    return _Widening() if device.type == "cpu" and dtype in _NATIVE else nullcontext()


class _Widening(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: object, arguments: Sequence[Any] = (), named: Any = None
    ) -> Any:
        if function is F.linear and not named and _suit(*arguments):
            return _linear(*arguments)
        if function is torch.addmm and not named and arguments[0].ndim == 1 and _suit(*arguments[1:]):  # GPT-2's layers
            return _linear(arguments[1], arguments[2].T, arguments[0])
        return function(*arguments, **named or {})


def _suit(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    is_plain = type(weight) in (Tensor, torch.nn.Parameter) and weight.ndim == 2
    return is_plain and inputs.dtype == weight.dtype in _NATIVE and inputs.shape[:-1].numel() >= _FEWEST_ROWS


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    wide, step = inputs.float(), max(1, _MOST_WIDENED // weight.shape[1])
    outputs = inputs.new_empty(*inputs.shape[:-1], len(weight))
    for part in (slice(start, start + step) for start in range(0, len(weight), step)):
        outputs[..., part] = F.linear(wide, weight[part].float(), None if bias is None else bias[part].float())
    return outputs
