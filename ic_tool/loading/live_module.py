"""A module that is in memory already. Only copies of it are ever run or changed."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor, nn

from ic_tool.backends.torch.internals import uncompiled
from ic_tool.backends.torch.model import Model, named_tensors
from ic_tool.backends.torch.signatures import eager_signature, script_signature
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.core.errors import InputError, first_line


@dataclass(frozen=True, eq=False)
class ModuleWeights(Checkpoint):
    """Its `path` is only a name."""

    module: nn.Module = field(kw_only=True)

    @cached_property
    def tensors(self) -> Mapping[str, Tensor]:
        return {name: tensor.detach().cpu() for name, tensor in named_tensors(_inner(self.module)).items()}

    def sharers(self, name: str) -> list[str]:
        return []  # ties show in the module itself

    def digest(self, leaving_out: Collection[str] = ()) -> None:
        return None

    def changed(self, changes: Mapping[str, Tensor], *, on_cpu: bool = False) -> nn.Module:
        """A copy of the module as it stands, on its device and in its mode."""
        module = _copy(self.module, on_cpu)
        for name, values in changes.items():
            named_tensors(_inner(module))[name].detach().copy_(values)
        return module

    def write(self, changes: Mapping[str, Tensor], destination: Path) -> None:
        torch.save(self.changed(changes, on_cpu=True).state_dict(), destination)


def load_live(module: nn.Module, name: str) -> Model:
    running = _copy(_inner(module), on_cpu=True).cpu().eval()
    tensors = named_tensors(running)
    for tensor in (each for each in tensors.values() if each.is_leaf):
        tensor.requires_grad_(False)
    dtypes = {tensor.dtype for tensor in tensors.values() if tensor.is_floating_point()}
    if any(dtype.itemsize < 4 for dtype in dtypes):
        running.float()
    is_script = isinstance(running, torch.jit.ScriptModule)
    labels = getattr(getattr(running, "config", None), "id2label", None) or {}  # as transformers names its classes
    return Model(
        ModuleWeights(Path(name), "module in memory", {}, module=module),
        running,
        "script" if is_script else "eager",
        type(running).__name__,
        "",
        {name: name for name in tensors},
        script_signature(running) if is_script else eager_signature(running),
        input_dtype=torch.float64 if dtypes == {torch.float64} else torch.float32,
        classes=tuple(str(labels[key]) for key in sorted(labels)) or None,
    )


def _inner(module: nn.Module) -> nn.Module:
    """Without the wrappers of torch.compile and of data parallelism."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _inner(module.module)
    return _inner(inner) if (inner := uncompiled(module)) is not None else module


def _copy(module: nn.Module, on_cpu: bool) -> nn.Module:
    # A tensor that a forward pass left behind, as weight norm does, cannot be copied while it is part of a graph.
    held = (each for _, layer in module.named_modules() for each in vars(layer).values() if isinstance(each, Tensor))
    copies = {id(each): each.detach().clone() for each in held if not each.is_leaf}
    for each in named_tensors(module).values() if on_cpu else ():
        if each.device.type != "cpu":  # straight there, or the device would hold the weights twice
            moved = each.detach().cpu()
            copies[id(each)] = nn.Parameter(moved, each.requires_grad) if isinstance(each, nn.Parameter) else moved
    try:
        return copy.deepcopy(module, copies)
    except Exception as error:  # it may hold anything
        raise InputError(
            f"{type(module).__name__}: cannot be copied ({first_line(error)}), and ictool never runs or changes the "
            "module itself. Save its state dict, and give that file and its `arch`."
        ) from error
