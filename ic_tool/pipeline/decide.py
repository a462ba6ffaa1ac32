"""Setting a rule's thresholds, on rows that the fit has not seen."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ic_tool.core import ranks
from ic_tool.core.calibration import Calibration
from ic_tool.core.decision import Decision
from ic_tool.core.errors import InputError
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits, divide
from ic_tool.fit.prior import weighted_to
from ic_tool.metrics.values import Prior
from ic_tool.pipeline.checks.prior import check_classes
from ic_tool.pipeline.conformal import real_groups
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.seen_rows import seen_before
from ic_tool.pipeline.variants import Variant, one_by_one
from ic_tool.rules.rule import UnsupportedError
from ic_tool.rules.table import RULES
from ic_tool.tasks.cases import cases_of
from ic_tool.tasks.table import task_of

_SPARE = 1.25  # other rows may hold fewer of a rare class


def with_rows_for_the_rule(context: Context, splits: Splits, earlier: Sequence[Calibration | None]) -> Splits:
    """Half of the validation rows: the later half, if they have times."""
    if (goal := context.goal) is None or not RULES[goal.rule].promised:
        return splits
    place = f"{context.dataset.name}: {goal} needs rows that no fit has seen"
    if splits.validation is None or splits.in_sample:
        raise InputError(f"{place}, and here all are fitted on. Keep held-out rows apart.", "decide")
    validation, rows, between = divide(context.dataset.name, splits.validation, context.seed + 1)
    if (seen := seen_before(rows, [each for each in earlier if each and each.is_a_change])).all():
        raise InputError(
            f"{place}, and the model's calibration has seen these. Give its original, or new rows.", "decide"
        )
    rows, left_out = rows.take(~seen), [each for each in (splits.left_out, between) if each]
    context.messages.note(f"Of the validation rows, {len(rows):,} were kept apart to set the threshold for {goal}.")
    return replace(splits, validation=validation, for_rule=rows, left_out=Rows.join(left_out) if left_out else None)


def decided(
    context: Context, splits: Splits, variants: Sequence[Variant], prior: Prior | None
) -> tuple[list[Variant], list[InputError | None]]:
    """The first and the last with thresholds of their own; and for each of the two that has none, why."""
    if (goal := context.goal) is None:
        return list(variants), [None, None]
    ends, labelling = [variants[0], variants[-1]], variants[0].members[0].predictor.labelling
    guides = one_by_one(context, splits.validation or splits.test, ends, "Validation rows")
    held_out = one_by_one(context, splits.for_rule, ends, "Rows for the threshold") if splits.for_rule else guides
    check_classes(context, labelling, held_out[0])
    found, refusals = [], list[InputError | None]()
    for variant, *pair in zip(ends, held_out, guides, strict=True):
        try:
            own = _thresholds(goal, labelling, splits.for_rule, *(weighted_to(prior, each) for each in pair))
            refusals.append(None)
        except UnsupportedError as error:
            own = ()
            refusals.append(_refusal(context, goal, splits, error))
        own = ranks.agree(own)
        found.append(
            variant.deciding(Decision(goal.rule, goal.level, own, len(splits.for_rule or ()), len(variant.members)))
        )
    return [found[0], *variants[1:-1], found[1]], refusals


def as_decided_today(original: Variant, threshold: float | None) -> Variant:
    """At the user's own threshold, where a rule is about to replace that."""
    if threshold is None or original.decision is None or not RULES[original.decision.rule].is_yes_or_no:
        return original
    return original.deciding(replace(original.decision, thresholds=(threshold,), members=len(original.members)))


def _thresholds(
    goal: Decision, labelling: Labelling, rows: Rows | None, held_out: Predictions, guide: Predictions
) -> tuple[float, ...]:
    if RULES[goal.rule].promised == "recall":
        held_out = task_of(labelling).with_missed(held_out)
    subjects = real_groups(rows, held_out) if rows else None
    found: list[float] = []
    for name, cases, known in zip(labelling.names, cases_of(held_out, subjects), cases_of(guide), strict=False):
        try:
            found += RULES[goal.rule].thresholds(goal.level, cases, known, labelling.names)
        except UnsupportedError as error:
            if not task_of(labelling).one_class_a_row:
                error.reason = f'for the label "{name}", {error.reason or "they are too few"}'
            raise
    return tuple(found if RULES[goal.rule].promised else found[:1])


def _refusal(context: Context, goal: Decision, splits: Splits, error: UnsupportedError) -> InputError:
    rows = splits.for_rule
    assert rows is not None
    groups = f" in {rows.count_groups():,} groups" * (rows.group_ids is not None)
    text = f"{context.dataset.name}: the {len(rows):,} rows{groups} that set the threshold cannot support {goal}"
    text += f": {error.reason}." if error.reason else "."
    if error.times is None:
        return InputError(f"{text} More rows are unlikely to help. Choose an easier level.")
    # They are half of the validation rows, which may be half of one held-out set.
    is_one_set = len({id(each) for each in splits.held_out.sources}) == 1
    needed = math.ceil(len(rows) * error.times * _SPARE)
    return InputError(
        f"{text} It would take about {needed:,} like them, which is {needed * (4 if is_one_set else 2):,} "
        f"{'held-out' if is_one_set else 'validation'} rows. Give more, or choose an easier level."
    )
