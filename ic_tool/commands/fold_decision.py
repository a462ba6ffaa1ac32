"""What becomes of a model's threshold and rule when something else is folded into its head."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from ic_tool.core.calibration import Calibration, HeadChange
from ic_tool.core.decision import Decision
from ic_tool.core.messages import Doubt, Messages
from ic_tool.metrics.positive_class import log_odds
from ic_tool.rules.table import RULES
from ic_tool.tasks.table import TASKS


def with_moved_threshold(
    record: Calibration, earlier: Calibration, change: HeadChange, messages: Messages
) -> Calibration:
    """A threshold on the old head has its equal on the new one if their log-odds are on a rising line."""
    assert earlier.threshold is not None
    old, new = (
        torch.column_stack([each.weight, each.weight[:, 0] * 0 if each.bias is None else each.bias])
        for each in (change.old, change.new)
    )
    old, new = (each[0] if len(each) == 1 else each[1] - each[0] for each in (old, new))
    slope = float(new[:-1] @ old[:-1] / (old[:-1] @ old[:-1]))
    rounding = 8 * torch.finfo(change.dtype).eps * float(change.new.weight.abs().max())
    if (
        len(record.changes) > 1
        or not slope > 0
        or not torch.allclose(slope * old[:-1], new[:-1], rtol=0, atol=rounding)
    ):
        messages.doubt(
            Doubt.SETTINGS,
            f"The model is decided on at {earlier.threshold:.6g}, and this changes its ranking, so no threshold makes "
            "the same decisions. Calibrate it with --threshold instead, or choose the threshold anew.",
        )
        return record
    cut = slope * (log_odds(earlier.threshold) - float(old[-1])) + float(new[-1])
    deployment = replace(record.deployment, threshold=earlier.deployment.threshold)
    return replace(record, deployment=deployment, threshold=float(torch.tensor(cut, dtype=torch.float64).sigmoid()))


def with_carried_rule(record: Calibration, earlier: Calibration, messages: Messages) -> Calibration:
    """Costs keep their threshold, and two classes the one that was moved. Any other promise is void."""
    decision = earlier.decision
    assert decision is not None
    rule = RULES[decision.rule]
    if not rule.promised:
        return replace(record, decision=decision, threshold=earlier.threshold)
    if rule.is_yes_or_no and record.threshold and decision.members == 1:
        return replace(record, decision=replace(decision, thresholds=(record.threshold,)))
    messages.doubt(
        Doubt.SETTINGS,
        f"The model's rule {decision} was set for the probabilities that this changes, so its promise would be void, "
        f"and it is not kept. Calibrate with --decide {decision} instead.",
    )
    return replace(record, deployment=replace(record.deployment, decide=None))


def reordered_rule(scores: Calibration, places: Sequence[int], name: str, messages: Messages) -> Decision | None:
    """A map's rule, for a model that has the same classes in another order."""
    if (decision := scores.decision) is None:
        return None
    if decision.thresholds[1:]:
        return replace(decision, thresholds=tuple(decision.thresholds[each] for each in places))
    if not RULES[decision.rule].is_yes_or_no or (scores.task and not TASKS[scores.task].one_class_a_row):
        return decision
    messages.doubt(
        Doubt.SETTINGS,
        f"{name}: its rule {decision} is about the class that this model has first, and a rule is about the second, "
        "so it is not kept. Calibrate the model itself with --decide.",
    )
    return None
