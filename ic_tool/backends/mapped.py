"""A model that runs, with a map after it: its scores are the features, and the head starts as the identity."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NoReturn

import torch
from torch import Tensor

from ic_tool.backends.language.described import MC_DROPOUT
from ic_tool.core.choices import ScoreKind
from ic_tool.core.errors import InputError
from ic_tool.core.head import Head
from ic_tool.core.model_facts import ModelFacts
from ic_tool.core.preprocessing import Inputs


@dataclass(eq=False)
class MappedScores:
    name: str
    facts: ModelFacts
    head: Head
    scores: Callable[[Inputs], Tensor] = field(repr=False)  # (rows, outputs): logits, or a regression's values
    digest: Callable[[], str | None] = field(repr=False)
    described: Mapping[str, str | None]
    kind: ScoreKind = ScoreKind.LOGITS  # of the model's own outputs
    is_softmax: bool = True
    has_masks: bool = False
    is_unordered: bool = False  # a score's place in its row means nothing
    batch_size: int = 8
    feature_dtype: torch.dtype = torch.float64

    @property
    def limit(self) -> str | None:
        if self.has_masks:
            return "its rows have different numbers of answers"
        return "each row has answers of its own, whose order the model does not see" if self.is_unordered else None

    def features(self, inputs: Inputs) -> Tensor:
        scores = self.scores(inputs).double()
        return scores - scores.mean(1, keepdim=True) if self.is_softmax and not self.has_masks else scores

    def with_head(self, head: Head) -> tuple[Head, None]:
        """One that ignores what a softmax's scores share serves for logits and log-probabilities alike."""
        return head.ignoring_shift() if self.is_softmax else head, None

    def at_positions(self, inputs: Inputs, dropout_seed: int | None = None) -> NoReturn:
        raise TypeError("a map takes one vector a row")

    def with_dropout(self, seed: int) -> NoReturn:
        raise InputError(MC_DROPOUT)

    def describe(self) -> dict[str, str | None]:
        return dict(self.described)
