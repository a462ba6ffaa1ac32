"""One refit of a head: judged on validation rows, or by cross-validation if it is fitted on them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import torch
from torch import Tensor

from ic_tool.core.head import Head
from ic_tool.core.messages import Message, note
from ic_tool.fit.blocks import FeatureBlocks
from ic_tool.fit.fit_data import FitData, missing_classes, unseen_outputs
from ic_tool.fit.methods import Method
from ic_tool.fit.methods.problem import Problem
from ic_tool.fit.penalty_path import Step, best_step
from ic_tool.fit.scoring import Score, Scorer
from ic_tool.fit.solvers.objective import Objective
from ic_tool.fit.solvers.parameterisations import Layer, PerFeature
from ic_tool.fit.solvers.solver import Solution, minimise
from ic_tool.fit.temperature import CAUTION, Scale, fit_scale

FOLDS = 5
_FOLD_WORK = 2**31  # rows × weights beyond which only as many folds are run as give enough held-out rows
_ENOUGH_HELD_OUT = 5000
# Fits that are only compared need less precision than the one that is kept, and a large one pays dearly for each digit.
_PATH_TOLERANCE, _LARGE_PATH_TOLERANCE, _LARGE_TOLERANCE = 2e-4, 2e-3, 1e-4
_LARGE_GIVEN_TOLERANCE = 1e-5  # with a penalty that the user gave
_FIRST_STEPS = 2
_SCALE_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Refitted:
    method: Method
    head: Head  # before the temperature
    penalty: float | None
    fitted_on: str
    affine: tuple[Tensor, Tensor | None] | None = None  # IC-A's d and b
    scale: Scale = field(default_factory=Scale)
    messages: tuple[Message, ...] = ()


@dataclass(frozen=True, eq=False)
class Origin:
    """The head that refits start from."""

    head: Head
    scale: float
    scaled: Head

    @staticmethod
    def of(head: Head, rows: FitData, validation: FitData | None, *, rescale: bool) -> "Origin":
        scale = _starting_scale(head, rows, validation) if rescale else 1.0
        return Origin(head, scale, head.scaled(scale))


class Refit:
    """With a penalty given, this minimises exactly the documented objective. Otherwise it chooses the penalty,
    pulls toward the head at its best scale, and leaves classes that have no rows alone."""

    def __init__(
        self,
        method: Method,
        origin: Origin,
        rows: FitData,
        validation: FitData | None,
        scorer: Scorer,
        penalty: float | None,
    ) -> None:
        self.method, self.rows, self.origin, self._validation, start = method, rows, origin, validation, origin.scaled
        self._scorer, self._penalty = scorer, 0.0 if penalty is None and not method.penalised else penalty
        if method.mode == "A" and not rows.is_validation:  # d and b cannot scale the bias
            start = replace(start, bias=origin.head.bias)
        left_out = rows.unseen if penalty is None else None
        self._problem: Problem = method.module.problem(start, rows, left_out)
        self._whole = Objective(rows.loss, self._problem.form, self._problem.table, self._penalty or 0.0, left_out)

    def scored(self, to_beat: float | None = None, charge: Callable[[float, Score], float] | None = None) -> Step:
        """The best fit by the loss on the validation rows, out of fold if they are the rows being fitted.

        A large fit is cut short once it cannot bring the loss below `to_beat`. `charge` is as in Step.
        """
        validation, table, held_out = self._validation, self._whole.table, []
        assert validation is not None
        objectives, tolerance = [self._whole], _LARGE_PATH_TOLERANCE if self.is_large else _PATH_TOLERANCE
        if self.rows.is_validation:
            bounds = _folds(table, validation.scored.rows, self._problem.start.weight.numel())
            held_out = [table.between(*fold) for fold in bounds]
            objectives = [replace(self._whole, table=table.without(*fold)) for fold in bounds]
            if self._penalty is None:
                masks = [unseen_outputs(missing_classes(each.loss, each.table)) for each in objectives]
                objectives = [replace(each, left_out=mask) for each, mask in zip(objectives, masks, strict=True)]

        def judge(penalty: float, solutions: tuple[Solution, ...]) -> Step:
            if held_out:
                layers = [self._problem.form.layer(solution.parameters) for solution in solutions]
                score = self._scorer.score(list(zip(layers, held_out, strict=True)), out_of_fold=True)
            else:
                score = self._score(solutions[0])
            pull = penalty * float(self._problem.form.stiffness @ solutions[0].parameters.square())
            extra = charge(penalty, score) if charge else 0.0
            return Step(penalty, solutions, score, *table.agree((extra, score.loss + extra, pull)))

        def fit(penalty: float, nearby: Step | None) -> Step:
            penalised = [replace(each, penalty=penalty) for each in objectives]
            starts = nearby.solutions if nearby else None
            if self.is_large and nearby and penalty < nearby.penalty:
                # Further steps only fit the rows more closely, so a fit that is already worse stays so.
                step = judge(penalty, starts := _solve(penalised, starts, tolerance, _FIRST_STEPS))
                noise = self._scorer.nat(step.loss, step.score.rows)
                if table.agree(all(each.converged for each in starts) or step.loss > nearby.loss + 2 * noise):
                    return step
            return judge(penalty, _solve(penalised, starts, tolerance))

        if self._penalty is not None:
            return fit(self._penalty, None)
        # With more parameters than rows, a penalty of 1 may already be too weak, and weak ones are slow to solve.
        first = int(len(self._problem.form.stiffness) > table.rows)
        return best_step(fit, self._scorer, first, to_beat if self.is_large else None)

    @property
    def freedom(self) -> float:
        """The variance of a logit's change, were a penalty of 1 on one row read as a prior."""
        return float(self._problem.form.stiffness.reciprocal().sum()) / self._whole.table.outputs

    @property
    def is_large(self) -> bool:
        table = self._whole.table
        return table.rows * self._problem.start.weight.numel() > _FOLD_WORK and not self.rows.loss.is_regression

    def finish(self, step: Step | None = None) -> Refitted:
        """Fit on all the rows to convergence, with the step's penalty or the given one, and add the temperature."""
        refitted, solution = self._solved(step)
        head, scale, stretch = refitted.head, Scale(), self.origin.scale
        if step is not None and self.rows.is_validation:
            # Out of fold: in-sample logits would undo the penalty. The starting scale is a temperature too.
            scale = self._scorer.scale_to_keep(step.score)
            head, stretch, scale = head.scaled(1 / stretch), 1.0, replace(scale, factor=scale.factor * stretch)
        elif self._validation and not self.rows.is_validation and self._scorer.temperature:
            scale = self._scorer.scale_to_keep(self._score(solution))
        affine = None
        if isinstance(self._problem.form, PerFeature) and (factors := self._problem.form.affine(solution.parameters)):
            d, b = factors
            affine = d * stretch, None if b is None else b * stretch
        return replace(refitted, head=head, affine=affine, scale=scale)

    def as_scored(self, step: Step) -> Refitted:
        """The same fit, with the step's own scale in its head."""
        refitted = self._solved(step)[0]
        return replace(refitted, head=refitted.head.scaled(step.score.scale.factor))

    def _solved(self, step: Step | None) -> tuple[Refitted, Solution]:
        objective = self._whole if step is None else replace(self._whole, penalty=step.penalty)
        start = Solution(objective.form.origin()) if step is None else step.solutions[0]
        tolerance = _LARGE_TOLERANCE if self._penalty is None else _LARGE_GIVEN_TOLERANCE
        solution = minimise(objective, start, tolerance if self.is_large else None)
        head, messages = self._problem.head(solution.parameters), tuple(map(note, self._remarks(objective, solution)))
        return Refitted(self.method, head, objective.penalty, self.rows.name, messages=messages), solution

    def _score(self, solution: Solution) -> Score:
        assert self._validation is not None
        return self._scorer.score([(Layer.of(self._problem.head(solution.parameters)), self._validation.scored)])

    def _remarks(self, objective: Objective, solution: Solution) -> tuple[str, ...]:
        if (
            objective.penalty == 0
            and not objective.loss.is_regression
            and objective.every_row_is_right(solution.parameters)
        ):
            return (
                f"The {self.rows.name} are separable, so with no penalty the loss has no minimum: the fit was stopped "
                "at a cap, and is over-confident. A penalty above 0 mends that.",
            )
        if not solution.converged:
            return (
                f"{self.method.label} was stopped at a cap before it had converged. More penalty converges sooner.",
            )
        return ()


