"""A classifier's logits, reduced to the few numbers a row on which its figures depend."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ic_tool.core.choices import Task
from ic_tool.core.predictions import Predictions

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]

Credit: TypeAlias = Flags | Floats  # whether a decision is right; with soft labels, the chance that it is

BLOCK_CELLS = 2**17  # temporaries of this many cells stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Outcomes:
    """A multilabel model makes one decision for each label; any other makes one a row."""

    loss: Floats  # (rows,), the mean over a row's decisions
    brier: Floats  # (rows,), likewise
    confidence: Floats  # (decisions, rows)
    correct: Credit  # (decisions, rows)
    choice: Integers | Flags  # (decisions, rows): the class, or whether the label was given

    def __len__(self) -> int:
        return len(self.loss)


def outcomes_of(predictions: Predictions) -> Outcomes:
    rows, multiclass = len(predictions), predictions.task is Task.MULTICLASS
    shape = (1 if multiclass else predictions.outputs.shape[1], rows)
    choice = np.empty(shape, np.int64) if multiclass else np.empty(shape, np.bool_)
    soft = predictions.is_soft
    correct = np.empty(shape) if soft else np.empty(shape, np.bool_)
    outcomes = Outcomes(np.empty(rows), np.empty(rows), np.empty(shape), correct, choice)
    wholes = (outcomes.loss, outcomes.brier, outcomes.confidence, outcomes.correct, outcomes.choice)
    reduce = (_reduce_soft_labels if soft else _reduce_softmax) if multiclass else _reduce_sigmoid
    for block, outputs, targets in blocks(predictions):
        for whole, part in zip(wholes, reduce(outputs, targets), strict=True):
            whole[..., block] = part.numpy()
    return outcomes


def blocks(predictions: Predictions) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Runs of rows, with their outputs in float64 and their targets."""
    step = max(1, BLOCK_CELLS // predictions.outputs.shape[1])
    for start in range(0, len(predictions), step):
        block = slice(start, start + step)
        yield block, predictions.outputs[block].detach().double(), predictions.targets[block]


def errors_of(predictions: Predictions) -> Floats:
    """Regression: actual minus predicted, (rows, outputs)."""
    targets = predictions.targets.reshape(predictions.outputs.shape)
    return (targets.double() - predictions.outputs.detach().double()).numpy()


def _reduce_softmax(logits: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    top, choice = logits.max(dim=1)
    places = torch.arange(len(logits)), labels
    weights = logits - top[:, None]
    shortfall = -weights[places]
    total = weights.exp_().sum(dim=1)
    weights[places] -= total
    brier = weights.square_().sum(dim=1) / total.square()
    if logits.shape[1] == 2:
        brier /= 2  # (p - y)², as for one logit
    return total.log() + shortfall, brier, 1 / total, choice == labels, choice


def _reduce_soft_labels(logits: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    """Each figure is its mean over a class drawn from the label."""
    logs = logits.log_softmax(dim=1)
    probabilities = logs.exp()
    confidence, choice = probabilities.max(dim=1)
    brier = (probabilities * (probabilities - 2 * labels)).sum(dim=1) + 1
    right = labels.gather(1, choice[:, None])[:, 0]
    return -_weighted(labels, logs).sum(dim=1), brier / (2 if logits.shape[1] == 2 else 1), confidence, right, choice


def _reduce_sigmoid(logits: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    choice, labels, margin = logits > 0, labels.reshape(logits.shape).double(), logits.abs()
    wrong, doubt = torch.where(choice, 1 - labels, labels), torch.sigmoid(-margin)
    loss = _weighted(wrong, margin) - torch.nn.functional.logsigmoid(margin)
    brier = torch.lerp(doubt.square(), (1 - doubt).square(), wrong)
    return loss.mean(dim=1), brier.mean(dim=1), torch.sigmoid(margin).T, 1 - wrong.T, choice.T


def _weighted(weights: Tensor, values: Tensor) -> Tensor:
    """An infinite value with no weight counts for nothing."""
    return torch.where(weights > 0, weights * values, 0.0)
