"""`fold`: merge a calibration, a map of scores, IC-A's d and b, or a temperature into a checkpoint."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from ic_tool.backends.torch.layers import Layer
from ic_tool.backends.torch.readouts import LogitReadout, OutputReadout, Readout, refuse_overflow
from ic_tool.checkpoints.calibration_file import FeatureAffine, read_fold_source
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.checkpoints.formats import open_checkpoint
from ic_tool.commands.destinations import (
    model_destinations,
    model_path,
    refuse_overwriting,
    warn_of_older_outputs,
)
from ic_tool.commands.head_lookup import Lookup, look_up
from ic_tool.commands.history import calibration_of, layers_holding, tensor_holding
from ic_tool.commands.run import model_options
from ic_tool.commands.settings import Settings
from ic_tool.commands.write_model import head_changes, model_outputs, verify_behaviour, verify_tensors
from ic_tool.core.calibration import Calibration, HeadChange
from ic_tool.core.errors import InputError, listing
from ic_tool.core.files import write_together
from ic_tool.core.head import Head
from ic_tool.core.messages import Messages
from ic_tool.loading.load_model import ModelOptions, load_model


@dataclass(frozen=True)
class Folded:
    output: Path
    head: tuple[str, ...]  # the layers that changed
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    passed: bool  # False after a warning, under `fail_on_warning`; nothing is written then


def fold(
    model: Path | str,
    calibration: Path | str | None = None,
    settings: Settings | None = None,
    *,
    temperature: float | None = None,
    undo: bool = False,
    data: Path | str | None = None,
    output: Path | str | None = None,
    force: bool = False,
    trust: bool = False,
) -> Folded:
    """`calibration` is a `.ictool` file, or a safetensors file with `d` and `b`. `undo` takes the former out again."""
    settings, path = settings or Settings(), model_path(model)
    if (calibration is None) == (temperature is None):
        raise InputError("Give one thing to fold: a calibration file, or --temperature.")
    if temperature is not None and not (math.isfinite(temperature) and temperature > 0):
        raise InputError(f"--temperature {temperature}: must be a number above 0.")
    source = float(temperature or 1) if calibration is None else read_fold_source(Path(calibration))
    if undo and not (isinstance(source, Calibration) and not source.scores and output):
        raise InputError("--undo: needs the model's .ictool file, and -o to name the restored model.")
    options, messages = model_options(settings, trust), Messages()
    lookup = _look_up_for(source, path, data, settings, options, messages)
    (destination,) = model_destinations([path], output, force)
    refuse_overwriting(destination, [Path(calibration)] if calibration else [])

    checkpoint = lookup.checkpoint
    earlier = None if undo else calibration_of(checkpoint, _head_meant(source, settings.head), messages)
    if isinstance(source, Calibration) and not source.scores:
        wanted = _reversed(source) if undo else source
        layers, changes = _changes_from_record(lookup, wanted, str(calibration), settings.head)
        statistics = _statistics_from_record(checkpoint, wanted, str(calibration))
        own, names = layers[: len(source.changes)], source.head_names
    else:
        readout = lookup.readout(settings.head)
        layers, changes = readout.layers, _changes_from_formula(checkpoint, readout, source, str(calibration))
        own, names, statistics = layers, lookup.network.head_names if lookup.network else (), {}
    record = replace(_record(source, earlier), changes=head_changes(checkpoint, own, changes), head_names=names)
    if isinstance(source, Calibration) and source.scores:
        messages.note(
            f"{calibration}: holds only if its scores were those of {path}. Its rows are known by their scores, so "
            "`evaluate` cannot leave them out of this model's data."
        )
    if statistics:
        messages.note(f"{len(statistics):,} tensors of BatchNorm statistics change too, beside the head.")
    if earlier and earlier.changes:
        messages.note(f"{path}: was calibrated already, and this is folded in on top of that.")
    if record.threshold and not undo:
        messages.note(f"Decide at {record.threshold:.6g} in place of {record.deployment.threshold:g}.")
    elif earlier and earlier.threshold:
        messages.warn(f"{path}: its threshold of {earlier.threshold:.6g} does not hold for the result. Choose it anew.")
    _refuse_ties(lookup, changes)
    if passed := not (settings.fail_on_warning and messages.warnings):
        # The old network's features say nothing about one with other statistics.
        verify = partial(_verify, replace(lookup, inputs=None) if statistics else lookup, changes | statistics, options)
        write_together(
            model_outputs(checkpoint, changes | statistics, None if undo else record, destination, verify, force)
        )
    else:
        warn_of_older_outputs([destination], messages)
    return Folded(destination, tuple(layer.name for layer in layers), messages.warnings, messages.notes, passed)


def _look_up_for(
    source: object, path: Path, data: Path | str | None, settings: Settings, options: ModelOptions, messages: Messages
) -> Lookup:
    """Where a model has several outputs, a calibration says which is meant."""
    try:
        return look_up(path, data, settings, options, messages)
    except InputError:
        for name in source.head_names if isinstance(source, Calibration) and not settings.head else ():
            with suppress(InputError):
                return look_up(path, data, replace(settings, head=name or None), options, messages)
        raise


def _head_meant(source: Calibration | FeatureAffine | float, head: str | None) -> str | None:
    return head or (source.head_names[-1] if isinstance(source, Calibration) and source.head_names else None)


def _record(source: Calibration | FeatureAffine | float, earlier: Calibration | None) -> Calibration:
    """What an earlier calibration saw and depended on holds for the new head too."""
    if isinstance(source, Calibration) and not source.scores:
        return source.on_top_of(earlier)
    kept = replace(earlier or Calibration((), None, "none"), penalty=None, feature_scale=None, feature_offset=None)
    kept = replace(kept, provenance={**kept.provenance, "chosen": "given to fold"}, statistics=())
    kept = replace(kept, deployment=replace(kept.deployment, threshold=None), threshold=None)  # it was the old head's
    if isinstance(source, Calibration):
        of_scores = replace(source.deployment, group=None, time=None, sample_weight=None)  # columns of another file
        kept = replace(kept, deployment=of_scores.over(kept.deployment), threshold=source.threshold)
        return replace(kept, task=source.task, mode=source.mode, temperature=source.temperature)
    if isinstance(source, FeatureAffine):
        return replace(kept, mode="A", temperature=1.0, feature_scale=source.scale, feature_offset=source.offset)
    return replace(kept, mode="T", temperature=source)


def _reversed(calibration: Calibration) -> Calibration:
    return replace(
        calibration,
        changes=tuple(replace(each, old=each.new, new=each.old) for each in calibration.changes),
        others=tuple(map(_reversed, calibration.others)),
        statistics=tuple(replace(each, old=each.new, new=each.old) for each in calibration.statistics),
    )


def _changes_from_record(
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


def _statistics_from_record(checkpoint: Checkpoint, calibration: Calibration, source: str) -> dict[str, Tensor]:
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


def _changes_from_formula(
    checkpoint: Checkpoint, readout: Readout, source: Calibration | FeatureAffine | float, name: str
) -> dict[str, Tensor]:
    head = readout.head(checkpoint.tensors)
    if isinstance(source, Calibration):
        if (mapping := source.changes[0].new).width != head.outputs:
            raise InputError(
                f"{name}: maps {mapping.width:,} scores a row, but the head of {checkpoint.path} gives "
                f"{head.outputs:,}. Fold it into the model whose scores it was fitted on."
            )
        source = _temperature_of(source) or source
    if isinstance(readout, OutputReadout) and not (readout.layers and isinstance(source, float)):
        can = "It can take a temperature." if readout.layers else "ictool needs a last layer with weights of its own."
        raise InputError(f"{checkpoint.path}: this cannot be folded in exactly, since {readout.limit}. {can}")
    if isinstance(source, FeatureAffine):
        readout = readout.inner if isinstance(readout, LogitReadout) else readout
        head = readout.head(checkpoint.tensors)
        return readout.changes(_after_affine(checkpoint, head, source, name), checkpoint.tensors)
    new = _after_map(checkpoint, head, mapping, name) if isinstance(source, Calibration) else head.scaled(1 / source)
    return readout.changes(new, checkpoint.tensors)


def _temperature_of(scores: Calibration) -> float | None:
    """If the map is no more than that. One that was fitted on top of another map is more."""
    new, scaled = scores.changes[0].new, scores.changes[0].old.weight / scores.temperature
    is_scaled = torch.allclose(new.weight, scaled)
    return scores.temperature if is_scaled and (new.bias is None or not new.bias.any()) else None


def _after_map(checkpoint: Checkpoint, head: Head, mapping: Head, name: str) -> Head:
    if head.bias is None and mapping.bias is not None and mapping.bias.any():
        raise InputError(
            f"{name}: adds an offset to the scores, but the head of {checkpoint.path} has no bias to hold it. "
            "Fit the map with --mode T, or calibrate the model itself."
        )
    return Head(mapping.weight @ head.weight, None if head.bias is None else mapping.logits(head.bias))


def _after_affine(checkpoint: Checkpoint, head: Head, affine: FeatureAffine, name: str) -> Head:
    if len(affine.scale) != head.width:
        raise InputError(
            f"{name}: has {len(affine.scale)} values in d, but the head of {checkpoint.path} takes {head.width} "
            "features. Use the file that was made for this model."
        )
    offset = affine.offset if affine.offset is not None and affine.offset.any() else None
    if offset is not None and head.bias is None:
        raise InputError(
            f"{name}: has an offset b, but the head of {checkpoint.path} has no bias to hold it. "
            "Fit d alone, as `ictool calibrate --mode A` does for such a head."
        )
    return head.after_affine(affine.scale, offset)


def _refuse_ties(lookup: Lookup, changes: Mapping[str, Tensor]) -> None:
    readout = lookup.network and lookup.network.readout
    if isinstance(readout, OutputReadout) and not readout.layers:
        raise InputError(
            f"{lookup.checkpoint.path}: its head cannot be changed, since {readout.limit}. Use another copy."
        )
    for name in changes:
        if sharers := (lookup.model or lookup.checkpoint).sharers(name):
            raise InputError(
                f"{lookup.checkpoint.path}: {name} is tied to {listing(sharers)}, which would change with it. "
                "Give the head weights of its own."
            )


def _verify(lookup: Lookup, changes: Mapping[str, Tensor], options: ModelOptions, draft: Path) -> None:
    if lookup.network and lookup.inputs is not None:
        verify_behaviour(lookup.network, changes, lookup.inputs, load_model(draft, options))
    else:
        verify_tensors(open_checkpoint(draft, trust=options.trust, weights=options.weights), changes)
