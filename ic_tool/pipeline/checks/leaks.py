"""Finding copies of rows, within a split and between splits."""

from dataclasses import replace

import torch

from ic_tool.core.messages import Doubt
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits, sample
from ic_tool.pipeline.checks.groups import check_training_groups
from ic_tool.pipeline.context import Context

_SAMPLE_ROWS = 2000
_NOTABLE_SHARE = {"images": 0.01, "text": 0.01, "tensors": 0.03}  # short rows of numbers also agree by chance
_FEWEST_COPIES = 5


def check_copies(context: Context, rows: Rows) -> None:
    if rows.copies is None:
        return
    copies = int((rows.copies != torch.arange(len(rows))).sum())
    if copies >= max(_FEWEST_COPIES, _NOTABLE_SHARE[context.dataset.kind] * len(rows)):
        context.messages.note(
            f"{context.dataset.name}: {copies:,} of {len(rows):,} held-out rows are copies of others. The copies of a "
            "row stay together, and intervals count them as one."
        )


def without_validation_copies(context: Context, splits: Splits) -> Splits:
    """With no test row that has a copy among the validation rows."""
    if splits.validation is None or splits.in_sample:
        return splits
    copied = splits.test.copied_in(splits.validation)
    if not (count := int(copied.sum())):
        return splits
    fact = f"{count:,} of the {len(copied):,} test rows duplicate validation rows"
    if copied.all():
        context.messages.doubt(
            Doubt.LEAK, f"{fact}, so the figures are in-sample. Give one of the two splits other rows."
        )
        return replace(splits, in_sample=True)
    context.messages.note(f"{fact}, and are left out of the figures.")
    return replace(splits, test=splits.test.take(~copied))


def check_training_copies(context: Context, train: Rows, held_out: Rows, *, read_all: bool = False) -> bool:
    """Whether a notable share of the held-out rows are training rows. Rows that are slow to read are sampled."""
    is_sampled = train.sources[0].slow_to_hash and not read_all
    read = sample(train, _SAMPLE_ROWS, context.seed) if is_sampled else train
    count = int(held_out.copied_in(read).sum())
    estimate = min(len(held_out), round(count * len(train) / len(read)))
    if not count or estimate < _notable_share(context, read) * len(held_out):
        return False
    context.messages.doubt(
        Doubt.LEAK,
        f"{'About ' if len(read) < len(train) else ''}{estimate:,} of the {len(held_out):,} held-out rows "
        "duplicate training rows. Unless they agree by chance, remove them: the model is too sure of rows that it "
        "has seen, which skews both a calibration and the figures.",
    )
    return True


def _notable_share(context: Context, rows: Rows) -> float:
    """Of other rows that equal one of these. Where these agree among themselves by chance, others will too."""
    return max(_NOTABLE_SHARE[context.dataset.kind], min(2 * rows.share_repeated_by_chance(), 0.5))


def without_held_out_copies(context: Context, train: Rows, wanted: Rows, held_out: Rows) -> Rows | None:
    """Of the wanted training rows, none that would let a refit learn the rows that judge it."""
    if check_training_groups(context, train, held_out):
        copied, kind = wanted.in_groups_of(held_out) | wanted.copied_in(held_out), "in the groups"
    elif check_training_copies(context, train, held_out, read_all=len(wanted) == len(train)):
        copied, kind = wanted.copied_in(held_out), "copies"
    else:
        return wanted
    context.messages.note(f"Left {int(copied.sum()):,} training rows out of the fit, as {kind} of held-out rows.")
    return None if copied.all() else wanted.take(~copied)


def check_overlap(context: Context, splits: Splits) -> None:
    if splits.train is not None and splits.validation is not None and not splits.test_is_validation:
        check_training_groups(context, splits.train, splits.never_fitted)
        check_training_copies(context, splits.train, splits.never_fitted)
