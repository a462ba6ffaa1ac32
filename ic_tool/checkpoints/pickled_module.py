"""A whole module inside a pickle, still inert."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeGuard

from ic_tool.checkpoints.pickles import Inert, PickledTensor
from ic_tool.checkpoints.stored import Region

_WRAPPERS = ("DataParallel", "DistributedDataParallel", "OptimizedModule", "AveragedModel")
_MOST_SUBMODULES = 10**6


@dataclass(frozen=True, eq=False)
class PickledModule:
    root: Inert
    region: Callable[[str], Region]  # of a storage, by its key


def is_module(node: Any) -> TypeGuard[Inert]:
    return isinstance(node, Inert) and isinstance(node.state, dict) and isinstance(node.state.get("_modules"), dict)


def unwrapped(module: Inert) -> Inert:
    """The model inside the wrappers that only distribute, compile or average it."""
    inner = list(module.state["_modules"].values())
    if module.maker.name in _WRAPPERS and len(inner) == 1 and is_module(inner[0]):
        return unwrapped(inner[0])
    return module


def submodules(module: Inert) -> list[tuple[str, Inert]]:
    """Each with the prefix of its keys, as `state_dict` would visit them."""
    found = list(islice(_submodules(module, ""), _MOST_SUBMODULES))
    if len(found) == _MOST_SUBMODULES:
        raise ValueError(f"a module has over {_MOST_SUBMODULES:,} layers")
    return found


def state_of(module: Inert) -> dict[str, PickledTensor]:
    """Parameters and buffers, those that a state dict leaves out included."""
    return {
        f"{prefix}{name}": tensor
        for prefix, each in submodules(module)
        for group in ("_parameters", "_buffers")
        for name, tensor in each.state.get(group, {}).items()
        if isinstance(tensor, PickledTensor)
    }


def _submodules(module: Inert, prefix: str) -> Iterator[tuple[str, Inert]]:
    yield prefix, module
    for name, child in module.state["_modules"].items():
        if is_module(child):
            yield from _submodules(unwrapped(child), f"{prefix}{name}.")
