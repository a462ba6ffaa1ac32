"""Writing calibrated models: to a draft, loaded again and checked, and only then under the final name."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ic_tool.checkpoints.calibration_file import calibration_path, write_calibration
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.core import ranks
from ic_tool.core.calibration import Calibration, HeadChange
from ic_tool.core.errors import InputError
from ic_tool.core.files import staged
from ic_tool.core.preprocessing import Inputs
from ic_tool.inference.activations import activate
from ic_tool.inference.head_finder import close
from ic_tool.inference.layers import Layer
from ic_tool.inference.network import Network
from ic_tool.models.loading import ModelOptions, load_model


@dataclass(frozen=True)
class Rewrite:
    checkpoint: Checkpoint
    changes: Mapping[str, Tensor]
    calibration: Calibration | None
    destination: Path
    verify: Callable[[Path], None]


def write_models(rewrites: Sequence[Rewrite]) -> None:
    """All of them or none. Every rank calls this, and the first writes once it knows that the others are alive."""
    with ExitStack() as drafts:
        for rewrite in rewrites if ranks.index() == 0 else ():
            draft = drafts.enter_context(staged(rewrite.destination))
            rewrite.checkpoint.write(rewrite.changes, draft)
            rewrite.verify(draft)
            if rewrite.calibration:
                record = drafts.enter_context(staged(calibration_path(rewrite.destination)))
                write_calibration(rewrite.calibration, record)
        ranks.gather(None)


def head_changes(
    checkpoint: Checkpoint, layers: Sequence[Layer], changes: Mapping[str, Tensor]
) -> tuple[HeadChange, ...]:
    for name, tensor in changes.items():
        if not tensor.isfinite().all():
            raise InputError(
                f"{checkpoint.path}: the new {name} is too large for {tensor.dtype}. Save the model in float32 first."
            )
    tensors = checkpoint.tensors
    return tuple(
        HeadChange(layer.weight, layer.read(tensors), layer.read({**tensors, **changes}), tensors[layer.weight].dtype)
        for layer in layers
    )


def verify_tensors(written: Checkpoint, changes: Mapping[str, Tensor]) -> None:
    for name, tensor in changes.items():
        if not torch.equal(written.tensors[name], tensor):
            raise RuntimeError(f"{name} did not read back as it was written, so nothing was kept")


def verify_behaviour(
    network: Network, changes: Mapping[str, Tensor], inputs: Inputs, options: ModelOptions, draft: Path
) -> None:
    """The written model's own outputs must be those that the new head gives on the old model's features."""
    written = load_model(draft, options)
    verify_tensors(written.checkpoint, changes)
    actual = network.running(written).outputs(inputs)
    if not close(actual, activate(network.logits_with(changes, inputs), network.activation)):
        raise RuntimeError("the written model does not give the outputs of its new head, so nothing was kept")
