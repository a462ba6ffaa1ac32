"""Groups that lie on both sides of a split, that are too few, or that nobody has named."""

import re
import shlex
from dataclasses import replace

import numpy as np

from ic_tool.core.errors import InputError
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits, require_several_groups
from ic_tool.pipeline.context import Context
from ic_tool.tasks.labels import name_key

_FEW_GROUPS = 10
_ID_NAME = re.compile(
    r"(.* )?(id|uid|uuid|guid|mrn)|(patient|subject|participant|person|user|customer|client|account|speaker|session|"
    r"visit|study|case|video|group)s? ?(id|no|nr|num|number|key|code|name)?"
)
_NO_GROUP_NAME = re.compile(r"\b(class|label|category|target|fold|split|type)\b")
_ID_VALUE = re.compile(r"[A-Za-z]+[ _-]?\d{2,}|[0-9a-fA-F-]{16,}")
_REPEATING_SHARE = 0.1


def check_group_count(context: Context, rows: Rows) -> None:
    """Of the rows that are reported on."""
    require_several_groups(context.dataset.name, rows)
    for source in context.dataset.sources.values():
        weights = source.weights if context.dataset.deployment.sample_weight else None
        if weights is not None and len(weights) >= 5 * _FEW_GROUPS and weights.max() > weights.sum() / 4:
            context.messages.warn(
                f"{source.place(int(weights.argmax()))}: holds {weights.max() / weights.sum():.0%} of all the weight, "
                "so it dominates any figure or fit. If that is a slip, fix it; if not, give more rows like it."
            )
    if rows.group_ids is not None and (count := rows.count_groups()) < _FEW_GROUPS:
        context.messages.warn(
            f"These figures rest on {count} groups, so even their intervals are unsure. Give {_FEW_GROUPS} or more."
        )


def without_validation_groups(context: Context, splits: Splits) -> Splits:
    if (
        splits.validation is None
        or splits.in_sample
        or not (shared := splits.test.in_groups_of(splits.validation)).any()
    ):
        return splits
    fact = f"{int(shared.sum()):,} of the {len(shared):,} test rows are in groups of the validation rows"
    remedy = "Split the rows by group; or if production sees these same groups, drop --group."
    if shared.all():
        context.messages.warn(f"{fact}, so the figures do not hold for new groups. {remedy}")
        return replace(splits, in_sample=True)
    context.messages.warn(f"{fact}, and are left out of the figures. {remedy}")
    return replace(splits, test=splits.test.take(~shared))


def check_training_groups(context: Context, train: Rows, held_out: Rows) -> bool:
    """Whether any held-out row is in a group that the model was trained on."""
    if held_out.group_ids is None or not (count := int(held_out.in_groups_of(train).sum())):
        return False
    context.messages.warn(
        f"{count:,} of the {len(held_out):,} held-out rows are in groups that the training rows have too. The model "
        "is too sure of groups that it has seen, so neither a calibration nor the figures hold for new ones. Hold "
        "out whole groups."
    )
    return True


def warn_of_repeating_ids(context: Context, rows: Rows, unused: list[str]) -> None:
    if context.dataset.deployment.group:
        return
    for name in (name for name in unused if not _NO_GROUP_NAME.search(name_key(name))):
        try:
            values, counts = np.unique(rows.sources[0].cells(name), return_counts=True)
        except InputError:  # it is not one value a row
            continue
        is_named = _ID_NAME.fullmatch(name_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))
        is_id = is_named or (
            len(values) >= 2 * _FEW_GROUPS and all(_ID_VALUE.fullmatch(str(each)) for each in values[:50])
        )
        if is_id and len(values) >= _FEW_GROUPS and counts[counts > 1].sum() > _REPEATING_SHARE * counts.sum():
            context.messages.warn(
                f'{rows.sources[0].name}: "{name}" looks like an id that repeats ({len(values):,} values in '
                f"{counts.sum():,} rows). If rows with one value belong together, as a patient's do, the figures will "
                f"not hold for new ones: pass --group {shlex.quote(name)}. If not, remove it."
            )
            return
