"""Calibrated models as outputs: each draft is loaded again and checked before it takes the final name."""

import gc
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from ic_tool.backends.batches import close
from ic_tool.backends.torch.activations import activate
from ic_tool.backends.torch.layers import Layer
from ic_tool.backends.torch.model import Model
from ic_tool.backends.torch.network import Network
from ic_tool.backends.torch.readouts import refuse_overflow
from ic_tool.checkpoints.calibration_file import calibration_path, write_calibration
from ic_tool.checkpoints.checkpoint import Checkpoint, data_path
from ic_tool.commands.destinations import check_new
from ic_tool.core.calibration import Calibration, HeadChange
from ic_tool.core.drafts import Draft
from ic_tool.core.errors import listing
from ic_tool.core.files import Output
from ic_tool.core.messages import Messages
from ic_tool.core.paths import found_again
from ic_tool.core.preprocessing import Inputs


def model_outputs(
    checkpoint: Checkpoint,
    changes: Mapping[str, Tensor],
    calibration: Calibration | None,
    destination: Path,
    verify: Callable[[Path], None],
    force: bool,
) -> list[Output]:
    """The record goes first: beside the wrong model it is noticed, while a missing one is not."""

    def write(draft: Path) -> None:
        checkpoint.write(changes, draft)
        verify(draft)
        gc.collect()  # the model that was verified maps the draft, and Windows renames no such file

    def take_from_the_draft(name: str, draft: Path) -> None:
        Draft(destination).path.with_name(name).rename(draft)

    record = partial(write_calibration, calibration) if calibration else None
    beside = []
    if checkpoint.data_files:
        check_new(data := data_path(destination), checkpoint.data_files, force)
        beside.append(Output(data, partial(take_from_the_draft, data.name), force, checkpoint.data_files))
    holds_only_reports = destination.is_dir() and not calibration_path(destination).exists()
    weights = {tensor.region.file.path for tensor in checkpoint.stored.values()} if checkpoint.files else ()
    return [
        Output(calibration_path(destination), record, force, [checkpoint.path, *weights]),
        *beside,
        Output(
            destination,
            write,
            force or holds_only_reports,
            [checkpoint.path],
        ),
    ]


def other_files(model: Model) -> list[Path]:
    """That a model is read from, beside its own path."""
    code = (model.training.architecture if model.training else "").rpartition(":")[0]
    named = [found_again(code, model.checkpoint.path)] if code.endswith(".py") else []
    return [*model.checkpoint.data_files, calibration_path(model.checkpoint.path), *named, *filter(None, [model.base])]


def note_files_left_out(checkpoint: Checkpoint, messages: Messages) -> None:
    if checkpoint.files:
        kept = {file.relative_to(checkpoint.path).parts[0] for file in checkpoint.files}
        if others := sorted({each.name for each in checkpoint.path.iterdir()} - kept - {".git", ".cache"}):
            messages.note(f"{checkpoint.name}: the output holds only the model's own files, and not {listing(others)}.")


def head_changes(
    checkpoint: Checkpoint, layers: Sequence[Layer], changes: Mapping[str, Tensor]
) -> tuple[HeadChange, ...]:
    refuse_overflow(str(checkpoint.path), changes)
    tensors = checkpoint.tensors
    return tuple(
        HeadChange(layer.weight, layer.read(tensors), layer.read({**tensors, **changes}), tensors[layer.weight].dtype)
        for layer in layers
    )


def verify_tensors(written: Checkpoint, changes: Mapping[str, Tensor]) -> None:
    for name, tensor in changes.items():
        if not torch.equal(written.tensors[name], tensor):
            raise RuntimeError(f"{name} did not read back as it was written, so nothing was kept")


def verify_behaviour(network: Network, changes: Mapping[str, Tensor], inputs: Inputs, written: Model) -> None:
    """The written model's own outputs must be those that the new head gives on the old model's features."""
    verify_tensors(written.checkpoint, changes)
    actual = network.outputs_of(written, inputs)
    if not close(actual, activate(network.logits_with(changes, inputs), network.activation)):
        raise RuntimeError("the written model does not give the outputs of its new head, so nothing was kept")
