"""mean loss + penalty / 2 * Σ stiffness * parameters², as a sum over blocks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ic_tool.fit.blocks import Block, FeatureBlocks
from ic_tool.fit.solvers.curvature import Curvature, RowCurvatures, Sample, Samples
from ic_tool.fit.solvers.parameterisations import Layer, OnEveryInput, Parameterisation
from ic_tool.tasks.loss import Loss

# With none at all, a fit explains the labels by the rounding errors of collinear features, at enormous weights.
_LEAST_PENALTY = 1e-9
_SAMPLE_ROWS = 8000
_LEAST_SAMPLED = 0.01  # of the rows
_HOPELESS = 1.5  # times the value at a nearby point
_SAMPLE_BYTES = 2**24  # of the products that the exact Hessian forms at once
_MOST_EXACT_PARAMETERS = 2000
# Costs are in multiply-adds. These stand for a logit's exponential, and for the Python around one pass.
_LOGIT_COST, _PASS_COST = 100, 1e7


@dataclass(frozen=True, eq=False)
class Point:
    parameters: Tensor
    value: float
    gradient: Tensor
    residuals: Tensor  # (outputs,): the mean size of each output's residual, which is about its curvature
    sample: FeatureBlocks | None  # weighted rows that stand for all of them near this point


@dataclass(frozen=True, eq=False)
class Objective:
    loss: Loss
    form: Parameterisation
    table: FeatureBlocks
    penalty: float
    # (outputs,) bool: classes left out of the loss, so that having no rows does not push them down.
    left_out: Tensor | None = None

    @property
    def ridge(self) -> Tensor:
        """(parameters,): the penalty's second derivatives."""
        return self.form.stiffness * max(self.penalty, _LEAST_PENALTY)

    @property
    def sampled(self) -> bool:
        """Whether the Hessian comes from a sample. Regression's never does, so squared error takes one step."""
        return self.table.rows > _SAMPLE_ROWS and not self.loss.is_regression and not self.table.is_sample

    def evaluate(self, parameters: Tensor, nearby: Point | None = None) -> Point:
        """The value and the gradient, added over blocks in float64. Given a nearby point, it draws a sample too."""
        layer = self._layer(parameters)
        sizes = [1, len(layer.bias), len(layer.bias), layer.weight.numel()]
        sums, sample = torch.zeros(sum(sizes), dtype=torch.float64), []
        value, bias, spread, weight = sums.split(sizes)
        for block in self.table:
            losses, residuals = self.loss.with_gradient(self._logits(layer, block), block.targets)
            losses, residuals = block.weigh(losses), block.weigh(residuals)
            value += losses.sum(dtype=torch.float64)
            if self.sampled and nearby is not None and value > _HOPELESS * nearby.value * self.table.rows:
                value.fill_(math.inf)  # and the sample would take most of the rows
                break
            bias += residuals.sum(1)
            weight += layer.weight_gradient(residuals, block.inputs).ravel()
            if self.sampled:
                spread += residuals.abs_().sum(1)
                if nearby is not None:
                    sample.append(self._draw(block, residuals, nearby.residuals))
        value, bias, spread, weight = self.table.total(sums).div_(self.table.rows).split(sizes)
        pull = self.ridge * parameters
        gradient = self.form.pull_back(Layer(weight.view_as(layer.weight), bias)) + pull
        value = value + pull @ parameters / 2
        drawn = self.table.represented_by(sample) if nearby is not None and self.sampled else None
        return Point(parameters, float(value), gradient, spread.clone(), drawn)

    def repriced(self, other: "Objective", point: Point) -> Point | None:
        """A point of another objective as a point of this one, if they differ only in their penalty."""
        if other.table is not self.table or other.form is not self.form or other.left_out is not self.left_out:
            return None
        pull = (self.ridge - other.ridge) * point.parameters
        return replace(point, value=point.value + float(pull @ point.parameters) / 2, gradient=point.gradient + pull)

    def _draw(self, block: Block, residuals: Tensor, usual: Tensor) -> Block:
        """Confident, right rows hold little curvature, so rows are drawn in proportion to their residuals.

        Each output's residuals count against their usual size: a rare class has all its curvature in a few rows.
        """
        shares = (usual + 0.1 / self.table.rows).mul_(len(usual)).reciprocal_().to(residuals.dtype) @ residuals
        chances = shares.add_(0.05).mul_(max(_SAMPLE_ROWS / self.table.rows, _LEAST_SAMPLED))
        kept = (block.draws < chances * self.table.ranges[-1][1]).nonzero()[:, 0]
        drawn = block[kept]
        return replace(drawn, weights=drawn.weigh(chances[kept].clamp_(max=1).reciprocal_()))

    def every_row_is_right(self, parameters: Tensor) -> bool:
        layer, errors = self._layer(parameters), torch.zeros(1, dtype=torch.float64)
        for block in self.table:
            errors += self.loss.errors(layer.logits(block.inputs), block.targets).sum()
            if errors:
                break
        return not self.table.total(errors)

    def passes_per_exact_hessian(self) -> float:
        """What the exact Hessian of a sample costs, in evaluations; infinite where there is none to be had."""
        size = self.table.outputs * self.form.standard.columns
        if self.loss.is_regression or not isinstance(self.form, OnEveryInput) or size > _MOST_EXACT_PARAMETERS:
            return float("inf")
        rows = _SAMPLE_ROWS if self.table.is_sample else self.table.rows
        evaluation = rows * (2 * size + _LOGIT_COST * self.table.outputs) + _PASS_COST
        return (min(rows, _SAMPLE_ROWS) + size / 3) * size**2 / 2 / evaluation + 5 * _PASS_COST / evaluation

    def curvature(self, point: Point, *, exact: bool) -> Curvature:
        layer, standard, table = self._layer(point.parameters), self.form.standard, self.table
        step = max(1024, _SAMPLE_BYTES // (8 * min(layer.weight.numel(), _MOST_EXACT_PARAMETERS)))

        def parts(rows: FeatureBlocks, dtype: torch.dtype) -> Iterator[tuple[Block, Tensor]]:
            for part in (block[start : start + step] for block in rows for start in range(0, len(block), step)):
                yield part, (torch.ones(1) if part.weights is None else part.weights).to(dtype) / table.rows

        def read(dtype: torch.dtype) -> Iterator[Sample]:
            for part, weights in parts(self.sample_at(point), dtype):
                diagonal, coupling = self.loss.hessian(self._logits(layer, part).to(dtype))
                inputs = standard.apply(part.inputs.to(dtype))
                yield Sample(inputs, diagonal * weights, None if coupling is None else coupling * weights.sqrt())

        def read_every_row() -> Iterator[RowCurvatures]:
            for part, weights in parts(table, table.dtype):
                logits, lots = self._logits(layer, part), (part.draws + 0.5) / table.ranges[-1][1]
                coupling, share = None, min(1.0, _SAMPLE_ROWS / table.rows)
                if samples.is_coupled:
                    probabilities = logits[:, lots < share].softmax(0)
                    coupling = probabilities.mul_((weights.expand(len(part))[lots < share] / share).sqrt())
                curvature = self.loss.expected_curvature(logits, part.targets).mul_(weights)
                yield RowCurvatures(standard.without_ones(part.inputs), curvature, lots, coupling)

        drawn_per_mass = 2 * _SAMPLE_ROWS / max(float(point.residuals.sum()), 1e-30) if self.sampled else None
        shape = table.outputs, standard.width, standard.columns
        samples = Samples(read, read_every_row, drawn_per_mass, table.total, *shape, table.dtype, self._tied())
        if exact and isinstance(self.form, OnEveryInput):
            return self.form.exact_curvature(samples)
        return self.form.rough_curvature(samples)

    def sample_at(self, point: Point) -> FeatureBlocks:
        if self.sampled and point.sample is None:
            point = self.evaluate(point.parameters, point)
        return point.sample or self.table

    def _tied(self) -> Tensor | None:
        if not self.loss.ignores_shift:
            return None
        tied = torch.ones(self.table.outputs, dtype=torch.float64)
        return tied if self.left_out is None else tied * ~self.left_out

    def _layer(self, parameters: Tensor) -> Layer:
        return self.form.layer(parameters).to(self.table.dtype)

    def _logits(self, layer: Layer, block: Block) -> Tensor:
        logits = layer.logits(block.inputs)
        if self.left_out is not None:
            # Far on the side of the targets, an output has no loss and no gradient.
            side = -1.0 if self.loss.ignores_shift else 2 * block.targets.T[self.left_out] - 1
            logits[self.left_out] = 1e30 * side
        return logits
