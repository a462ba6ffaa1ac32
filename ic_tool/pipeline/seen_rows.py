"""Keeping the rows that a calibration was fitted or selected on out of later figures."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ic_tool.core.calibration import Calibration
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits, among
from ic_tool.pipeline.checks.groups import check_group_count, without_validation_groups
from ic_tool.pipeline.checks.leaks import check_copies, without_validation_copies
from ic_tool.pipeline.context import Context


def with_unseen_test_rows(context: Context, splits: Splits, earlier: Sequence[Calibration | None]) -> Splits:
    splits = without_validation_groups(context, without_validation_copies(context, splits))
    check_group_count(context, splits.test)
    check_copies(context, splits.held_out)
    seen = seen_before(splits.test, earlier)
    if splits.in_sample or not seen.any():
        return splits
    if seen.all():
        context.messages.note("The earlier calibration was fitted or selected on every row of these figures.")
        return replace(splits, in_sample=True)
    context.messages.note(f"Left out {int(seen.sum()):,} test rows that the earlier calibration has seen.")
    return replace(splits, test=splits.test.take(~seen))


def recorded_ids(parts: Sequence[Rows | None]) -> Tensor:
    """With the copy ids, so that a row is also known in a file that repeats it more or less often.

    They are sorted, since a file's own order is often that of the labels.
    """
    ids = [each for rows in filter(None, parts) for each in (rows.ids(), rows.copy_ids())]
    return torch.from_numpy(np.unique(torch.cat([torch.empty(0, dtype=torch.int64), *ids]).numpy()))


def seen_before(rows: Rows, calibrations: Sequence[Calibration | None]) -> Tensor:
    """A mask of the rows that any of the calibrations was fitted or selected on, and of the rest of their groups."""
    seen = torch.zeros(len(rows), dtype=torch.bool)
    known = [each for calibration in calibrations if calibration for each in calibration.chain]
    for labelled in {each.labelled_ids for each in known}:
        ids, copy_ids = rows.ids(labelled=labelled), rows.copy_ids(labelled=labelled)
        for calibration in (each for each in known if each.labelled_ids == labelled):
            # A row that was reported on stays so, even if a fitted row happens to equal it.
            used, reported = among(copy_ids, calibration.used_rows), among(copy_ids, calibration.reported_rows)
            by_id = among(ids, calibration.used_rows) & ~among(ids, calibration.reported_rows)
            seen |= (used | by_id) & ~reported
    return rows.in_groups_of(rows.take(seen)) | seen if seen.any() else seen
