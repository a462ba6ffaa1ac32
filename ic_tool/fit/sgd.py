"""The procedure of Xie et al.: plain minibatch SGD on the head, or on d and b, from the trained values."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from ic_tool.core.errors import InputError
from ic_tool.core.head import Head
from ic_tool.core.messages import note
from ic_tool.core.progress import Progress
from ic_tool.fit.fit_data import FitData
from ic_tool.fit.methods import METHODS
from ic_tool.fit.options import FitOptions
from ic_tool.fit.refit import Refitted
from ic_tool.fit.solvers.parameterisations import Layer

BATCH_SIZE = 256
_OVERSHOT = 0.1  # of the starting loss: more than the noise of its last steps
LEARNING_RATE = 0.01


@dataclass(frozen=True, eq=False)
class _Variables:
    """What SGD moves, in the model's own units: the change of the weight and bias, or d - 1 and b."""

    start: Layer
    first: Tensor
    second: Tensor
    affine: bool
    intercept: bool

    @staticmethod
    def at_start(head: Head, affine: bool, dtype: torch.dtype) -> "_Variables":
        start = Layer.of(head).to(dtype)
        first, second = (start.weight[0], start.weight[0]) if affine else (start.weight, start.bias)
        return _Variables(start, torch.zeros_like(first), torch.zeros_like(second), affine, head.bias is not None)

    def change(self) -> Layer:
        if self.affine:
            return Layer(self.start.weight * self.first, self.start.weight @ self.second)
        return Layer(self.first, self.second)

    def descend(self, weight: Tensor, bias: Tensor, length: float) -> None:
        """Step against a gradient in the head."""
        if self.affine:
            weight, bias = (weight * self.start.weight).sum(0), bias @ self.start.weight
        self.first.sub_(weight, alpha=length)
        if self.intercept:
            self.second.sub_(bias, alpha=length)

    def factors(self) -> tuple[Tensor, Tensor | None]:
        return 1 + self.first.double(), self.second.double() if self.intercept else None

    def applied_to(self, head: Head) -> Head:
        if self.affine:
            return head.after_affine(*self.factors())
        return Head(head.weight + self.first, None if head.bias is None else head.bias + self.second)


def run_sgd(
    mode: str, head: Head, rows: FitData, options: FitOptions, progress: Progress
) -> tuple[Refitted, tuple[Head, ...]]:
    """The result, and the head after each epoch. Every rank takes the same steps on the same minibatches."""
    table, penalty = rows.table, options.l2 or 0.0
    size = options.sgd_batch_size or BATCH_SIZE
    rate = options.learning_rate or table.agree(_stable_rate(head, mode, rows, penalty))
    variables = _Variables.at_start(head, mode == "A", table.dtype)
    generator, heads = torch.Generator().manual_seed(options.seed), []
    with progress("SGD epochs", options.epochs) as advance:
        for epoch in range(1, options.epochs + 1):
            for inputs, targets, weights in _minibatches(rows, size, generator):
                change = variables.change()
                layer = Layer(variables.start.weight + change.weight, variables.start.bias + change.bias)
                _, residuals = rows.loss.with_gradient(layer.logits(inputs), targets)
                weight, bias = residuals.mul_(weights) @ inputs, residuals.sum(1)
                if penalty:
                    pull = _penalty_gradient(change, rows)
                    weight, bias = (
                        weight + penalty * len(inputs) * pull.weight,
                        bias + penalty * len(inputs) * pull.bias,
                    )
                variables.descend(weight, bias, rate / len(inputs))
            heads.append(variables.applied_to(head))
            if table.agree(not heads[-1].weight.abs().max() < 1e15):
                raise InputError(
                    f"SGD diverged in epoch {epoch} with a learning rate of {rate:g}.",
                    "lr",
                )
            advance(1)
    affine = variables.factors() if variables.affine else None
    before, after = _mean_loss(head, rows), _mean_loss(heads[-1], rows)
    remarks = []
    if after - before > _OVERSHOT * rows.loss.size(before) + 1e-6:
        remarks.append(
            f"SGD raised the loss on the {rows.name} from {before:.4g} to {after:.4g}, so its learning rate of "
            f"{rate:g} is too high."
        )
    return Refitted(
        METHODS[mode], heads[-1], penalty, rows.name, affine, messages=tuple(note(each, "lr") for each in remarks)
    ), tuple(heads)


def _mean_loss(head: Head, rows: FitData) -> float:
    sample, layer = rows.scored, Layer.of(head).to(rows.table.dtype)
    total = torch.zeros(1, dtype=torch.float64)
    for block in sample:
        total += block.weigh(rows.loss.of_rows(layer.logits(block.inputs), block.targets)).sum()
    return float(sample.total(total)) / sample.rows


def _penalty_gradient(change: Layer, rows: FitData) -> Layer:
    """Of half the squared change of the head on standardised features."""
    centre, gain = rows.standard.centre.to(change.bias.dtype), rows.standard.gain.to(change.bias.dtype)
    bias = change.bias + change.weight @ centre
    return Layer(torch.addr(change.weight * torch.where(gain > 0, gain**-2, 0.0), bias, centre), bias)


def _stable_rate(head: Head, mode: str, rows: FitData, penalty: float) -> float:
    """The usual rate, or less where the features are so large that it could diverge."""
    standard = rows.standard
    squares = standard.centre.square() + torch.where(standard.gain > 0, standard.gain**-2, 0.0)
    reach = float(squares.sum()) + 1  # the trace of the inputs' second moments bounds their largest eigenvalue
    if mode == "A":
        reach = float(head.weight.square().sum(0) @ (squares + 1))
    return min(LEARNING_RATE, 1 / max(reach * (penalty + (20 if rows.loss.is_regression else 0.25)), 1e-30))


def _minibatches(rows: FitData, size: int, generator: torch.Generator) -> Iterator[tuple[Tensor, ...]]:
    """One epoch in a fresh order. As many rows as fit in memory are gathered at a time, from every rank."""
    table = rows.table
    places = torch.randperm(table.rows, generator=generator)  # of each draw in this epoch
    window = size * max(1, rows.memory // (size * (table.width + table.outputs) * 8))
    has_indices = table.total(torch.tensor([any(block.targets.ndim == 1 for block in islice(table, 1))]).long())
    shape, dtype = ((), torch.int64) if has_indices else ((table.outputs,), table.dtype)
    for start in range(0, table.rows, window):
        count = min(window, table.rows - start)
        inputs, targets = torch.zeros(count, table.width, dtype=table.dtype), torch.zeros(count, *shape, dtype=dtype)
        weights = torch.zeros(count, dtype=table.dtype)
        for block in table:
            slots = places[block.draws] - start
            if count < table.rows:
                inside = (slots >= 0) & (slots < count)
                block, slots = block[inside], slots[inside]
            inputs.index_copy_(0, slots, block.inputs)
            targets.index_copy_(0, slots, block.targets)
            weights[slots] = 1.0 if block.weights is None else block.weights
        yield from zip(*(table.total(each).split(size) for each in (inputs, targets, weights)), strict=True)
