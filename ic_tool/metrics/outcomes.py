"""A classifier's logits, reduced to the few numbers a row on which its figures depend."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ic_tool.core.predictions import Predictions, Units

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
    known: Credit | None = None  # (decisions, rows), where some have no label; if pooled, their share that have one

    def by_row(self, values: NDArray[Any], rows: Units) -> Floats:
        """From one value a decision, one a row, whose mean is that over the labelled decisions."""
        if self.known is None:
            return np.asarray(values.mean(axis=0))
        return self.over_labelled((values * self.known).mean(axis=0), rows)

    def over_labelled(self, means: Floats, rows: Units) -> Floats:
        """The same, from each row's mean in which a decision with no label counted as 0."""
        if self.known is None:
            return means
        share = rows.mean(shares := self.known.mean(axis=0))
        mean = rows.mean(means) / share
        return np.asarray(mean + (means - mean * shares) / share)

    def by_label(self, rows: Units) -> Iterator[tuple[Floats, Credit, Floats | None, Floats | None]]:
        """For each label that has any: its confidences, its credits, their weights with a mean of 1, their counts."""
        counts = None if rows.counts is None else rows.counts.numpy()
        for place, pair in enumerate(zip(self.confidence, self.correct, strict=True)):
            if self.known is None:
                yield *pair, rows.relative_weights, counts
            elif (weights := weigh(1.0 * self.known[place], rows.relative_weights)).any():
                yield *pair, weights / weights.mean(), None if counts is None else counts * self.known[place]

    def __len__(self) -> int:
        return len(self.loss)


def blocks(predictions: Predictions) -> Iterator[tuple[Tensor, Tensor]]:
    """Runs of rows, with their outputs in float64 and their targets."""
    step = max(1, BLOCK_CELLS // predictions.outputs.shape[1])
    for start in range(0, len(predictions), step):
        block = slice(start, start + step)
        yield predictions.outputs[block].detach().double(), predictions.targets[block]


def weighted(weights: Tensor, values: Tensor) -> Tensor:
    """An infinite value with no weight counts for nothing."""
    return torch.where(weights > 0, weights * values, 0.0)


def weigh(values: NDArray[Any], weights: Floats | None) -> NDArray[Any]:
    return values if weights is None else values * weights
