"""The lines of a report, and their predictions on the same rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from torch import Tensor

from ic_tool.core.decision import Decision
from ic_tool.core.errors import InputError
from ic_tool.core.head import Head
from ic_tool.core.predictions import Predictions
from ic_tool.data.rows import Rows
from ic_tool.matching.matcher import Block, Measuring, Request
from ic_tool.metrics.results import reference_place
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.measure import Entry
from ic_tool.pipeline.predictor import Predictor
from ic_tool.rules.table import RULES
from ic_tool.tasks.table import task_of


class Member(NamedTuple):
    predictor: Predictor
    head: Head | None = None  # None for its own
    passes: int = 0  # with dropout on


@dataclass(frozen=True, eq=False)
class Variant:
    name: str
    role: str  # as in Result
    members: Sequence[Member]  # their probabilities are averaged
    threshold: float | None = None
    decision: Decision | None = None

    @staticmethod
    def of(predictor: Predictor, role: str, head: Head | None = None) -> "Variant":
        return Variant(predictor.name, role, [Member(predictor, head)], predictor.threshold).deciding(
            predictor.decision
        )

    def deciding(self, decision: Decision | None) -> "Variant":
        """Thresholds that were set for another mixture are not its own."""
        if decision is None or not decision.thresholds or decision.members != len(self.members):
            return replace(self, decision=decision and decision.unset)
        labelling = self.members[0].predictor.labelling
        is_the_threshold = RULES[decision.rule].is_yes_or_no and task_of(labelling).has_positive_class(labelling)
        return replace(
            self, threshold=decision.thresholds[0] if is_the_threshold else self.threshold, decision=decision
        )


def score(
    context: Context, rows: Rows, variants: Sequence[Variant], description: str = "", *, keep: bool = True
) -> list[Entry]:
    """Each model runs once for all of its heads. With `keep`, it need not run again for these rows."""
    roles, matcher = [each.role for each in variants], variants[0].members[0].predictor.matcher
    measuring = Measuring([each.threshold for each in variants], reference_place(roles), context.bins, context.examples)
    found, worst_rows = matcher.collect(rows, _in_step(rows, variants, description, keep), measuring)
    unset = next((each.decision.unset for each in variants if each.decision), None)  # so that all have its figures
    entries = [
        Entry(each.name, each.role, own.under(each.decision or unset))
        for each, own in zip(variants, found, strict=True)
    ]
    return [*entries[:-1], replace(entries[-1], worst_rows=worst_rows)]


def one_by_one(context: Context, rows: Rows, variants: Sequence[Variant], description: str) -> list[Predictions]:
    """For the same decisions: all, or a sample."""
    entries = score(replace(context, examples=0), rows, variants, description)
    return [each.predictions.one_by_one or each.predictions for each in entries]


def _in_step(rows: Rows, variants: Sequence[Variant], description: str, keep: bool) -> Iterator[Block]:
    """With outputs for each variant."""
    wanted = [
        [
            (each.predictor, Request(each.head, each.passes, variant.role != "stage" or not each.head))
            for each in variant.members
        ]
        for variant in variants
    ]
    requests: dict[Predictor, list[Request]] = {}
    for predictor, request in dict.fromkeys(pair for each in wanted for pair in each):
        requests.setdefault(predictor, []).append(request)
    streams = [
        each.matcher.blocks(rows, own, description or f"Running {each.name}", keep=keep)
        for each, own in requests.items()
    ]
    task = task_of(variants[0].members[0].predictor.labelling)
    for first, *others in zip(*streams, strict=True):
        outputs, labelled = dict[tuple[Predictor, Request], Tensor](), first.labelled
        for (predictor, own), block in zip(requests.items(), (first, *others), strict=True):
            if len(block.targets) != len(first.targets):
                raise InputError(f"{first.place}: the models see different parts of it. Give them all the same crop.")
            if labelled is not None and block.labelled is not None:
                labelled = labelled & block.labelled  # one may cut words sooner
            outputs |= {(predictor, request): each for request, each in zip(own, block.outputs, strict=True)}
        mixed: dict[tuple[object, ...], Tensor] = {}  # a growing ensemble extends the one before
        for members in wanted:
            for count, member in enumerate(members, 1):
                if (key := tuple(members[:count])) not in mixed:
                    mixed[key] = task.mix(mixed[key[:-1]], outputs[member], count) if count > 1 else outputs[member]
        yield replace(first, outputs=[mixed[tuple(each)] for each in wanted], labelled=labelled)
