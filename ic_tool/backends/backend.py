"""What the pipeline asks of whatever runs a model."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

import torch
from torch import Tensor

from ic_tool.backends.positions import PositionOutputs
from ic_tool.core.errors import InputError
from ic_tool.core.head import Head
from ic_tool.core.model_facts import ModelFacts
from ic_tool.core.preprocessing import Inputs

PROBE_ROWS = 3


class InputMismatchError(InputError):
    """The model raised an error on these inputs; others may suit it."""


@contextmanager
def naming_source(name: str) -> Iterator[None]:
    """For rows from another source than those that the model has run on."""
    try:
        yield
    except InputMismatchError as error:
        raise InputError(f"{name}: {error}") from error


class Backend(Protocol):
    batch_size: int

    @property
    def name(self) -> str: ...

    @property
    def facts(self) -> ModelFacts: ...

    @property
    def head(self) -> Head: ...

    @property
    def limit(self) -> str | None:
        """Why the head can only be scaled, if that is so. The features are then the logits."""

    @property
    def feature_dtype(self) -> torch.dtype: ...

    def features(self, inputs: Inputs) -> Tensor:
        """The head's input, (rows, width), on the CPU. With an output for each position, at a few of those."""

    def at_positions(self, inputs: Inputs, dropout_seed: int | None = None) -> Iterator[tuple[Tensor, PositionOutputs]]:
        """With an output for each position: the places of some rows, and their outputs, until all are done."""

    def with_head(self, head: Head) -> "tuple[Head, Backend | None]":
        """The head as it would be stored, after rounding; and another backend if that changes the features."""

    def with_dropout(self, seed: int) -> AbstractContextManager[Callable[[Inputs], Tensor]]:
        """Gives a function from a batch to its logits, with dropout on."""

    def digest(self) -> str | None:
        """Of all that the features depend on besides the rows. None if they are not to be cached."""

    def describe(self) -> dict[str, str | None]:
        """For a report's provenance."""