def _solve(
    objectives: Sequence[Objective], starts: Sequence[Solution] | None, tolerance: float, most_steps: int | None = None
) -> tuple[Solution, ...]:
    if starts is not None:
        pairs = zip(objectives, starts, strict=True)
        return tuple(minimise(objective, start, tolerance, most_steps) for objective, start in pairs)
    # Folds share a preconditioner but never a starting point, which would carry held-out rows with it.
    start = Solution(objectives[0].form.origin())
    first = minimise(objectives[0], start, tolerance)
    start = Solution(start.parameters, first.curvature)
    return first, *(minimise(objective, start, tolerance) for objective in objectives[1:])


def _starting_scale(head: Head, rows: FitData, validation: FitData | None) -> float:
    """As much of a scale as both sets of rows ask for. Memorised training rows alone would inflate it."""
    factors = [1.0 if each is None else _best_scale(head, each) for each in dict.fromkeys([rows, validation])]
    return rows.table.agree(min(max(min(factors), 1.0), max(factors)))


def _best_scale(head: Head, rows: FitData) -> float:
    if rows.is_validation:
        logits = rows.scored_under(head)[1].first(_SCALE_ROWS)
    else:
        logits = rows.table.first(_SCALE_ROWS).through(head).held(rows.memory)
    return fit_scale(rows.loss, logits, caution=CAUTION * rows.loss.nat(0.0, head.outputs)).factor


def _folds(table: FeatureBlocks, most_held_out: int, weights: int) -> list[tuple[int, int]]:
    """Ranges of draws. The rows of a group share one."""
    starts = torch.arange(table.rows + 1) if table.group_starts is None else table.group_starts
    held_out = max(2, int((starts <= most_held_out).sum()) - 1)
    count = min(FOLDS, held_out)
    bounds = list(pairwise(int(starts[held_out * fold // count]) for fold in range(count + 1)))
    return bounds[: math.ceil(_ENOUGH_HELD_OUT / bounds[0][1])] if table.rows * weights > _FOLD_WORK else bounds
