"""A classifier's logits, reduced to the few numbers a row on which its figures depend."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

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
