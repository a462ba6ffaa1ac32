"""Choosing among candidates by their held-out loss: the simplest one that is within noise of the best."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ic_tool.core.head import Head
from ic_tool.core.progress import Advance
from ic_tool.fit.averaging import MeanOfRefits
from ic_tool.fit.blocks import Value
from ic_tool.fit.confidence import ece_of, ece_to_beat
from ic_tool.fit.fit_data import VALIDATION, FitData
from ic_tool.fit.methods import Method
from ic_tool.fit.penalty_path import Step
from ic_tool.fit.refit import Origin, Refit
from ic_tool.fit.result import Candidate, Fit
from ic_tool.fit.scoring import CLEAR_GAIN, WORTH_A_REFIT, WORTH_A_SECOND, Score, Scorer
from ic_tool.fit.steps import Steps, name_of
from ic_tool.fit.temperature import Obstacle, obstacle_to_scale

_LEAST_ROWS_TO_FOLD = 10
_OVERLAP_NOISE = 0.002  # of mIoU and Dice, on a sample of positions
_MISSING_CLASS = "a class that the model expects has no rows, and a refit could harm it"


@dataclass(frozen=True)
class Candidates:
    """What may be tried, each list from the simplest up."""

    temperature_alone: bool
    on_training_rows: Sequence[Method] = ()
    on_validation_rows: Sequence[Method] = ()  # on top of the best of the above
    asked_for: bool = False  # the user named the method, so any gain will do

    def __len__(self) -> int:
        return len(self.on_training_rows) + len(self.on_validation_rows)


@dataclass(frozen=True, eq=False)
class _Trial:
    name: str
    fitted_on: str
    score: Score
    finish: Callable[[], Steps]  # only a winner is fitted on all the rows, to convergence
    penalty: float | None = None
    handicap: float = 0.0  # what its richness must earn, in mean loss


def _loses_overlap(trial: _Trial, unchanged: _Trial) -> bool:
    pairs = zip(trial.score.overlaps, unchanged.score.overlaps, strict=True)
    return any(own < other - _OVERLAP_NOISE for own, other in pairs)


def _not_tried(base: Steps, methods: Sequence[Method], rows: FitData, why: str, advance: Advance) -> list[Candidate]:
    advance(len(methods))
    return [
        Candidate(name_of([*base.methods, method], False), rows.name, None, None, f"not tried: {why}")
        for method in methods
    ]


class ModelSelection:
    def __init__(
        self, head: Head, train: FitData | None, validation: FitData, scorer: Scorer, candidates: Candidates
    ) -> None:
        self._head, self._train, self._validation = head, train, validation
        self._scorer, self._candidates = scorer, candidates
        self._less_calibrated: _Trial | None = None  # it would have won by its loss

    def run(self, advance: Advance) -> Fit:
        plain = Steps(self._head)
        logits = [self._validation.scored_under(self._head)]
        trials = [_Trial("unchanged", "nothing", self._scorer.score(logits, temperature=False), lambda: plain)]
        tempered = self._scorer.score(logits)
        if self._candidates.temperature_alone and tempered.scale.factor != 1:
            trials.append(
                _Trial(
                    "T",
                    VALIDATION,
                    tempered,
                    lambda: replace(plain, factor=self._scorer.scale_to_keep(tempered).factor),
                )
            )
        skipped: list[Candidate] = []
        if self._train is not None and self._candidates.on_training_rows:
            if self._would_harm_a_class(self._train, self._head.scaled(tempered.scale.factor)):
                skipped += _not_tried(plain, self._candidates.on_training_rows, self._train, _MISSING_CLASS, advance)
            else:
                methods = self._candidates.on_training_rows
                refits = self._refit(methods, self._head, self._train, trials[0].score, self._winner(trials), advance)
                trials += [self._trial(*each, plain, 0.0) for each in refits]
        winner = self._winner(trials)
        steps = winner.finish()

        obstacle = self._obstacle(steps.head)
        if why_not := self._why_not_on_validation(steps, obstacle):
            skipped += _not_tried(steps, self._candidates.on_validation_rows, self._validation, why_not, advance)
        elif (rival := self._on_validation_rows(trials, winner, steps, advance)) is not winner:
            winner, steps = rival, rival.finish()
        if (rival := self._better_calibrated(trials, winner)) is not winner:
            winner, steps = rival, rival.finish()

        fit = steps.to_fit(self._reason(winner, trials))
        messages = [*fit.messages]
        if obstacle is not None and self._scorer.temperature and steps.factor == 1:
            messages.append(obstacle.message)
        return replace(fit, candidates=(*self._verdicts(winner, trials), *skipped), messages=tuple(messages))

    def _on_validation_rows(self, trials: list[_Trial], leader: _Trial, base: Steps, advance: Advance) -> _Trial:
        """Add the refits on top of the leader to the trials, and return the new leader."""
        if not self._candidates.on_validation_rows:
            return leader
        before = leader.score if base.refits else trials[0].score
        refits = self._refit(self._candidates.on_validation_rows, base.head, self._validation, before, leader, advance)
        trials += (added := [self._trial(*each, base, leader.handicap) for each in refits])
        winner = self._winner(trials)
        if winner is trials[0] or self._scorer.loss.is_regression or (base.refits and winner is leader):
            return winner
        if refits[0][0].is_large or (mean := MeanOfRefits.of(refits, self._scorer)) is None:
            return winner
        score = self._scorer.score_logits(mean.logits, out_of_fold=True)
        name, fitted_on = name_of([*base.methods, mean.method], score.scale.factor != 1), added[0].fitted_on
        trials.append(
            trial := _Trial(name, fitted_on, score, lambda: base.then(mean.finish(score)), None, winner.handicap)
        )
        (unchanged, won, own), noise = self._standings([trials[0], winner, trial])
        beats_a_temperature = own + max(noise, WORTH_A_REFIT * own) < won and own < unchanged - CLEAR_GAIN * noise
        taken = (winner in added or beats_a_temperature) and not _loses_overlap(trial, trials[0])
        return trial if self._agree(taken) else winner

    def _better_calibrated(self, trials: Sequence[_Trial], winner: _Trial) -> _Trial:
        """Among those whose loss is as good as the winner's."""
        if not self._scorer.minds_ece or winner is trials[0]:
            return winner
        losses, noise = self._standings(trials)
        won = losses[trials.index(winner)]
        equals = [
            trial
            for trial, loss in zip(trials, losses, strict=True)
            if trial is not winner
            and max(loss, loss + trial.handicap - winner.handicap) <= won + max(noise, WORTH_A_REFIT * won)
            and not _loses_overlap(trial, trials[0])
        ]
        rows, best = self._scorer.predictions, winner
        if equals and (least := ece_to_beat(rows(winner.score), winner.score.scale.factor, self._scorer.design_effect)):
            for trial in equals:
                if (ece := ece_of(rows(trial.score), trial.score.scale.factor)) < least:
                    best, least = trial, ece
        if best is not winner:
            self._less_calibrated = winner
        return trials[self._agree(trials.index(best))]

    def _refit(
        self, methods: Sequence[Method], head: Head, rows: FitData, before: Score, leader: _Trial, advance: Advance
    ) -> list[tuple[Refit, Step]]:
        origin = Origin.of(head, rows, self._validation, rescale=self._scorer.temperature, score=before)

        def to_beat(count: int) -> float:
            loss = leader.score.mean(count)
            return math.inf if self._candidates.asked_for else loss - WORTH_A_REFIT * rows.loss.size(loss)

        refits = []
        for method in methods:
            refit = Refit(method, origin, rows, self._validation, self._scorer, None)
            refits.append((refit, refit.scored(lambda count: self._agree(to_beat(count)))))
            advance(1)
        return refits

    def _trial(self, refit: Refit, step: Step, base: Steps, handicap: float) -> _Trial:
        method, rows = refit.method, refit.rows
        # Several refits are tried on the validation rows, and one of them will be lucky: that costs a further nat.
        luck = self._scorer.noise(step.loss, len(step.score.losses)) if rows.is_validation else 0.0
        handicap += max(
            step.charge + luck, rows.loss.size(step.loss) * (WORTH_A_SECOND if base.refits else WORTH_A_REFIT)
        )
        return _Trial(
            name_of([*base.methods, method], step.score.scale.factor != 1),
            "training and validation rows" if base.refits else rows.name,
            step.score,
            lambda: base.then(refit.finish(step)),
            step.penalty,
            0.0 if self._candidates.asked_for else handicap,
        )

    def _obstacle(self, head: Head) -> Obstacle | None:
        if self._scorer.loss.is_regression:
            return None
        return obstacle_to_scale(self._scorer.loss, self._validation.scored_under(head)[1])

    def _would_harm_a_class(self, rows: FitData, head: Head) -> bool:
        """Even with that class's weights fixed, the others' move, and nothing shows what that does to its rows."""
        return not self._candidates.asked_for and rows.lack_an_expected_class(head)

    def _why_not_on_validation(self, steps: Steps, obstacle: Obstacle | None) -> str | None:
        if self._would_harm_a_class(self._validation, steps.head.scaled(steps.factor)):
            return _MISSING_CLASS
        if obstacle is Obstacle.SEPARABLE:
            return "every validation row is right already, so a refit could only inflate the logits"
        if self._validation.table.distinct_rows < _LEAST_ROWS_TO_FOLD:
            return f"cross-validation needs at least {_LEAST_ROWS_TO_FOLD} different rows, or groups"
        return None

    def _winner(self, trials: Sequence[_Trial]) -> _Trial:
        losses, noise = self._standings(trials)
        charged = [
            math.inf if _loses_overlap(trial, trials[0]) else loss + trial.handicap
            for loss, trial in zip(losses, trials, strict=True)
        ]
        index = next(index for index, loss in enumerate(charged) if loss <= min(charged) + noise)
        return trials[self._agree(index)]

    def _agree(self, decision: Value) -> Value:
        return decision if self._train is None else self._train.table.agree(decision)

    def _standings(self, trials: Sequence[_Trial]) -> tuple[list[float], float]:
        """Each trial's loss on the rows that all were scored on, and the noise in a difference."""
        rows = min(len(trial.score.losses) for trial in trials)
        losses = [trial.score.mean(rows) for trial in trials]
        return losses, 0.0 if self._candidates.asked_for else self._scorer.noise(min(losses), rows)

    def _verdicts(self, winner: _Trial, trials: Sequence[_Trial]) -> list[Candidate]:
        losses, noise = self._standings(trials)
        won = losses[trials.index(winner)]

        def verdict(trial: _Trial, loss: float) -> str:
            if trial is winner:
                return "chosen"
            if trial is self._less_calibrated:
                return "higher ECE"
            if loss < won and _loses_overlap(trial, trials[0]):
                return "lowers mIoU or Dice"
            if loss < won:
                return "too small a gain to trust"
            return "higher loss" if loss > won + noise else "no gain"

        return [
            Candidate(trial.name, trial.fitted_on, loss, trial.penalty, verdict(trial, loss))
            for trial, loss in zip(trials, losses, strict=True)
        ]

    def _reason(self, winner: _Trial, trials: Sequence[_Trial]) -> str:
        losses, _ = self._standings(trials)
        won = losses[trials.index(winner)]
        if self._less_calibrated:
            other = self._less_calibrated.name
            return f"Its held-out loss, {won:.4g}, is as good as that of {other}, and its ECE is lower."
        if winner is trials[0]:
            beyond = "" if self._candidates.asked_for else " by more than noise"
            return f"Nothing lowered the held-out loss of {won:.4g}{beyond}."
        figures = f"{won:.4g}, against {losses[0]:.4g} unchanged"
        if won == min(losses):
            return f"Fitted on the {winner.fitted_on}, it has the lowest held-out loss: {figures}."
        return (
            f"Fitted on the {winner.fitted_on}, its held-out loss is {figures}, and nothing richer is clearly better."
        )
