"""Minimising an objective: L-BFGS, preconditioned by an approximate Hessian.

It starts with a cheap approximation. Once its passes have cost as much as the exact Hessian of a sample
would, it takes that instead, and again whenever it has paid for another. On a small head with many rows
this is Newton's method; on a large head it stays a quasi-Newton method.
"""

import math
from collections import deque
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ic_tool.fit.curvature import Curvature, Inverse
from ic_tool.fit.objective import Objective

_MOST_STEPS = 500
_STEPS_PER_ROUGH_HESSIAN = 25
_HISTORY_BYTES = 2**28
_REACH = 30.0  # the longest Newton step along a direction that the sample shows no curvature in
_SEPARATED = 1e-6  # a log loss below this only falls further by inflating the weights
_WARM_UP_ROWS = 40_000


@dataclass(frozen=True, eq=False)
class Solution:
    parameters: Tensor
    curvature: Curvature | None = None  # near the parameters; it saves a later solve from finding its own
    converged: bool = True


@dataclass(frozen=True, eq=False)
class _Point:
    parameters: Tensor
    value: float
    gradient: Tensor


class _History:
    """The latest steps and changes of gradient, on top of a preconditioner that is applied once a step."""

    def __init__(self, inverse: Inverse, point: _Point) -> None:
        self._inverse, self._point, self._solved = inverse, point, inverse(point.gradient)
        length = min(max(_HISTORY_BYTES // (24 * len(point.gradient)), 3), 12)
        self._pairs: deque[tuple[Tensor, Tensor, Tensor, float]] = deque(maxlen=length)

    def move_to(self, point: _Point) -> None:
        solved = self._inverse(point.gradient)
        step, change = point.parameters - self._point.parameters, point.gradient - self._point.gradient
        if (bend := float(step @ change)) > 0:
            self._pairs.append((step, change, solved - self._solved, bend))
        self._point, self._solved = point, solved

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


def solve(objective: Objective, memory: int) -> Solution:
    """From the starting layer to convergence, by way of a sample where there are many rows."""
    start = Solution(objective.form.origin())
    rows = max(_WARM_UP_ROWS, 20 * len(start.parameters))
    if objective.table.rows >= 4 * rows and not objective.quadratic:
        # The added penalty keeps classes that are rare in the sample from running off.
        sample = objective.table.first(rows).held(memory)
        start = minimise(replace(objective, table=sample, penalty=objective.penalty + 0.1 / rows), start, 1e-3)
    return minimise(objective, start)


def minimise(objective: Objective, start: Solution, tolerance: float | None = None) -> Solution:
    """Stop when the gain that is left is below `tolerance` of the value; by default, near the dtype's precision."""
    if tolerance is None:
        tolerance = 1e-12 if objective.table.dtype == torch.float64 else 1e-7
    point = _Point(start.parameters, *objective.evaluate(start.parameters))
    negligible = 1e-24 * point.value if objective.quadratic else _SEPARATED
    exact_cost = objective.passes_per_exact_hessian()
    exact = math.isfinite(exact_cost)
    patience = max(exact_cost, 2) if exact else _MOST_STEPS if objective.quadratic else _STEPS_PER_ROUGH_HESSIAN
    curvature = start.curvature or objective.curvature(point.parameters, point.value, exact=exact_cost < 10)
    history, age = _History(_inverse(objective, curvature, point, exact), point), 0
    for _ in range(_MOST_STEPS):
        direction = history.direction()
        slope = float(point.gradient @ direction)
        if objective.table.agree(-slope <= 2 * tolerance * point.value or point.value <= negligible):
            return Solution(point.parameters, curvature)
        reached = _line_search(objective, point, *objective.table.agree((direction, slope)))
        if reached is None and age == 0:  # rounding hides whatever is left
            return Solution(point.parameters, curvature)
        point, age = reached or point, age + 1
        if reached is None or age >= patience:
            curvature = objective.curvature(point.parameters, point.value, exact=exact)
            history, age = _History(_inverse(objective, curvature, point, exact), point), 0
        else:
            history.move_to(point)
    return Solution(point.parameters, curvature, converged=False)


def _inverse(objective: Objective, curvature: Curvature, point: _Point, exact: bool) -> Inverse:
    damping = float(point.gradient.norm()) / _REACH if exact else 0.0
    return curvature.inverse(objective.form.stiffness * objective.penalty + damping)


def _line_search(objective: Objective, point: _Point, direction: Tensor, slope: float) -> _Point | None:
    length = 1.0
    for _ in range(30):
        parameters = point.parameters + length * direction
        value, gradient = objective.evaluate(parameters)
        # The objective is convex, so a slope that still falls proves a gain that rounding may hide in the value.
        gained = value < point.value + 1e-4 * length * slope or (
            math.isfinite(value) and 0.9 * slope <= float(gradient @ direction) <= 0
        )
        excess = value - point.value - length * slope
        shrink = min(max(-length * slope / (2 * excess), 0.1), 0.5) if excess > 0 else 0.1
        gained, length = objective.table.agree((gained, length * shrink))
        if gained:
            return _Point(parameters, value, gradient)
    return None
