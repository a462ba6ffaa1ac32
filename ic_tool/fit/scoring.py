"""How good a head is on held-out rows, once it has its temperature, and whether a difference is more than noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ic_tool.core.choices import EnsembleLoss, Task
from ic_tool.core.predictions import Predictions
from ic_tool.fit.blocks import FeatureBlocks
from ic_tool.fit.confidence import better_calibrated_factor, predictions_of
from ic_tool.fit.mixture import factor_near
from ic_tool.fit.solvers.parameterisations import Layer
from ic_tool.fit.temperature import Scale, fit_scale
from ic_tool.tasks.loss import Loss

# Shares of the loss. With many rows a smaller gain is real, but not worth a refit, or a second one.
WORTH_A_REFIT, WORTH_A_SECOND = 0.002, 0.005
CAUTION = 4.0  # the precision of a prior on log(1 / T) against sharpening, which a few lucky rows can take much too far
CLEAR_GAIN = 4.0  # nats: a calibrated model gives up so many by luck less than one time in fifty


@dataclass(frozen=True, eq=False)
class Score:
    losses: Tensor  # (rows,) float64: of the validation rows with the first draws, in that order
    scale: Scale
    logits: Callable[[], FeatureBlocks]  # of those rows, before the scale; too large to keep
    weights: Tensor | None = None
    overlaps: tuple[float, ...] = ()  # mIoU and Dice, where they must not fall

    def mean(self, rows: int | None = None) -> float:
        if self.weights is None:
            return float(self.losses[:rows].mean())
        return float(self.losses[:rows] @ self.weights[:rows] / self.weights[:rows].sum())


@dataclass(frozen=True)
class Scorer:
    loss: Loss
    outputs: int
    temperature: bool
    design_effect: float = 1.0  # how many times less the validation rows tell than as many independent ones
    keeps_overlap: bool = False
    images: int | None = None  # as in Features
    task: Task | None = None  # for the two below
    brier: bool = False  # as in FitOptions
    minds_ece: bool = False

    def score(
        self, parts: Sequence[tuple[Layer, FeatureBlocks]], *, temperature: bool = True, out_of_fold: bool = False
    ) -> Score:
        """Each layer predicts rows that it was not fitted on; together they have the draws from 0 up."""
        return self.score_logits(partial(_held_out_logits, parts), temperature=temperature, out_of_fold=out_of_fold)

    def score_logits(
        self, read: Callable[[], FeatureBlocks], *, temperature: bool = True, out_of_fold: bool = False
    ) -> Score:
        """A model that gets every row right may have memorised them. A refit that does so out of fold has not."""
        logits, scale, charge = read(), Scale(), 0.0
        if temperature and self.temperature:
            scale = fit_scale(self.loss, logits, caution=CAUTION * self.noise(0.0, 1), even_if_separable=out_of_fold)
            if scale.obstacle is None:  # one parameter fitted on these rows flatters them by one nat (Akaike)
                charge = self.noise(0.0, logits.rows)
        losses = [self.loss.with_gradient(block.inputs.T * scale.factor, block.targets)[0] for block in logits]
        weights = [block.weights.double() for block in logits if block.weights is not None]
        overlaps = _overlaps(logits, self.loss.ignores_shift) if self.keeps_overlap else ()
        return Score(
            torch.cat(losses).double() + charge, scale, read, torch.cat(weights) if weights else None, overlaps
        )

    def scale_to_keep(self, score: Score) -> Scale:
        """Candidates are compared at the temperature that log loss gives them. The winner's may differ."""
        if not self.temperature or score.scale.obstacle or not (self.brier or self.minds_ece):
            return score.scale
        rows, factor = self.predictions(score), score.scale.factor
        if self.brier:
            return Scale(factor_near([rows], EnsembleLoss.BRIER, factor))
        return Scale(better_calibrated_factor(rows, factor, WORTH_A_REFIT * score.mean(), self.design_effect))

    def predictions(self, score: Score) -> Predictions:
        assert self.task is not None
        return predictions_of(self.task, score.logits())

    def price(self, mean_loss: float, rows: int) -> float:
        """A nat, as what a refit pays for its freedom. It can learn what an image's pixels share, however many they
        are, so each image counts as one row, with its mean loss for a squared error.
        """
        return max(self.noise(mean_loss, rows), 2 * mean_loss / self.images if self.images else 0.0)

    def noise(self, mean_loss: float, rows: int) -> float:
        """One nat of held-out log likelihood, as a gain in the mean loss of that many rows.

        If the simpler of two heads is right, the other gains x nats with a chance below e⁻ˣ.
        """
        return self.design_effect * self.loss.nat(mean_loss, self.outputs) / rows


def _held_out_logits(parts: Sequence[tuple[Layer, FeatureBlocks]]) -> FeatureBlocks:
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
    return FeatureBlocks.of(logits.T, targets, first.outputs, weights)


def _overlaps(logits: FeatureBlocks, is_softmax: bool) -> tuple[float, float]:
    """mIoU and Dice, as reports define them."""
    sums = torch.zeros(3, max(logits.outputs, 2), dtype=torch.float64)  # both, predicted, labelled
    for block in logits:
        weights = block.weigh(torch.ones(len(block), dtype=torch.float64))
        if is_softmax or logits.outputs == 1:
            choice = block.inputs.argmax(1) if is_softmax else (block.inputs[:, 0] > 0).long()
            truth = block.targets.flatten().long()
            parts = (truth, weights * (choice == truth)), (choice, weights), (truth, weights)
            sums += torch.stack([classes.bincount(own, sums.shape[1]) for classes, own in parts])
        else:
            called, positive = (block.inputs > 0) & ~block.targets.isnan(), block.targets == 1
            sums += weights @ torch.stack([called & positive, called, positive]).double()
    both, predicted, labelled = sums[:, sums[2] > 0]
    dice = 2 * both / (predicted + labelled)
    is_foreground = len(dice) == 2 and (is_softmax or logits.outputs == 1) and sums.shape[1] == 2
    return float((both / (predicted + labelled - both)).mean()), float(dice[1] if is_foreground else dice.mean())
