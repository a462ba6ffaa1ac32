"""Folding a model's own `.ictool` file into a copy of it, and taking it out again."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from ic_tool.backends.torch.layers import Layer
from ic_tool.backends.torch.readouts import refuse_overflow
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.commands.head_lookup import Lookup
from ic_tool.commands.history import layers_holding, tensor_holding
from ic_tool.core.calibration import Calibration, HeadChange, StatisticChange
from ic_tool.core.errors import InputError, listing


def from_where_it_stands(checkpoint: Checkpoint, calibration: Calibration) -> Calibration:
    """As one step from the head that this model has, which may be that of any link of the chain."""
    own, tensors = calibration, checkpoint.tensors
    for count, link in enumerate(calibration.chain, 1):
        if all(layers_holding(tensors, each.old, each.dtype) for each in link.changes) and len(link.changes) == len(
            own.changes
        ):
            statistics: dict[str, StatisticChange] = {}
            for each in (each for later in calibration.chain[:count] for each in later.statistics):
                statistics[each.name] = replace(statistics.get(each.name, each), old=each.old)
            changes = tuple(replace(new, old=old.old) for new, old in zip(own.changes, link.changes, strict=True))
            own = replace(own, changes=changes, statistics=tuple(statistics.values()))
            break
    return replace(own, others=tuple(from_where_it_stands(checkpoint, each) for each in calibration.others))


def reversed_record(calibration: Calibration) -> Calibration:
    return replace(
        calibration,
        changes=tuple(replace(each, old=each.new, new=each.old) for each in calibration.changes),
        others=tuple(map(reversed_record, calibration.others)),
        statistics=tuple(replace(each, old=each.new, new=each.old) for each in calibration.statistics),
    )


def changes_from_record(
    lookup: Lookup, calibration: Calibration, source: str, head: str | None
) -> tuple[Sequence[Layer], dict[str, Tensor]]:
    layers: list[Layer] = []
    changes: dict[str, Tensor] = {}
    tensors = lookup.checkpoint.tensors
    others = calibration.all_changes[len(calibration.changes) :]
    for change in (
        *calibration.changes,
        *(each for each in others if not layers_holding(tensors, each.new, each.dtype)),
    ):
        layers.append(layer := _matching_layer(lookup, change, source, head, layers))
        changes |= layer.as_stored(change.new, tensors)
    return layers, changes


def statistics_from_record(checkpoint: Checkpoint, calibration: Calibration, source: str) -> dict[str, Tensor]:
    tensors, changes = checkpoint.tensors, {}
    for each in calibration.all_statistics:
        if name := tensor_holding(tensors, each.name, each.old):
            changes[name] = each.new.reshape(tensors[name].shape).to(tensors[name].dtype)
        elif not tensor_holding(tensors, each.name, each.new):
            raise InputError(
                f"{source}: changes BatchNorm's statistics too, and {checkpoint.path} does not hold those that it "
                f"was made for ({each.name}). If an export has merged them into its convolutions, export the "
                "calibrated model instead."
            )
    refuse_overflow(str(checkpoint.path), changes)
    return changes


def _matching_layer(lookup: Lookup, change: HeadChange, source: str, head: str | None, taken: Sequence[Layer]) -> Layer:
    path, tensors = lookup.checkpoint.path, lookup.checkpoint.tensors
    layers = [layer for layer in layers_holding(tensors, change.old, change.dtype) if layer not in taken]
    if lookup.network and (traced := [layer for layer in lookup.network.readout.layers if layer in layers]):
        return traced[0]
    if len(layers) > 1:
        layers = [layer for layer in layers if layer.weight == change.name or layer.name == head] or layers
    if len(layers) == 1:
        return layers[0]
    if layers:
        raise InputError(
            f"{path}: {listing([each.name for each in layers])} all match {source}. Choose one with --head."
        )
    if layers_holding(tensors, change.new, change.dtype):
        raise InputError(f"{path}: already has the head that {source} would give it. Nothing is left to fold.")
    raise InputError(
        f"{source}: was made for another head; no layer of {path} holds the weights that it was fitted to "
        f"({change.name}, {change.old.outputs} × {change.old.width}). Calibrate this model itself; if it is a "
        "quantised copy, fold into the original and quantise that."
    )
