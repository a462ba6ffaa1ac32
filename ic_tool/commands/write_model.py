"""Calibrated models as outputs: each draft is loaded again and checked before it takes the final name."""

import gc
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from ic_tool.backends.batches import close
from ic_tool.backends.onnx.module import OnnxModule
from ic_tool.backends.onnx.reference import is_reference_of, untouched, why_it_differs
from ic_tool.backends.torch.activations import activate
from ic_tool.backends.torch.layers import Layer
from ic_tool.backends.torch.model import Model
from ic_tool.backends.torch.network import Network
from ic_tool.backends.torch.readouts import refuse_overflow
from ic_tool.checkpoints.calibration_file import calibration_path, write_calibration
from ic_tool.checkpoints.checkpoint import Checkpoint, data_path
from ic_tool.checkpoints.folder_files import is_description
from ic_tool.checkpoints.formats import weight_files
from ic_tool.checkpoints.onnx_file import OnnxCheckpoint
from ic_tool.checkpoints.onnx_folder import descriptions_of, homes_of
from ic_tool.commands.destinations import check_new
from ic_tool.core.calibration import Calibration, HeadChange
from ic_tool.core.drafts import Draft
from ic_tool.core.errors import InputError, listing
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
    writer: Callable[[Path], None] | None = None,  # of the draft, where the changes are no whole tensors
) -> list[Output]:
    """The record goes first: beside the wrong model it is noticed, while a missing one is not."""

    def write(draft: Path) -> None:
        (writer or partial(checkpoint.write, changes))(draft)
        verify(draft)
        gc.collect()  # the model that was verified maps the draft, and Windows renames no such file

    def take_from_the_draft(name: str, draft: Path) -> None:
        Draft(destination).path.with_name(name).rename(draft)

    record = partial(write_calibration, calibration) if calibration else None
    beside = []
    if checkpoint.data_files and not checkpoint.files:
        check_new(data := data_path(destination), checkpoint.data_files, force)
        beside.append(Output(data, partial(take_from_the_draft, data.name), force, checkpoint.data_files))
    holds_only_reports = destination.is_dir() and not calibration_path(destination).exists()
    above = homes_of(checkpoint.file)[1:] if isinstance(checkpoint, OnnxCheckpoint) and checkpoint.files else ()
    return [
        Output(calibration_path(destination), record, force, [checkpoint.path, *checkpoint.weight_files]),
        *beside,
        Output(
            destination,
            write,
            force or holds_only_reports,
            [checkpoint.path, *above],
        ),
    ]


def other_files(model: Model) -> list[Path]:
    """That a model is read from, beside its own path."""
    code = (model.training.architecture if model.training else "").rpartition(":")[0]
    named = [found_again(code, model.checkpoint.path)] if code.endswith(".py") else []
    if isinstance(checkpoint := model.checkpoint, OnnxCheckpoint):
        # No loader of ours reads a list of labels, and a report may well have such a name.
        read = (each for each in descriptions_of(checkpoint.file) if not each.name.startswith(("label", "class")))
        named += [*checkpoint.weight_files, *(each for each in read if is_description(each.name))]
    return [calibration_path(checkpoint.path), *named, *filter(None, [model.base])]


def hashed_files(inputs: Sequence[Path], outputs: Sequence[Output], weights: str | None) -> dict[Path, Path]:
    """The files that hold the weights of the models read and drafted: where each is now, by its final name."""
    files = {each: each for path in inputs for each in weight_files(path, weights)}
    for destination in (each.destination for each in outputs):
        if (draft := Draft(destination).path).is_dir():
            files |= {destination / each.relative_to(draft): each for each in weight_files(draft, weights)}
        elif all(destination != calibration_path(each.destination) for each in outputs):
            files[destination] = draft  # a data file is an output of its own
    return files


def note_files_left_out(checkpoint: Checkpoint, messages: Messages) -> None:
    kept = {*checkpoint.files, *(folder for place in checkpoint.files for folder in place.parents)}
    beside = (
        each for folder in kept if (checkpoint.path / folder).is_dir() for each in (checkpoint.path / folder).iterdir()
    )
    others = {each.relative_to(checkpoint.path) for each in beside} - kept - {Path(".git"), Path(".cache")}
    if names := sorted(each.as_posix() for each in others):
        messages.note(f"{checkpoint.name}: the output holds only the model's own files, and not {listing(names)}.")


def note_lone_graph(model: Model, destination: Path, messages: Messages) -> None:
    checkpoint = model.checkpoint
    is_described = isinstance(checkpoint, OnnxCheckpoint) and model.architecture and not checkpoint.files
    if is_described and destination.parent.resolve() != checkpoint.path.parent.resolve():
        messages.note(
            f"{destination}: holds only the graph, and not its class names or preprocessing. Put it in the place of "
            f"{checkpoint.path}, or name the model's folder to get a whole one."
        )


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


def verify_behaviour(
    network: Network, changes: Mapping[str, Tensor], inputs: Inputs, written: Model, others: Iterable[Inputs] = ()
) -> None:
    """The written model's own outputs must be those that the new head gives on the old model's features.

    An ONNX file is run by onnxruntime alone, and on the `others` too.
    """
    verify_tensors(written.checkpoint, changes)
    if isinstance(module := network.model.module, OnnxModule):
        reference = replace(
            untouched(written), fixed_batch=network.model.fixed_batch, signature=network.model.signature
        )
        if not is_reference_of(network, changes, reference, inputs, others):
            raise InputError(f"{network.name}: nothing was written, since with the new head {why_it_differs(module)}.")
    elif not close(
        network.outputs_of(written, inputs), activate(network.logits_with(changes, inputs), network.activation)
    ):
        raise RuntimeError("the written model does not give the outputs of its new head, so nothing was kept")
