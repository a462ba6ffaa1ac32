"""A language model as a classifier whose head is the answers' rows of its own."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NoReturn

import torch
from torch import Tensor

from ic_tool.backends.language.described import MC_DROPOUT, described, digest_of, facts_of
from ic_tool.backends.language.output_layer import OutputLayer
from ic_tool.backends.language.reader import Reader
from ic_tool.backends.language.tokens import PROMPT, Tokens, unpacked
from ic_tool.backends.torch.readouts import refuse_overflow
from ic_tool.core.errors import InputError
from ic_tool.core.head import Head
from ic_tool.core.model_facts import ModelFacts
from ic_tool.core.preprocessing import Inputs, by_key
from ic_tool.fit.least_change import LeastChange


@dataclass(frozen=True, eq=False)
class WrittenHead(Head):
    rows: Tensor  # (answers, width), as they are stored

    def logits(self, features: Tensor) -> Tensor:
        """Rounded as the model rounds them: in bfloat16, logits of 20 are an eighth apart."""
        exact = super().logits(features)
        return exact.to(self.rows.dtype).to(exact.dtype) if self.rows.itemsize == 2 else exact


@dataclass(eq=False)
class AnswerRows:
    reader: Reader
    layer: OutputLayer
    tokens: Tokens  # each answer's first
    least_change: Callable[[], LeastChange] | None = field(default=None, repr=False)  # once there are rows to fit on
    batch_size: int = 8  # of the rows that are read at once. The reader forms its own batches
    limit: None = None

    @property
    def name(self) -> str:
        return self.reader.name

    @property
    def facts(self) -> ModelFacts:
        return facts_of(self.reader.model)

    @cached_property
    def head(self) -> Head:
        """It has a bias to fit, whether or not the model has: `with_head` finds rows that stand in for any."""
        return Head(self.layer.scale * self._rows, self.layer.offsets[list(self.tokens)])

    @cached_property
    def _rows(self) -> Tensor:
        return self.layer.rows(self.tokens)

    @property
    def feature_dtype(self) -> torch.dtype:
        return torch.promote_types(self.layer.weight.dtype, torch.float32)

    def features(self, inputs: Inputs) -> Tensor:
        queries = [self.reader.query(each) for each in unpacked(by_key(inputs)[PROMPT])]
        return torch.cat(self.reader.states(queries)).to(self.feature_dtype)

    def with_head(self, head: Head) -> tuple[WrittenHead, None]:
        if isinstance(head, WrittenHead):
            return head, None
        # The answers keep their mean, so that together they stay as likely against other words.
        rows, change = self._rows, head.plus(self.head, -1).centred()
        if change.weight.any() or (change.bias is not None and change.bias.any()):
            assert self.least_change is not None
            rows = rows + self.least_change().weight_for(change) / self.layer.scale
        stored = rows.to(self.layer.weight.dtype)
        refuse_overflow(self.name, {self.layer.stored.name: stored})
        return WrittenHead(self.layer.scale * stored.double(), self.head.bias, stored), None

    def at_positions(self, inputs: Inputs, dropout_seed: int | None = None) -> NoReturn:
        raise TypeError("a prompt has one answer")

    def with_dropout(self, seed: int) -> NoReturn:
        raise InputError(MC_DROPOUT)

    def digest(self) -> str | None:
        return digest_of(self.reader.model, self.reader.device, "the head's inputs")

    def describe(self) -> dict[str, str | None]:
        head = self.layer.stored.name.removesuffix(".weight")
        return {**described(self.reader.model, self.reader.device), "head": head, "scored": "by first tokens"}
