"""The mean of several refits' heads. Where held-out rows cannot tell them apart, picking one adds only noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from ic_tool.core.head import Head
from ic_tool.fit.blocks import Block, FeatureBlocks
from ic_tool.fit.methods import METHODS, Method
from ic_tool.fit.penalty_path import Step
from ic_tool.fit.refit import Refit, Refitted
from ic_tool.fit.scoring import Score, Scorer

_SPREAD = 10.0  # nats of held-out loss that cost a refit a factor of e in weight
_LEAST_WEIGHT = 0.2  # of the best one's


@dataclass(frozen=True, eq=False)
class MeanOfRefits:
    members: Sequence[tuple[float, Refit, Step]]  # from the simplest up, with shares that sum to 1

    @staticmethod
    def of(refits: Sequence[tuple[Refit, Step]], scorer: Scorer) -> "MeanOfRefits | None":
        """Each was cross-validated from the same head. None unless several are close to the best."""
        rows = min(len(step.score.losses) for _, step in refits)
        losses = [step.score.mean(rows) + step.charge for _, step in refits]
        weights = [math.exp((min(losses) - loss) / (_SPREAD * scorer.noise(min(losses), rows))) for loss in losses]
        kept = [(weight, *each) for weight, each in zip(weights, refits, strict=True) if weight >= _LEAST_WEIGHT]
        total = sum(weight for weight, _, _ in kept)
        return MeanOfRefits([(weight / total, refit, step) for weight, refit, step in kept]) if len(kept) > 1 else None

    @property
    def method(self) -> Method:
        """Its mode is the narrowest that holds every member."""
        methods = [refit.method for _, refit, _ in self.members]
        widest = METHODS["O"] if methods[-1].on_training_rows else methods[-1]
        return replace(widest, label=f"mean of {', '.join(each.label for each in methods)}")

    def logits(self) -> FeatureBlocks:
        """Out of fold."""
        rows, mean = min(len(step.score.losses) for _, _, step in self.members), None
        for share, _, step in self.members:
            table = step.score.logits()
            assert isinstance(table.source, Block)
            block = table.source[:rows]
            mean = block.inputs.mul_(share) if mean is None else mean.add_(block.inputs, alpha=share)
        assert mean is not None
        return FeatureBlocks.of(mean, block.targets, table.outputs, block.weights)

    def finish(self, score: Score) -> Refitted:
        done = [(share, refit.finish(step, scaled=False)) for share, refit, step in self.members]
        weight = torch.stack([share * each.head.weight for share, each in done]).sum(0)
        biases = [share * each.head.bias for share, each in done if each.head.bias is not None]
        head, first = Head(weight, torch.stack(biases).sum(0) if biases else None), self.members[0][1]
        messages = tuple(message for _, each in done for message in each.messages)
        return Refitted(self.method, head, None, first.rows.name, None, first.scale_of(score), messages)
