"""Folding what applies to any head of the right size: a map of scores, IC-A's d and b, or a temperature."""

import hashlib
from collections import ChainMap
from collections.abc import Mapping
from functools import partial
from itertools import product

import torch
from torch import Tensor

from ic_tool.backends.torch.readouts import LogitReadout, OutputReadout, Readout
from ic_tool.checkpoints.calibration_file import FeatureAffine
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.core.calibration import Calibration, HeadChange
from ic_tool.core.errors import InputError
from ic_tool.core.head import Head


def changes_from_formula(
    checkpoint: Checkpoint,
    readout: Readout,
    source: Calibration | FeatureAffine | float,
    name: str,
    earlier: Calibration | None,
) -> dict[str, Tensor]:
    tensors = checkpoint.tensors
    if isinstance(source, Calibration):
        tensors = _before_its_maps(checkpoint, readout, source, earlier, name)
    head = readout.head(tensors)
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
    return readout.changes(new, tensors)


def digest_of(scores: Calibration) -> str:
    """By which a model's record knows a map that it holds, also as a part of another."""
    head = scores.changes[0].new
    parts = (each.numpy().tobytes() for each in (head.weight, head.bias) if each is not None)
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]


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


def _before_its_maps(
    checkpoint: Checkpoint, readout: Readout, scores: Calibration, earlier: Calibration | None, name: str
) -> Mapping[str, Tensor]:
    """The tensors that a map applies to. It includes the maps that it was fitted on top of, so those come out first."""
    links = earlier.chain if earlier and len(earlier.changes) == len(readout.layers) else ()
    if earlier and digest_of(scores) in earlier.provenance.get("maps", ""):
        raise InputError(f"{checkpoint.path}: has had {name} folded in already. Fold it into the original instead.")
    for (place, last), step in product(enumerate(links), scores.chain):
        for first in links[place:]:
            if step.mode == "none" or not all(
                map(partial(_is_mapped, step.changes[0].new), first.changes, last.changes)
            ):
                continue
            if step is scores or place:
                raise InputError(
                    f"{checkpoint.path}: has had {name} folded in already. Fold it into the original instead."
                )
            old = (
                layer.as_stored(each.old, checkpoint.tensors)
                for layer, each in zip(readout.layers, first.changes, strict=True)
            )
            return ChainMap(*old, dict(checkpoint.tensors))
    return checkpoint.tensors


def _is_mapped(mapping: Head, first: HeadChange, last: HeadChange) -> bool:
    """Whether the map leads from the head before one calibration to that after another."""
    if mapping.width != first.old.outputs or first.old.weight.shape != last.new.weight.shape:
        return False
    rounding = 4 * torch.finfo(last.dtype).eps * float(last.new.weight.abs().max())
    is_same = torch.allclose(mapping.weight @ first.old.weight, last.new.weight, rtol=0, atol=rounding)
    if first.old.bias is None or last.new.bias is None:
        return is_same
    return is_same and torch.allclose(mapping.logits(first.old.bias), last.new.bias, rtol=1e-2, atol=1e-3)
