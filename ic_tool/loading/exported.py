"""Loading a `torch.export` archive.

`torch.export.load` would read the weights into memory, unpickle the example inputs, and need the GPU that the model was
exported on. So the graph alone goes through torch's deserialiser, with the checkpoint's own tensors.
"""

import hashlib
import json
import warnings
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.node import map_aggregate

from ic_tool.backends.torch.internals import deserialise_program, drop_tensor_assertions, one_positional_argument
from ic_tool.backends.torch.model import Model, TextLimits, named_tensors, running_dtype, stored_dtype
from ic_tool.backends.torch.placement import CPU
from ic_tool.backends.torch.signatures import exported_signature
from ic_tool.checkpoints.archive import Archive
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.checkpoints.diagnosis import reading
from ic_tool.checkpoints.exported import OLDEST_TORCH, PROGRAM
from ic_tool.core.errors import InputError, first_line

_BOUNDED_BATCH = 64  # rows at a time, where the program limits its batch size


def load_exported(checkpoint: Checkpoint, device: torch.device = CPU) -> Model:
    if torch.__version__ < OLDEST_TORCH:
        raise InputError(
            f"{checkpoint.path}: a .pt2 needs torch {OLDEST_TORCH} or later, and this is {torch.__version__}. "
            "Calibrate the state dict, then export that."
        )
    with reading(checkpoint.path) as file:
        text = Archive(checkpoint.path, file).read(PROGRAM)
        description = json.loads(text, object_hook=_on_the_cpu)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = _deserialise(description, checkpoint, device)
            module = program.module()
    except Exception as error:
        raise InputError(
            f"{checkpoint.path}: torch cannot load this exported program ({first_line(error)}). "
            f"Export it again with torch {torch.__version__}, with no custom operators."
        ) from error
    drop_tensor_assertions(module)
    inputs = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
    tensors = [each for each in inputs if isinstance(each, Tensor)]
    dtype = next((each.dtype for each in tensors if each.is_floating_point()), stored_dtype(checkpoint))
    for node in module.graph.nodes:
        node.args, node.kwargs = map_aggregate(
            (node.args, node.kwargs), lambda each: device if isinstance(each, torch.device) else each
        )
    module.recompile()
    literals = [value for node in module.graph.nodes for value in (*node.args, *node.kwargs.values())]
    loose = [tensor for name, tensor in checkpoint.stored.items() if name not in named_tensors(module)]
    fixed_dtypes = [each for each in literals if isinstance(each, torch.dtype)] + [each.dtype for each in loose]
    if dtype.itemsize < 4 and dtype not in fixed_dtypes:
        module, dtype = module.float(), running_dtype(checkpoint)
    is_bound = any(each.shape for each in loose) or any(isinstance(each, torch.device) for each in literals)
    row = tensors[0].shape[1:] if len(tensors) == 1 else None
    lengths = [each.shape[1] for each in tensors if each.ndim == 2 and not each.is_floating_point()]
    return Model(
        checkpoint,
        module.to(device).requires_grad_(False),
        "exported",
        None,
        hashlib.sha256(text).hexdigest(),
        {name: name for name in checkpoint.stored if _has(module, name)},
        exported_signature(program, module),
        load_on=cache(partial(load_exported, checkpoint)) if is_bound and device == CPU else None,
        input_dtype=dtype,
        fixed_batch=_fixed_batch(tensors[0].shape[0], program) if tensors and tensors[0].ndim else None,
        input_shape=tuple(row) if row is not None and all(isinstance(size, int) for size in row) else None,
        text_limits=TextLimits(fixed_length=lengths[0] if lengths and isinstance(lengths[0], int) else None),
        messages=checkpoint.messages,
    )


def _on_the_cpu(entry: dict[str, Any]) -> dict[str, Any]:
    return {"type": "cpu", "index": None} if entry.keys() == {"type", "index"} and entry["type"] != "meta" else entry


def _deserialise(description: dict[str, Any], checkpoint: Checkpoint, device: torch.device) -> Any:
    graph = description["graph_module"]
    inputs = graph["signature"]["input_specs"]
    if sum("user_input" in given for given in inputs) == 1:  # it may have been exported as a keyword argument
        graph["module_call_graph"][0]["signature"]["in_spec"] = one_positional_argument()
    state: dict[str, Tensor] = {}
    for given in inputs:
        if parameter := given.get("parameter"):
            name = parameter["parameter_name"]
            state[name] = nn.Parameter(checkpoint.tensors[name], requires_grad=False)
        elif (buffer := given.get("buffer")) and buffer["persistent"]:
            state[buffer["buffer_name"]] = checkpoint.tensors[buffer["buffer_name"]]
    constants = {name: tensor.to(device) for name, tensor in checkpoint.tensors.items() if name not in state}
    return deserialise_program(description, state, constants)


def _has(module: nn.Module, path: str) -> bool:
    owner, _, name = path.rpartition(".")
    return isinstance(getattr(dict(module.named_modules()).get(owner), name, None), Tensor)


def _fixed_batch(size: Any, program: Any) -> int | None:
    if isinstance(size, int):
        return size
    if not size.node.expr.is_symbol:  # such as an even number; the example's size is one that fits
        return int(size.node.hint)
    bounds = program.range_constraints[size.node.expr]
    if bounds.lower <= 2 and bounds.upper > 2**31:  # torch takes one row where it says two
        return None
    return int(max(bounds.lower, min(bounds.upper, _BOUNDED_BATCH)))
