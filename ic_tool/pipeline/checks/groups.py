"""Groups that lie on both sides of a split, or that are too few."""

from dataclasses import replace

from ic_tool.core.messages import Doubt
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits, require_several_groups
from ic_tool.pipeline.context import Context

_FEW_GROUPS = 10


def check_group_count(context: Context, rows: Rows) -> None:
    """Of the rows that are reported on."""
    require_several_groups(context.dataset.name, rows)
    for source in context.dataset.sources.values():
        weights = source.weights if context.dataset.deployment.sample_weight else None
        if weights is not None and len(weights) >= 5 * _FEW_GROUPS and weights.max() > weights.sum() / 4:
            context.messages.doubt(
                Doubt.ROWS,
                f"{source.place(int(weights.argmax()))}: holds {weights.max() / weights.sum():.0%} of all the weight, "
                "so it dominates any figure or fit. If that is a slip, fix it; if not, give more rows like it.",
            )
    if rows.group_ids is not None and (count := rows.count_groups()) < _FEW_GROUPS:
        context.messages.doubt(
            Doubt.ROWS,
            f"These figures rest on {count} groups, so even their intervals are unsure. Give {_FEW_GROUPS} or more.",
            "group",
        )


def without_validation_groups(context: Context, splits: Splits) -> Splits:
    if (
        splits.validation is None
        or splits.in_sample
        or not (shared := splits.test.in_groups_of(splits.validation)).any()
    ):
        return splits
    fact = f"{int(shared.sum()):,} of the {len(shared):,} test rows are in groups of the validation rows"
    if shared.all():
        context.messages.doubt(
            Doubt.LEAK, f"{fact}, so the figures do not hold for new groups. Split the rows by group.", "group"
        )
        return replace(splits, in_sample=True)
    context.messages.note(f"{fact}, and are left out of the figures. Split the rows by group.", "group")
    return replace(splits, test=splits.test.take(~shared))


def check_training_groups(context: Context, train: Rows, held_out: Rows) -> bool:
    """Whether any held-out row is in a group that the model was trained on."""
    if held_out.group_ids is None or not (count := int(held_out.in_groups_of(train).sum())):
        return False
    context.messages.doubt(
        Doubt.LEAK,
        f"{count:,} of the {len(held_out):,} held-out rows are in groups that the training rows have too. The model "
        "is too sure of groups that it has seen, so neither a calibration nor the figures hold for new ones. Hold "
        "out whole groups.",
        "group",
    )
    return True
