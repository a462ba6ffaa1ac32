"""`--arch`: from a name or a reference to a fresh network."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch import nn

from ic_tool.backends.torch.construction import construct
from ic_tool.core.errors import InputError, suggestion
from ic_tool.core.user_code import import_extra, load_callable
from ic_tool.integrations.timm import TIMM_PREFIX
from ic_tool.integrations.torchvision_classifiers import torchvision_factory
from ic_tool.integrations.torchvision_table import classifiers
from ic_tool.networks.catalogue import NETWORKS


def is_user_code(arch: str) -> bool:
    return ":" in arch and not arch.startswith(TIMM_PREFIX)


def build_architecture(arch: str, arguments: Mapping[str, object]) -> nn.Module:
    """With fresh weights."""
    return construct(arch, _factory(arch), arguments)


def _factory(arch: str) -> Callable[..., Any]:
    if arch in NETWORKS:
        return NETWORKS[arch]
    if arch in classifiers():
        return torchvision_factory(arch)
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
