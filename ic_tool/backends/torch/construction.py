"""Building a module whose weights are about to be loaded."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ic_tool.core.errors import InputError, first_line

_INITIALISERS = ("uniform_", "normal_", "kaiming_uniform_", "erfinv_", "mul_", "add_", "clamp_")


def construct(name: str, factory: Callable[..., Any], arguments: Mapping[str, object]) -> nn.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            module = factory(**arguments)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{name}: building it raised {type(error).__name__}: {first_line(error)}. "
            "Its arguments are given as --arch-arg KEY=VALUE."
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{name}: returned {type(module).__name__}. It must return a torch.nn.Module.")
    return module


class Uninitialised(TorchFunctionMode):
    """Parameters made in the block stay unfilled, and take no time or memory. Buffers are real, unlike on `meta`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        if isinstance(target, torch.nn.Parameter) and getattr(func, "__name__", None) in _INITIALISERS:
            return target
        return func(*args, **kwargs)
