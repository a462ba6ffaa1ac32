"""`--arch`: from a name or a reference to a fresh network."""

import importlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ic_tool.core.errors import InputError, first_line, suggestion
from ic_tool.core.user_code import load_callable
from ic_tool.models.networks.catalogue import NETWORKS
from ic_tool.models.torchvision_table import classifiers

TIMM_PREFIX = "timm:"
_INITIALISERS = ("uniform_", "normal_", "kaiming_uniform_", "erfinv_", "mul_", "add_", "clamp_")


def is_user_code(arch: str) -> bool:
    return ":" in arch and not arch.startswith(TIMM_PREFIX)


def build_architecture(arch: str, arguments: Mapping[str, object]) -> nn.Module:
    """With fresh weights."""
    return construct(arch, _factory(arch), arguments)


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


@contextmanager
def uninitialised() -> Iterator[None]:
    """Parameters made in the block stay unfilled, and take no time or memory. Buffers are real, unlike on `meta`."""
    with _SkipInitialisers():
        yield


def import_extra(library: str, needed_for: str) -> ModuleType:
    try:
        return importlib.import_module(library)
    except ImportError as error:
        raise InputError(
            f"{needed_for}: needs {library}, which cannot be imported ({first_line(error)}). "
            f"Install it: pip install {library}"
        ) from error


def _factory(arch: str) -> Callable[..., Any]:
    if arch in NETWORKS:
        return NETWORKS[arch]
    if arch in classifiers():
        from torchvision.models import get_model

        return partial(get_model, arch)
    if is_user_code(arch):
        return load_callable(arch).call
    if arch.startswith(TIMM_PREFIX):
        timm, name = import_extra("timm", f"--arch {arch}"), arch.removeprefix(TIMM_PREFIX)
        if ":" in name or not timm.is_model(name):
            raise InputError(f'--arch {arch}: timm has no model "{name}". {suggestion(name, timm.list_models())}')
        return partial(timm.create_model, name)
    if arch.endswith(".py"):
        raise InputError(f"--arch {arch}: name the class or function too, as in {arch}:Net.")
    raise InputError(
        f'--arch "{arch}" is not a built-in or torchvision name. {suggestion(arch, [*NETWORKS, *classifiers()])} '
        "The other forms are timm:NAME, file.py:callable and package.module:callable."
    )


class _SkipInitialisers(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        if isinstance(target, torch.nn.Parameter) and getattr(func, "__name__", None) in _INITIALISERS:
            return target
        return func(*args, **kwargs)
