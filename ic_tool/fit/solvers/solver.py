"""Minimising an objective: L-BFGS, preconditioned by an approximate Hessian.

It starts with a cheap one, and takes a sample's exact Hessian whenever its passes have cost as much. On a small head
with many rows this is Newton's method. On a large head it stays quasi-Newton, and under a weak penalty the true gain
left can be tens of times its estimate.
"""

import math
from collections import deque
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ic_tool.fit.solvers.curvature import Curvature, Dense, Inverse
from ic_tool.fit.solvers.objective import Objective, Point
from ic_tool.fit.solvers.parameterisations import Full

_MOST_STEPS = 500
_STEPS_PER_ROUGH_HESSIAN = 30
_STEPS_ON_A_FIRST_HESSIAN = 7  # the start may be far from the optimum
_HISTORY_BYTES = 2**28
_PAIRS_CARRIED_OVER = 3
_REACH = 300.0  # the longest Newton step along a direction that the sample shows no curvature in
_LEAST_REACH = 0.3
_SEPARATED = 1e-6  # a log loss below this only falls further by inflating the weights
_CHEAP = 10  # passes
# With so many rows, classes that have a handful each give a long tail of steps that are worth a nat or less.
_MANY_ROWS, _MANY_ROWS_TOLERANCE = 100_000, 1e-4


@dataclass(frozen=True, eq=False)
class Solution:
    parameters: Tensor
    curvature: Curvature | None = None  # near the parameters; it saves a later solve from finding its own
    converged: bool = True
    evaluated: tuple[Objective, Point] | None = None  # saves a pass when only the penalty changes


