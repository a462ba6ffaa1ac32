"""A model's saved outputs as a backend: the scores are the features, and the head starts as the identity."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NoReturn

import torch
from torch import Tensor

from ic_tool.backends.batches import input_tensors
from ic_tool.core.choices import ScoreKind
from ic_tool.core.errors import InputError
from ic_tool.core.head import Head
from ic_tool.core.model_facts import ModelFacts
from ic_tool.core.predictions import ABSENT, MASKED
from ic_tool.core.preprocessing import Inputs
from ic_tool.core.signature import Signature

LEAST_PROBABILITY = torch.finfo(torch.float64).eps  # where scikit-learn's log loss clips too
MOST_COLUMNS = 4096  # of a map, which is a matrix of columns by columns


def facts_of(kind: ScoreKind) -> ModelFacts:
    return ModelFacts(Signature((kind.value, "scores")), scores=kind)


def scores_in(inputs: Inputs) -> Tensor:
    """(rows, columns). Of several arrays, the first is the one that is named for their kind."""
    scores = input_tensors(inputs)[0]
    return scores.reshape(len(scores), -1)


def identity(columns: int, *, to_scale: bool = False) -> Head:
    """One that is only `to_scale` needs no matrix."""
    ones = torch.ones(columns, dtype=torch.float64)
    return Head(ones, None) if to_scale or columns > MOST_COLUMNS else Head(ones.diag(), 0 * ones)


@dataclass
class SavedScores:
    name: str
    kind: ScoreKind
    head: Head
    is_softmax: bool  # the columns are rival classes
    feature_dtype: torch.dtype
    order: tuple[int, ...] = ()  # the data's column for each of the map's, where they differ
    is_reversed: bool = False  # the lone column is of the map's negative class
    has_masks: bool = False
    smoothing: float = 0.0  # the share of probability that is spread evenly over the classes
    batch_size: int = 8192

    @property
    def facts(self) -> ModelFacts:
        return facts_of(self.kind)

    @property
    def limit(self) -> str | None:
        if self.head.weight.ndim == 1:
            return (
                f"it has over {MOST_COLUMNS:,} columns"
                if self.head.width > MOST_COLUMNS
                else "it has fewer rows than classes"
            )
        return "any other map would let a masked option's score into the others'" if self.has_masks else None

    def features(self, inputs: Inputs) -> Tensor:
        scores = scores_in(inputs).double()
        scores = scores[:, self.order] if self.order else scores
        if self.kind is ScoreKind.PROBABILITIES:
            scores = self._logits_of(scores)
        elif self.has_masks:
            scores = scores.masked_fill(scores <= MASKED, ABSENT)
        return (-scores if self.is_reversed else scores).to(self.feature_dtype)

    def _logits_of(self, probabilities: Tensor) -> Tensor:
        def logs(values: Tensor, classes: int) -> Tensor:
            return values.lerp(values.new_tensor(1 / classes), self.smoothing).clamp(min=LEAST_PROBABILITY).log()

        if not self.is_softmax:
            return logs(probabilities, 2) - logs(1 - probabilities, 2)
        found = logs(probabilities / probabilities.sum(1, keepdim=True), probabilities.shape[1])
        return found - found.mean(1, keepdim=True)

    def at_positions(self, inputs: Inputs, dropout_seed: int | None = None) -> NoReturn:
        raise TypeError("saved scores have one vector a row")

    def with_head(self, head: Head) -> tuple[Head, None]:
        """A softmax's probabilities do not show what its logits share, so the map must ignore that too."""
        return head.ignoring_shift() if self.kind is ScoreKind.PROBABILITIES and self.is_softmax else head, None

    def with_dropout(self, seed: int) -> AbstractContextManager[Callable[[Inputs], Tensor]]:
        raise InputError("--mc-dropout: needs a model to run, and --scores gives only its outputs. Drop one of them.")

    def digest(self) -> None:
        return None

    def describe(self) -> dict[str, str | None]:
        return {"format": f"saved {self.kind}", "smoothing": f"{self.smoothing:.4g}" if self.smoothing else None}
