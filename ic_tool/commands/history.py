"""What a model's `.ictool` file says about it. A head is found by its values, whatever the checkpoint calls it."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ic_tool.backends.torch.layers import Layer
from ic_tool.checkpoints.calibration_file import calibration_path, read_calibration
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.core.calibration import Calibration
from ic_tool.core.head import Head
from ic_tool.core.messages import Messages


def calibration_of(checkpoint: Checkpoint, head: str | None, messages: Messages) -> Calibration | None:
    path = calibration_path(checkpoint.path)
    if not path.exists():
        return None
    calibration = read_calibration(path)
    if holds(checkpoint, calibration):
        return calibration.for_head(head)
    messages.warn(
        f"{path}: is ignored, since {checkpoint.path} does not have the head that it records. "
        "Remove it, or put the model's own .ictool file in its place."
    )
    return None


def holds(checkpoint: Checkpoint, calibration: Calibration) -> bool:
    tensors = checkpoint.tensors
    return all(layers_holding(tensors, change.new, change.dtype) for change in calibration.all_changes) and all(
        tensor_holding(tensors, each.name, each.new) for each in calibration.all_statistics
    )


def tensor_holding(tensors: Mapping[str, Tensor], name: str, values: Tensor) -> str | None:
    """Of several with those values, the one of that name, give or take a wrapper's prefix."""
    if name in tensors and _equal(tensors[name], values.double().flatten(), values.dtype):
        return name
    found = [other for other, each in tensors.items() if _equal(each, values.double().flatten(), values.dtype)]
    if len(found) > 1:
        found = [other for other in found if other.endswith(f".{name}") or name.endswith(f".{other}")]
    return found[0] if len(found) == 1 else None


def made_from(checkpoint: Checkpoint, calibrations: Sequence[Calibration | None]) -> Calibration | None:
    """One that had this model as its original, and so knows its preprocessing."""
    for calibration in calibrations:
        if calibration and all(
            layers_holding(checkpoint.tensors, each.old, each.dtype) for each in calibration.changes
        ):
            return calibration
    return None


def layers_holding(tensors: Mapping[str, Tensor], head: Head, dtype: torch.dtype) -> list[Layer]:
    """`dtype` is the one that the head was stored in: either copy may be the rounded one."""
    layers = []
    for name, tensor in tensors.items():
        for transposed in (False, True)[: 1 + (tensor.ndim > 1)] if tensor.numel() == head.weight.numel() else ():
            weight = tensor.transpose(0, 1) if transposed else torch.atleast_1d(tensor)
            if len(weight) == head.outputs and _equal(weight, head.weight, dtype):
                layers += [Layer(name, bias, transposed) for bias in _biases(tensors, name, head, dtype)]
                break
    return layers


def _biases(tensors: Mapping[str, Tensor], weight: str, head: Head, dtype: torch.dtype) -> list[str | None]:
    sibling = weight.removesuffix("weight") + "bias"
    if head.bias is None:
        return [] if sibling in tensors and tensors[weight].ndim > 1 else [None]
    names = [sibling] if sibling in tensors else [name for name in tensors if name != weight]
    return [name for name in names if _equal(tensors[name], head.bias, dtype)]


def _equal(stored: Tensor, values: Tensor, dtype: torch.dtype) -> bool:
    if stored.numel() != values.numel() or not stored.is_floating_point() or stored.is_sparse:
        return False
    formats = [torch.finfo(stored.dtype), torch.finfo(dtype)]
    relative, absolute = max(each.eps for each in formats), max(each.tiny * each.eps for each in formats)
    return torch.allclose(stored.detach().cpu().double().flatten(), values.flatten(), rtol=relative, atol=absolute)
