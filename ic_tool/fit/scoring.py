"""How good a head is on held-out rows, once it has its temperature."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from ic_tool.core.choices import EnsembleLoss, Task
from ic_tool.core.predictions import Predictions
from ic_tool.fit.blocks import Block, FeatureBlocks
from ic_tool.fit.mixture import factor_near
from ic_tool.fit.solvers.parameterisations import Layer
from ic_tool.fit.temperature import CAUTION, Scale, fit_scale
from ic_tool.tasks.loss import Loss


@dataclass(frozen=True, eq=False)
class Score:
    loss: float  # the mean, under the scale
    rows: int  # the validation rows with the first so many draws
    scale: Scale
    logits: Callable[[], Block]  # of those rows, before the scale; too large to keep


@dataclass(frozen=True)
class Scorer:
    loss: Loss
    outputs: int
    task: Task
    temperature: bool
    design_effect: float = 1.0  # how many times less the validation rows tell than as many independent ones
    brier: bool = False  # as in FitOptions

    def score(
        self, parts: Sequence[tuple[Layer, FeatureBlocks]], *, temperature: bool = True, out_of_fold: bool = False
    ) -> Score:
        """Each layer predicts rows that it was not fitted on; together they have the draws from 0 up.

        A model that gets every row right may have memorised them. A refit that does so out of fold has not.
        """
        read, scale = partial(_held_out_logits, parts), Scale()
        rows = read()
        if temperature and self.temperature:
            table = FeatureBlocks.of(rows.inputs, rows.targets, self.outputs, rows.weights)
            scale = fit_scale(self.loss, table, caution=CAUTION * self.nat(0.0, 1), even_if_separable=out_of_fold)
        return Score(self.mean_loss(rows, scale.factor), len(rows), scale, read)

    def mean_loss(self, rows: Block, factor: float = 1.0) -> float:
        """Of rows whose inputs are logits."""
        total = 0.0
        for block in FeatureBlocks.of(rows.inputs, rows.targets, self.outputs, rows.weights):
            losses = self.loss.with_gradient(block.inputs.T * factor, block.targets)[0]
            total += float(block.weigh(losses).sum(dtype=torch.float64))
        return total / (len(rows) if rows.weights is None else float(rows.weights.sum(dtype=torch.float64)))

    def nat(self, mean_loss: float, rows: int) -> float:
        """One nat of held-out log likelihood, as a gain in the mean loss of that many rows.

        If the simpler of two heads is right, the other gains x nats with a chance below e⁻ˣ.
        """
        return self.design_effect * self.loss.nat(mean_loss, self.outputs) / rows

    def scale_to_keep(self, score: Score) -> Scale:
        """Heads are compared at the temperature that log loss gives them. The Brier score's may be asked for."""
        if not (self.temperature and self.brier) or score.scale.obstacle:
            return score.scale
        return Scale(factor_near([self.predictions(score.logits())], EnsembleLoss.BRIER, score.scale.factor))

    def predictions(self, rows: Block, factor: float = 1.0) -> Predictions:
        targets = rows.targets.double() if rows.targets.is_floating_point() else rows.targets
        weights = None if rows.weights is None else rows.weights.double()
        return Predictions(self.task, rows.inputs * factor, targets, weights=weights)


def _held_out_logits(parts: Sequence[tuple[Layer, FeatureBlocks]]) -> Block:
    first = parts[0][1]
    rows, sample = sum(table.rows for _, table in parts), next(iter(first))
    logits = torch.empty(first.outputs, rows, dtype=first.dtype)
    targets = sample.targets.new_empty(rows, *sample.targets.shape[1:])
    weights = None if sample.weights is None else sample.weights.new_empty(rows)
    for layer, table in parts:
        working = layer.to(table.dtype)
        for block in table:
            logits[:, block.draws], targets[block.draws] = working.logits(block.inputs), block.targets
            if weights is not None and block.weights is not None:
                weights[block.draws] = block.weights
    return Block(logits.T, targets, torch.arange(rows), weights)
