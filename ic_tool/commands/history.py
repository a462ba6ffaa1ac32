"""What a model's `.ictool` file says about it. A head is found by its values, whatever the checkpoint calls it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from ic_tool.backends.torch.layers import Layer
from ic_tool.checkpoints.calibration_file import calibration_path, read_calibration
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.checkpoints.head_rows import rows_in
from ic_tool.core.calibration import Calibration
from ic_tool.core.errors import InputError
from ic_tool.core.head import Head
from ic_tool.core.messages import Doubt, Messages


def calibration_of(checkpoint: Checkpoint, head: str | None, messages: Messages) -> Calibration | None:
    """From the file of the model's own name; else, as for a renamed copy, from another in the same folder."""
    path = calibration_path(checkpoint.path)
    if path.exists() and (found := _record_of(checkpoint, read_calibration(path))):
        return found.for_head(head)
    # A file in a folder that was calibrated as a whole has its record beside that folder.
    above = [calibration_path(each) for each in checkpoint.path.absolute().parents[:2] if each.name]
    for other in [*sorted(set(path.parent.glob("*.ictool")) - {path}), *filter(Path.exists, above)]:
        with suppress(InputError):  # it may be any model's
            found = _record_of(checkpoint, read_calibration(other))
            # A head that nothing changed may be that of the original, or of any model that was made from it.
            if found and found.is_a_change and not found.scores:
                messages.note(f"{checkpoint.name}: has the head that {other.name} records, so that record is used.")
                return found.for_head(head)
    if path.exists():
        messages.doubt(
            Doubt.MODEL,
            f"{path}: is ignored, since {checkpoint.path} does not have the head that it records. "
            "Remove it, or put the model's own .ictool file in its place.",
        )
    return None


def _record_of(checkpoint: Checkpoint, calibration: Calibration) -> Calibration | None:
    """The latest link of the chain whose head the model has."""
    links = (replace(each, others=calibration.others) for each in calibration.chain)
    return next((each for each in links if holds(checkpoint, each)), None)


def holds(checkpoint: Checkpoint, calibration: Calibration) -> bool:
    tensors = checkpoint.tensors
    return all(
        layers_holding(rows_in(tensors, each), each.new, each.dtype) for each in calibration.all_changes
    ) and all(tensor_holding(tensors, each.name, each.new) for each in calibration.all_statistics)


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
    for link in (link for each in calibrations if each for link in each.chain):
        if all(layers_holding(checkpoint.tensors, each.old, each.dtype) for each in link.changes):
            return link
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
