"""An offset in the bias that makes a regression's intervals hold their coverage (split conformal prediction)."""

from dataclasses import replace

import torch

from ic_tool.core.errors import InputError
from ic_tool.core.head import Head
from ic_tool.core.predictions import Units
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits, divide
from ic_tool.fit.result import Fit
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.predictor import Predictor
from ic_tool.tasks.table import task_of

_CROSSING_SHARE = 0.01


def set_rows_aside(context: Context, predictor: Predictor, splits: Splits) -> tuple[Splits, Rows | None]:
    """The offset needs rows that nothing else was fitted or selected on, so it takes half of the validation rows."""
    if not (fewest := task_of(predictor.labelling).conformal_rows):
        return splits, None
    if splits.validation is None or predictor.backend.head.bias is None:
        lack, remedy = (
            ("held-out rows", "Add some") if splits.validation is None else ("bias", "Give its last layer one")
        )
        context.messages.note(
            f"{predictor.name}: has no {lack} for a conformal offset, so its intervals need not hold their coverage. "
            f"{remedy}."
        )
        return splits, None
    validation = rows = splits.validation
    if not splits.in_sample and rows.count_groups() >= 2 * fewest:
        validation, rows, _ = divide(context.dataset.name, splits.validation, context.seed + 1)
    worth = Units.of(len(rows), real_groups(rows), rows.weights).independent_rows
    worth /= 2 if rows is validation and not splits.in_sample else 1
    if worth < fewest - 1e-6:
        unit = "rows" if rows.group_ids is None else "groups"
        raise InputError(
            f"{context.dataset.name}: too few {unit} for the loss {predictor.labelling.loss}. Its levels need "
            f"{fewest:,} {unit} of equal weight, and half of the validation rows count as "
            f"{int(worth):,}. Give more, or use levels nearer to 0.5."
        )
    if rows is not validation:
        context.messages.note(f"Of the validation rows, {len(rows):,} were kept apart to set the conformal offset.")
    return replace(splits, validation=validation), rows


def with_conformal_offset(context: Context, predictor: Predictor, fit: Fit, rows: Rows) -> Fit:
    head: Head = fit.stages[-1].head if fit.stages else predictor.backend.head
    held_out = predictor.predict(rows, "Conformal rows", head)
    offsets = task_of(held_out).conformal_offsets(replace(held_out, groups=real_groups(rows, held_out)))
    levels, moved = torch.tensor(held_out.loss.levels), held_out.outputs + offsets
    if (
        len(levels) > 1
        and (share := float((moved[:, levels.argsort()].diff(dim=1) < 0).any(1).double().mean())) > _CROSSING_SHARE
    ):
        context.messages.note(
            f"On {share:.0%} of the validation rows, a lower quantile of the result lies above a higher one. "
            "Sort the outputs in production, which can only lower their loss."
        )
    std = predictor.labelling.target_std
    head = head.shifted(offsets / offsets.new_tensor(std) if std else offsets)
    return fit.then("conformal offset", head, "linear", "A conformal offset then sets the coverage.")


def real_groups(rows: Rows, decisions: Units | None = None) -> torch.Tensor | None:
    """Periods of time are not among them: counting those would widen every interval, and guarantee no more."""
    if decisions is not None and decisions.owners is not None:
        return decisions.owners if rows.group_ids is None else decisions.groups
    return rows.copies if rows.group_ids is None else rows.groups
