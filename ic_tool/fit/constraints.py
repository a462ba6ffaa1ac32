"""A lower log loss must cost neither mIoU nor ECE. Where it does, the result is scaled back toward the original."""

import math
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ic_tool.core.choices import EnsembleLoss
from ic_tool.core.predictions import Predictions
from ic_tool.fit.blocks import Block, FeatureBlocks
from ic_tool.fit.mixture import factor_near
from ic_tool.fit.scoring import Scorer
from ic_tool.fit.temperature import fit_scale
from ic_tool.tasks.classification import Classification
from ic_tool.tasks.table import TASKS

OVERLAP_SLACK = 0.002  # in mIoU and Dice: a sample of positions shows them no better
_SHARES = [step / 8 for step in range(8, -1, -1)]
_FACTORS = [2 ** (step / 24) for step in range(-6, 7)]


class Kept(NamedTuple):
    """The logits `scale * original + share * change`."""

    scale: float
    share: float
    loss: float
    why: str = ""  # what it did in full, if it was scaled back


def scaled_back(
    original: Block, change: Tensor, scale: float, scorer: Scorer, *, may_scale: bool, keeps_overlap: bool
) -> Kept:
    """Of the results with a part of the change and a nearby temperature, the best that meets the constraints."""

    def logits(scale: float, share: float) -> Block:
        return replace(original, inputs=original.inputs.mul(scale).add_(change.T, alpha=share))

    def kept(scale: float, share: float) -> Kept:
        return Kept(scale, share, scorer.mean_loss(logits(scale, share)))

    def rows(point: Kept) -> Predictions:
        return scorer.predictions(logits(point.scale, point.share))

    if not isinstance(task := TASKS[scorer.task], Classification):
        return kept(scale, 1.0)
    factor = factor_near([rows(Kept(scale, 1.0, 0.0))], EnsembleLoss.BRIER, 1.0) if scorer.brier and may_scale else 1.0
    whole, before = kept(scale * factor, factor), kept(1.0, 0.0)

    @cache
    def overlap(ratio: float) -> Tensor:
        own = rows(Kept(1.0, ratio, 0.0))
        return torch.tensor(task.overlap(own, task.outcomes(own)))

    def loses_overlap(point: Kept) -> bool:
        return keeps_overlap and bool(
            (overlap(round(point.share / point.scale, 9)) < overlap(0.0) - OVERLAP_SLACK).any()
        )

    def raises_ece(point: Kept, *, clearly: bool) -> bool:
        """What has to be scaled back goes as far as the usual noise, since on its edge half of all rows would fail."""
        if scorer.brier or (ece := task.headline(own := rows(point), 10)["ece"]) <= original_ece():
            return False
        floor = task.ece_and_floor(own)[1]
        return ece > math.sqrt(scorer.design_effect) * (floor.high if clearly else floor.mean)

    original_ece = cache(lambda: task.headline(rows(before), 10)["ece"])
    is_too_high = raises_ece(whole, clearly=True)
    if not is_too_high and not loses_overlap(whole):
        return whole
    points = [before]
    for share in _SHARES if change.any() else [0.0]:
        part = logits(scale, share)
        table = FeatureBlocks.of(part.inputs, part.targets, scorer.outputs, part.weights)
        best = fit_scale(scorer.loss, table).factor if may_scale else 1.0
        nearby = _FACTORS if is_too_high and may_scale else [1.0]
        points += [kept(scale * best * each, share * best * each) for each in nearby]
    points.sort(key=lambda each: each.loss)
    found = next(each for each in points if not loses_overlap(each) and not raises_ece(each, clearly=not is_too_high))
    return found._replace(why="raised ECE" if is_too_high else "lowered mIoU or Dice")
