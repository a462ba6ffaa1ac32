"""Averaging predictors, be they an ensemble's members or MC Dropout's passes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from ic_tool.core.choices import Task
from ic_tool.core.predictions import Predictions


class Mixture:
    """The running mean of probabilities, kept as logarithms so that none underflows; for regression, of outputs."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._sum = torch.empty(0)
        self.count = 0

    def add(self, outputs: Tensor) -> None:
        if self._task is Task.REGRESSION:
            self._sum = self._sum + outputs if self.count else outputs
        else:
            multiclass = self._task is Task.MULTICLASS
            logs = outputs.log_softmax(1) if multiclass else F.logsigmoid(torch.stack([-outputs, outputs]))
            self._sum = torch.logaddexp(self._sum, logs) if self.count else logs
        self.count += 1

    def outputs(self) -> Tensor:
        """Logits, or regression values."""
        if self._task is Task.REGRESSION:
            return self._sum / self.count
        return self._sum - math.log(self.count) if self._task is Task.MULTICLASS else self._sum[1] - self._sum[0]


def growing_mixtures(members: Sequence[Predictions]) -> list[Predictions]:
    """Of the first member, the first two, and so on to all of them."""
    mixture, mixtures = Mixture(members[0].task), []
    for member in members:
        mixture.add(member.outputs)
        mixtures.append(Predictions(member.task, mixture.outputs(), member.targets))
    return mixtures