class _History:
    """The latest steps and changes of gradient, on top of a preconditioner that is applied once a step."""

    def __init__(self, inverse: Inverse, point: Point) -> None:
        self._inverse, self._point, self._solved = inverse, point, inverse(point.gradient)
        length = min(max(_HISTORY_BYTES // (24 * len(point.gradient)), 3), 12)
        self._pairs: deque[tuple[Tensor, Tensor, Tensor, float]] = deque(maxlen=length)

    def move_to(self, point: Point) -> None:
        solved = self._inverse(point.gradient)
        step, change = point.parameters - self._point.parameters, point.gradient - self._point.gradient
        if (bend := float(step @ change)) > 0:
            self._pairs.append((step, change, solved - self._solved, bend))
        self._point, self._solved = point, solved

    def precondition_with(self, inverse: Inverse) -> None:
        """The latest pairs stay: they hold what a rough Hessian never does."""
        latest = list(self._pairs)[-_PAIRS_CARRIED_OVER:]
        self._inverse, self._solved = inverse, inverse(self._point.gradient)
        self._pairs.clear()
        self._pairs.extend((step, change, inverse(change), bend) for step, change, _, bend in latest)

    def direction(self) -> Tensor:
        rest, solved, shares = self._point.gradient.clone(), self._solved.clone(), []
        for step, change, solved_change, bend in reversed(self._pairs):
            shares.append(float(step @ rest) / bend)
            rest.sub_(change, alpha=shares[-1])
            solved.sub_(solved_change, alpha=shares[-1])
        if self._pairs:
            _, change, solved_change, bend = self._pairs[-1]
            solved *= bend / max(float(change @ solved_change), 1e-6 * bend)
        for (step, change, _, bend), share in zip(self._pairs, reversed(shares), strict=True):
            solved.add_(step, alpha=share - float(change @ solved) / bend)
        return solved.neg_()


def minimise(
    objective: Objective, start: Solution, tolerance: float | None = None, most_steps: int | None = None
) -> Solution:
    """Stop when the gain that is left is below `tolerance` of the value; by default, near the dtype's precision."""
    is_rough = tolerance is not None
    if tolerance is None:
        tolerance = 1e-12 if objective.table.dtype == torch.float64 else 1e-6
    point = (start.evaluated and objective.repriced(*start.evaluated)) or objective.evaluate(start.parameters)
    exact_cost = objective.passes_per_exact_hessian()
    if objective.sampled and objective.table.rows > _MANY_ROWS and exact_cost < _CHEAP:
        tolerance = max(tolerance, _MANY_ROWS_TOLERANCE)
        if start.curvature is None:
            point = _advance_on_samples(objective, point)
    negligible = 1e-24 * point.value if objective.loss.is_regression else _SEPARATED
    exact = math.isfinite(exact_cost)
    lifetime = exact_cost if exact else _MOST_STEPS if objective.loss.is_regression else _STEPS_PER_ROUGH_HESSIAN
    patience = lifetime if exact or objective.loss.is_regression or start.curvature else _STEPS_ON_A_FIRST_HESSIAN
    curvature = start.curvature or objective.curvature(point, exact=exact_cost < _CHEAP)
    reach = _REACH
    history, age = _History(_inverse(objective, curvature, point, exact, reach), point), 0
    for steps in range(most_steps or _MOST_STEPS):
        direction = history.direction()
        slope = float(point.gradient @ direction)
        size = objective.loss.size(point.value)
        if is_rough and not exact and objective.table.agree(-slope <= 2 * tolerance * size):
            # So short a step needs no pass to check it.
            return Solution(point.parameters + objective.table.agree(direction), curvature, True, (objective, point))
        # A loose tolerance still takes one step, so that neighbouring penalties give different fits.
        enough = tolerance if steps else min(tolerance, 1e-8)
        if objective.table.agree(-slope <= 2 * enough * size or size <= negligible):
            return Solution(point.parameters, curvature, True, (objective, point))
        direction, slope = objective.table.agree((direction, slope))
        reached = _line_search(objective, point, direction, slope, sample=age + 1 >= patience)
        if reached is None and age == 0:  # rounding hides whatever is left
            return Solution(point.parameters, curvature, True, (objective, point))
        # A step that had to be cut went where the Hessian's sample has no rows, so the next ones are damped more.
        was_cut = reached is None or not torch.equal(reached.parameters, point.parameters + direction)
        reach = objective.table.agree(max(reach / 10, _LEAST_REACH) if was_cut else min(2 * reach, _REACH))
        point, age = reached or point, age + 1
        if reached is None or (exact and age >= patience):
            curvature, patience = objective.curvature(point, exact=exact), lifetime
            history, age = _History(_inverse(objective, curvature, point, exact, reach), point), 0
            continue
        history.move_to(point)
        if age >= patience:
            curvature, patience, age = objective.curvature(point, exact=False), lifetime, 1
            history.precondition_with(_inverse(objective, curvature, point, exact, reach))
    return Solution(point.parameters, curvature, False, (objective, point))


def _advance_on_samples(objective: Objective, point: Point) -> Point:
    """Cover the long way to the optimum on weighted samples, at one full pass for each, for as long as that pays."""
    # The added penalty keeps a rare class from growing into the rows that the sample leaves out.
    penalty = objective.penalty + 0.003 / objective.table.rows
    while True:
        on_sample = replace(objective, table=objective.sample_at(point), penalty=penalty)
        direction = minimise(on_sample, Solution(point.parameters), 1e-3).parameters - point.parameters
        direction, slope = objective.table.agree((direction, float(point.gradient @ direction)))
        reached = _line_search(objective, point, direction, slope, sample=True) if slope < 0 else None
        if reached is None or objective.table.agree(reached.value > 0.93 * point.value):
            return reached or point
        point = reached


def _inverse(objective: Objective, curvature: Curvature, point: Point, exact: bool, reach: float) -> Inverse:
    ridge = objective.ridge
    if exact and isinstance(curvature, Dense):  # damped class by class, so that a rare one moves at its own pace
        by_class = (objective.table.outputs if isinstance(objective.form, Full) else 1, -1)
        ridge.view(by_class).add_(point.gradient.view(by_class).norm(dim=1, keepdim=True) / reach)
    return curvature.inverse(ridge)


def _line_search(objective: Objective, point: Point, direction: Tensor, slope: float, *, sample: bool) -> Point | None:
    length = 1.0
    for _ in range(20):
        reached = objective.evaluate(point.parameters + length * direction, point if sample else None)
        value, gradient = reached.value, reached.gradient
        # The objective is convex, so a slope that still falls proves a gain that rounding may hide in the value.
        gained = value < point.value + 1e-4 * length * slope or (
            math.isfinite(value) and 0.9 * slope <= float(gradient @ direction) <= 0
        )
        excess = value - point.value - length * slope
        shrink = min(max(-length * slope / (2 * excess), 0.1), 0.5) if excess > 0 else 0.1
        gained, length = objective.table.agree((gained, length * shrink))
        if gained:
            return reached
    return None
