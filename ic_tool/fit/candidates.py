"""The corrections that `auto` mixes: which methods the rows can judge, and each one's held-out logits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from ic_tool.core.head import Head
from ic_tool.core.messages import Message
from ic_tool.core.progress import Progress
from ic_tool.fit.blocks import Block, Value
from ic_tool.fit.fit_data import VALIDATION, FitData
from ic_tool.fit.methods import METHODS, TEMPERATURE, Method
from ic_tool.fit.penalty_path import Step
from ic_tool.fit.refit import Origin, Refit
from ic_tool.fit.result import Candidate
from ic_tool.fit.scoring import Score, Scorer
from ic_tool.fit.temperature import Obstacle, obstacle_to_scale

FEWEST_TO_FOLD = 10
_MOST_LOGITS = 2**23  # of each correction, in the mix


class Tried(NamedTuple):
    refit: Refit
    step: Step


@dataclass(frozen=True, eq=False)
class Corrections:
    unchanged: Score
    tempered: Score
    tried: Sequence[Tried]
    not_tried: Sequence[Candidate]
    train: FitData | None

    @property
    def lowest_loss(self) -> float:
        return min([self.tempered.loss, *(each.step.loss for each in self.tried)])

    def held_out(self) -> tuple[Block, Tensor]:
        """The original logits, and what each refit adds to them, both at their best temperature.

        The latter is (corrections, outputs, rows).
        """
        original = self.unchanged.logits()
        rows = min([len(original), *(each.step.score.rows for each in self.tried)])
        original = original[: min(rows, _MOST_LOGITS // original.inputs.shape[1])] if self.tried else original
        logits = original.inputs.T.contiguous()
        changes = logits.new_empty(len(self.tried), *logits.shape)
        for change, (_, step) in zip(changes, self.tried, strict=True):
            change.copy_(step.score.logits().inputs[: len(original)].T).mul_(step.score.scale.factor)
            change.sub_(logits, alpha=self.tempered.scale.factor)
        return Block(logits.T, original.targets, original.draws, original.weights), changes

    def agree(self, decision: Value) -> Value:
        return decision if self.train is None else self.train.table.agree(decision)

    def listed(self, weights: Sequence[float], chosen: str) -> tuple[Candidate, ...]:
        """Each with its own held-out loss, at its best temperature."""
        plain = [("unchanged", "nothing", self.unchanged.loss)]
        plain += [(TEMPERATURE, VALIDATION, self.tempered.loss)] * (self.tempered.scale.factor != 1)
        beaten = "too small a gain to trust" if chosen == "unchanged" else "higher loss"
        listed = [
            Candidate(name, rows, loss, None, "chosen" if name == chosen else beaten) for name, rows, loss in plain
        ]
        for weight, (refit, step) in zip(weights, self.tried, strict=True):
            verdict = "in the mix" if weight else "no weight"
            listed.append(Candidate(refit.method.label, refit.rows.name, step.loss, step.penalty, verdict, weight))
        return (*listed, *self.not_tried)

    def messages(self, *, is_scaled: bool) -> tuple[Message, ...]:
        obstacle = self.tempered.scale.obstacle
        return (obstacle.message,) if obstacle and not is_scaled else ()


def corrections(
    head: Head,
    train: FitData | None,
    validation: FitData,
    scorer: Scorer,
    methods: Sequence[Method],
    progress: Progress,
) -> Corrections:
    """A method of the features is fitted on the training rows, and every method on the validation rows, by folds."""
    logits = [validation.scored_under(head)]
    unchanged, tempered = scorer.score(logits, temperature=False), scorer.score(logits)
    plan = [(train, [each for each in methods if each.on_training_rows])] if train else []
    tried, not_tried, to_beat = list[Tried](), [], tempered.loss
    plan.append((validation, _without_repeats(methods, head, scorer)))
    with progress("Fitting", sum(len(own) for _, own in plan) or None) as advance:
        for rows, own in plan:
            origin, obstacle = None, why_no_refit(rows, head, tempered.scale.factor, scorer) if own else None
            for method in own:
                if why := obstacle or _why_too_free(method, head, rows):
                    not_tried.append(Candidate(method.label, rows.name, None, None, f"not tried: {why}"))
                else:
                    origin = origin or Origin.of(head, rows, validation, rescale=scorer.temperature)
                    refit = Refit(method, origin, rows, validation, scorer, None)
                    tried.append(Tried(refit, refit.scored(rows.table.agree(to_beat))))
                    to_beat = min(to_beat, tried[-1].step.loss)
                advance(1)
    return Corrections(unchanged, tempered, tried, not_tried, train)


def methods_for(head: Head, *, has_classes: bool, keep_ranking: bool) -> list[Method]:
    suited = (each for each in METHODS.values() if each.suits(has_classes))
    distinct = (each for each in suited if not getattr(each.module, "repeats_another", lambda _: False)(head))
    return [each for each in distinct if not (keep_ranking and each.on_training_rows)]


def why_no_refit(rows: FitData, head: Head, scale: float, scorer: Scorer, *, as_asked: bool = False) -> str | None:
    # Even with a missing class's weights fixed, the others' move, and nothing shows what that does to its rows.
    if not as_asked and rows.lack_an_expected_class(head, scale):
        return "a class that the model expects has no rows, and a refit could harm it"
    if not rows.is_validation:
        return None
    if (
        not scorer.loss.is_regression
        and obstacle_to_scale(scorer.loss, rows.scored_under(head)[1]) is Obstacle.SEPARABLE
    ):
        return "every validation row is right already, so a refit could only inflate the logits"
    if rows.table.distinct_rows < FEWEST_TO_FOLD:
        return f"cross-validation needs at least {FEWEST_TO_FOLD} different rows, or groups"
    if not as_asked and scorer.loss.ignores_shift and rows.table.rows < head.outputs:
        return "there are fewer rows than classes"
    return None


def _why_too_free(method: Method, head: Head, rows: FitData) -> str | None:
    """With more inputs than there are scenes, a refit can tell those apart, and folds that share them reward that."""
    inputs = method.module.inputs_of_an_output(head)
    if rows.scenes is None or inputs <= max(rows.scenes, 1):
        return None
    return f"neighbouring rows are so alike that they count as {rows.scenes:.0f}, too few for its {inputs:,} inputs"


def _without_repeats(methods: Sequence[Method], head: Head, scorer: Scorer) -> list[Method]:
    """Where the head is the identity, as for saved scores, the refits of its features repeat those of its logits."""
    is_identity = (
        head.weight.ndim == 2
        and head.outputs == head.width == head.weight.count_nonzero()
        and bool((head.weight.diagonal() == 1).all())
    )
    return [each for each in methods if not (is_identity and each.on_training_rows and not scorer.loss.is_regression)]
