"""What a model's `.ictool` file says about it, and about the rows that it has seen."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ic_tool.checkpoints.calibration_file import calibration_path, read_calibration
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.commands.head_matching import layers_holding
from ic_tool.core.calibration import Calibration
from ic_tool.core.messages import Messages
from ic_tool.data.rows import Rows
from ic_tool.data.splits import among


def calibration_of(checkpoint: Checkpoint, messages: Messages) -> Calibration | None:
    path = calibration_path(checkpoint.path)
    if not path.exists():
        return None
    calibration = read_calibration(path)
    if all(layers_holding(checkpoint.tensors, change.new, change.dtype) for change in calibration.changes):
        return calibration
    messages.warn(
        f"{path}: is ignored, since {checkpoint.path} does not have the head that it records. "
        "Remove it, or put the model's own .ictool file in its place."
    )
    return None


def made_from(checkpoint: Checkpoint, calibrations: Sequence[Calibration | None]) -> Calibration | None:
    """One that had this model as its original, and so knows its preprocessing."""
    for calibration in calibrations:
        if calibration and all(
            layers_holding(checkpoint.tensors, each.old, each.dtype) for each in calibration.changes
        ):
            return calibration
    return None


def recorded_ids(parts: Sequence[Rows | None]) -> Tensor:
    """With the copy ids that differ, so that a row is also known in a file that repeats it more or less often."""
    ids = [torch.empty(0, dtype=torch.int64)]
    for rows in filter(None, parts):
        own, copy_ids = rows.ids(), rows.copy_ids()
        ids += [own, copy_ids[copy_ids != own].unique()]
    return torch.cat(ids)


def seen_before(rows: Rows, calibrations: Sequence[Calibration | None]) -> Tensor:
    """A mask of the rows that any of the calibrations was fitted or chosen on."""
    seen = torch.zeros(len(rows), dtype=torch.bool)
    if known := [calibration for calibration in calibrations if calibration]:
        ids, copy_ids = rows.ids(), rows.copy_ids()
        for calibration in known:
            # A row that was reported on stays so, even if a fitted row happens to equal it.
            used, reported = among(copy_ids, calibration.used_rows), among(copy_ids, calibration.reported_rows)
            by_id = among(ids, calibration.used_rows) & ~among(ids, calibration.reported_rows)
            seen |= (used | by_id) & ~reported
    return seen
