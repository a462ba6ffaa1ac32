"""Loading TorchScript."""

import hashlib
import warnings
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from ic_tool.backends.torch.internals import argument_names, script_methods
from ic_tool.backends.torch.model import Model, attribute, running_dtype, stored_dtype
from ic_tool.backends.torch.placement import CPU
from ic_tool.backends.torch.signatures import script_signature
from ic_tool.checkpoints.archive import Archive
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.checkpoints.diagnosis import reading
from ic_tool.checkpoints.torchscript import CONSTANT_PREFIX, traced_input_shape
from ic_tool.core.errors import InputError, first_line

_HALF_CODES = (5, 15)  # float16 and bfloat16, as graphs number them


def load_script(checkpoint: Checkpoint, device: torch.device = CPU) -> Model:
    with reading(checkpoint.path) as file:
        archive = Archive(checkpoint.path, file)
        names = [name for name in archive if name in ("data.pkl", "constants.pkl") or name.endswith(".py")]
        program = b"".join(archive.read(name) for name in sorted(names))
        input_shape = traced_input_shape(archive)
    module = _load(checkpoint, device, needs_torchvision=b"ops.torchvision." in program)
    nodes = list(_nodes(module.inlined_graph))
    values = [node.output().toIValue() for node in nodes if node.kind() == "prim::Constant"]
    built_in = [value for value in values if isinstance(value, Tensor)]
    attributes = {name: name for name in checkpoint.stored if _has_tensor(module, name)}

    dtype = stored_dtype(checkpoint)
    # `.float()` reaches parameters and buffers, but no constant or cast in the graph.
    owned = dict(module.named_parameters(remove_duplicate=False)) | dict(module.named_buffers(remove_duplicate=False))
    loose = [*built_in, *(attribute(module, name) for name in attributes if name not in owned)]
    if dtype.itemsize < 4 and not any(each.dtype == dtype for each in loose) and not any(map(_casts_to_half, nodes)):
        module, dtype = module.float(), running_dtype(checkpoint)
    for parameter in module.parameters():
        parameter.requires_grad_(False)
    return Model(
        checkpoint,
        module.eval(),
        "script",
        module.original_name,
        hashlib.sha256(program).hexdigest(),
        attributes,
        script_signature(module),
        constants=_match_constants(checkpoint, built_in),
        load_on=cache(partial(load_script, checkpoint)) if device == CPU else None,
        input_dtype=dtype,
        input_shape=input_shape,
        messages=checkpoint.messages,
    )


def _load(checkpoint: Checkpoint, device: torch.device, needs_torchvision: bool) -> Any:
    if needs_torchvision:
        import torchvision  # noqa: F401 (registers its operators)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that TorchScript is deprecated
            module = torch.jit.load(checkpoint.path, map_location=device)
    except Exception as error:
        raise InputError(
            f"{checkpoint.path}: torch cannot load this TorchScript ({first_line(error)}). Save it again as scripted, "
            "traced or frozen, with no custom operators and without optimize_for_inference."
        ) from error
    if "forward" not in script_methods(module):
        raise InputError(f"{checkpoint.path}: has no forward method. Script or trace a module that has one.")
    # A trace names the device that it ran on, which `map_location` leaves as it is.
    graphs = (method.graph for _, each in module.named_modules() for method in script_methods(each).values())
    for node in (node for graph in graphs for node in _nodes(graph)):
        if node.kind() == "prim::Constant" and node.hasAttribute("value") and str(node.output().type()) == "Device":
            node.s_("value", str(device))
    return module


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


def _casts_to_half(node: Any) -> bool:
    if not node.kind().startswith("aten::") or "dtype" not in node.schema():
        return False
    arguments = zip(argument_names(node), node.inputs(), strict=False)
    return any(name == "dtype" and value.toIValue() in _HALF_CODES for name, value in arguments)


def _has_tensor(module: Any, path: str) -> bool:
    try:
        return isinstance(attribute(module, path), Tensor)
    except AttributeError:  # inside a list, or packed by quantisation
        return False


def _match_constants(checkpoint: Checkpoint, built_in: list[Tensor]) -> dict[str, Tensor]:
    """A loaded graph forgets its constants' numbers, so they are matched by value. Equal ones then show as tied."""
    matched = {}
    for name, stored in checkpoint.stored.items():
        if name.startswith(CONSTANT_PREFIX):
            alike = [each for each in built_in if (each.shape, each.dtype) == (stored.shape, stored.dtype)]
            values = stored.read()
            if equal := [each for each in alike if not each.is_quantized and torch.equal(each.cpu(), values)]:
                matched[name] = equal[0]
    return matched
