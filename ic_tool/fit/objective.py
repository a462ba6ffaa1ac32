"""mean loss + penalty / 2 * Σ stiffness * parameters², as a sum over blocks."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ic_tool.fit import curvature
from ic_tool.fit.curvature import Curvature, Sample, Samples
from ic_tool.fit.losses import LogLoss, Loss
from ic_tool.fit.parameterisations import Full, Layer, Parameterisation
from ic_tool.fit.table import Table

_SAMPLE_ROWS = 8000
_SAMPLE_BYTES = 2**24  # of the products that the exact Hessian forms at once
_MOST_EXACT_PARAMETERS = 2000
# Costs are in multiply-adds. These stand for a logit's exponential, and for the Python around one pass.
_LOGIT_COST, _PASS_COST = 100, 1e7


@dataclass(frozen=True, eq=False)
class Objective:
    loss: Loss
    form: Parameterisation
    table: Table
    penalty: float
    # (outputs,) bool: classes left out of the loss, so that having no rows does not push them down.
    left_out: Tensor | None = None

    @property
    def quadratic(self) -> bool:
        return not isinstance(self.loss, LogLoss)

    def evaluate(self, parameters: Tensor) -> tuple[float, Tensor]:
        """The value and the gradient. Each block's sums are added in float64."""
        layer = self._layer(parameters)
        sizes = [1, len(layer.bias), layer.weight.numel()]
        sums = torch.zeros(sum(sizes), dtype=torch.float64)
        value, bias, weight = sums.split(sizes)
        for block in self.table:
            losses, residuals = self.loss.with_gradient(self._logits(layer, block.inputs, block.targets), block.targets)
            value += losses.sum(dtype=torch.float64)
            bias += residuals.sum(1)
            weight += layer.weight_gradient(residuals, block.inputs).ravel()
        value, bias, weight = self.table.total(sums).div_(self.table.rows).split(sizes)
        pull = self.form.stiffness * parameters * self.penalty
        gradient = self.form.pull_back(Layer(weight.view_as(layer.weight), bias)) + pull
        return float(value) + float(pull @ parameters) / 2, gradient

    def every_row_is_right(self, parameters: Tensor) -> bool:
        layer, errors = self._layer(parameters), torch.zeros(1, dtype=torch.float64)
        for block in self.table:
            errors += self.loss.errors(layer.logits(block.inputs), block.targets).sum()
        return not self.table.total(errors)

    def passes_per_exact_hessian(self) -> float:
        """What the exact Hessian of a sample costs, in evaluations; infinite where there is none to be had."""
        size = len(self.form.stiffness)
        if self.quadratic or not isinstance(self.form, Full) or size > _MOST_EXACT_PARAMETERS:
            return float("inf")
        evaluation = self.table.rows * (2 * size + _LOGIT_COST * self.table.outputs) + _PASS_COST
        return (min(self.table.rows, _SAMPLE_ROWS) + size / 3) * size**2 / evaluation

    def curvature(self, parameters: Tensor, value: float, *, exact: bool) -> Curvature:
        def read(dtype: torch.dtype) -> Iterator[Sample]:
            return self._samples(self._layer(parameters), value, dtype)

        samples = Samples(read, self.table.total, self.table.outputs, self.form.standard.columns, self.table.dtype)
        return curvature.exact(samples) if exact else self.form.rough_curvature(samples)

    def _layer(self, parameters: Tensor) -> Layer:
        return self.form.layer(parameters).to(self.table.dtype)

    def _logits(self, layer: Layer, inputs: Tensor, targets: Tensor) -> Tensor:
        logits = layer.logits(inputs)
        if self.left_out is not None:
            # Far on the side of the targets, an output has no loss and no gradient.
            side = -1.0 if targets.dim() == 1 else 2 * targets.T[self.left_out] - 1
            logits[self.left_out] = 1e30 * side
        return logits

    def _samples(self, layer: Layer, value: float, dtype: torch.dtype) -> Iterator[Sample]:
        """Rows drawn in proportion to their loss, and reweighted: the confident, right ones hold little curvature.

        Regression takes every row, which makes its Hessian the normal equations.
        """
        rows, last_draw = self.table.rows, self.table.ranges[-1][1]
        step = max(1024, _SAMPLE_BYTES // (8 * min(len(self.form.stiffness), _MOST_EXACT_PARAMETERS)))
        for block in self.table:
            inputs, logits = block.inputs, self._logits(layer, block.inputs, block.targets)
            weights = torch.full((len(block),), 1 / rows, dtype=dtype)
            if rows > _SAMPLE_ROWS and not self.quadratic:
                shares = self.loss.of_rows(logits, block.targets).clamp_(max=1) / max(min(value, 1.0), 1e-30)
                chances = shares.add_(0.1).mul_(_SAMPLE_ROWS / rows).clamp_(max=1)
                kept = (block.draws < chances * last_draw).nonzero()[:, 0]
                inputs, logits, weights = inputs[kept], logits[:, kept], weights[kept] / chances[kept]
            for start in range(0, len(weights), step):
                part = slice(start, start + step)
                diagonal, coupling = self.loss.hessian(logits[:, part].to(dtype))
                yield Sample(
                    self.form.standard.apply(inputs[part].to(dtype)),
                    diagonal * weights[part],
                    None if coupling is None else coupling * weights[part].sqrt(),
                )
