"""Folding a language model's `.ictool` file into a copy of it, and taking it out again."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from ic_tool.backends.language.output_layer import OutputLayer, UnwritableError, find_output_layer
from ic_tool.backends.torch.model import Model
from ic_tool.backends.torch.placement import CPU
from ic_tool.backends.torch.readouts import refuse_overflow
from ic_tool.commands.fold_record import reversed_record
from ic_tool.commands.history import calibration_of, layers_holding
from ic_tool.commands.prompted import reader_of
from ic_tool.commands.write_answers import row_outputs, untying
from ic_tool.core.calibration import Calibration, HeadChange
from ic_tool.core.errors import InputError, listing
from ic_tool.core.files import Output
from ic_tool.core.messages import Messages
from ic_tool.loading.load_model import ModelOptions


def fold_answers(
    model: Model,
    source: object,
    name: str,
    destination: Path,
    options: ModelOptions,
    messages: Messages,
    *,
    undo: bool,
    force: bool,
) -> tuple[str, list[Output]]:
    """The layer that changes, and what to write."""
    path = model.checkpoint.name
    if not (isinstance(source, Calibration) and source.changes[0].tokens):
        raise InputError(
            f"{path}: is a language model, and takes only the .ictool file that lies beside a calibrated copy of it: "
            "no map, temperature, or d and b. Run `ictool calibrate` on it."
        )
    try:
        layer = find_output_layer(reader := reader_of(model, CPU))
    except UnwritableError as why:
        raise InputError(f"{path}: its head cannot be changed, since {why}. Use another copy.") from None
    messages.accept(source.accepted)
    steps = [each.changes[0] for each in ([reversed_record(source)] if undo else reversed(source.chain))]
    # The model may have the rows of any link of the chain.
    done = next((count for count in range(len(steps)) if _after(layer, steps[count:])), None)
    if done is None:
        if _after(layer, [(source if undo else reversed_record(source)).changes[0]]):
            raise InputError(f"{path}: already has the head that {name} would give it. Nothing is left to fold.")
        raise InputError(f"{name}: was made for another head than that of {path}. Calibrate this model itself.")
    new = _after(layer, steps[done:])
    rows = torch.stack([*new.values()]).to(layer.weight.dtype)
    refuse_overflow(path, {layer.stored.name: rows})
    earlier = None if undo or done else calibration_of(model.checkpoint, None, messages)
    record = source.undone() if undo else source.on_top_of(earlier if earlier and earlier.is_a_change else None)
    if (untied := untying(reader, layer)) and source.is_a_change:
        messages.note(f"{destination}: is written {untied}.")
    if record and record.decision:
        messages.note(f"The rule {record.decision} goes with it, at {listing(record.decision.thresholds)}.")
    elif record and record.threshold:
        messages.note(f"Decide at {record.threshold:.6g}.")
    outputs = row_outputs(reader, layer, tuple(new), rows, record, destination, options, force)
    return layer.stored.name.removesuffix(".weight"), outputs


def _after(layer: OutputLayer, changes: Sequence[HeadChange]) -> dict[int, Tensor]:
    """The rows that those changes lead to, by token. Empty if one does not start from the rows that it meets."""
    rows: dict[int, Tensor] = {}
    for change in changes:
        if max(change.tokens) >= len(layer.weight):
            return {}
        met = [rows.get(token, own) for token, own in zip(change.tokens, layer.rows(change.tokens), strict=True)]
        if not layers_holding({"rows": torch.stack(met).to(layer.weight.dtype)}, change.old, change.dtype):
            return {}
        rows |= zip(change.tokens, change.new.weight, strict=True)
    return rows
