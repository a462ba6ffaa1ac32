"""What the pipeline asks of a matcher."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ic_tool.core.features import Features
from ic_tool.core.head import Head
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.data.rows import Rows
from ic_tool.features.capture import Capturer
from ic_tool.metrics.values import WorstRow
from ic_tool.tasks.table import task_of


class Request(NamedTuple):
    """One way to run a model."""

    head: Head | None = None  # None for its own
    passes: int = 0  # with dropout on, to average
    as_stored: bool = True  # with the head rounded to the model's dtype


@dataclass(frozen=True, eq=False)
class Block:
    """The decisions of some rows, in the data's units."""

    outputs: Sequence[Tensor]  # (decisions, outputs) each
    targets: Tensor  # as in Predictions
    labelled: Tensor | None = None  # (decisions,) bool, where some may have no label
    place: str = ""
    draw: Callable[[Tensor], tuple[bytes, ...]] | None = None  # from outputs to pictures, as in WorstRow


class Measuring(NamedTuple):
    thresholds: Sequence[float | None]  # for each of a block's outputs
    anchor: int  # the place of the one that the others are compared with
    bins: int
    examples: int  # of the worst rows under the last, to keep pictures of


@dataclass(frozen=True, eq=False)
class Matcher(ABC):
    capturer: Capturer
    labelling: Labelling
    seed: int = 0
    _kept: "WeakKeyDictionary[Rows, Features]" = field(default_factory=WeakKeyDictionary, init=False, repr=False)

    @property
    def own_head(self) -> Head:
        """As the model computes with it."""
        return self.capturer.backend.head

    def features(self, rows: Rows, description: str, *, keep: bool = True) -> Features:
        """The head's inputs for those rows' decisions, or for a weighted sample of them."""
        features = self._kept.get(rows) or self.capture(rows, description, sharded=False)
        return self._kept.setdefault(rows, features) if keep else features

    @abstractmethod
    def capture(self, rows: Rows, description: str, *, sharded: bool) -> Features: ...

    @abstractmethod
    def blocks(self, rows: Rows, requests: Sequence[Request], description: str, *, keep: bool) -> Iterator[Block]:
        """Every decision, with outputs for each request. Models that share their rows share their blocks."""

    @abstractmethod
    def collect(
        self, rows: Rows, blocks: Iterable[Block], measuring: Measuring
    ) -> tuple[list[Predictions], tuple[WorstRow, ...]]:
        """One for each of the blocks' outputs."""

    def predictions(self, features: Features, head: Head) -> Predictions:
        """From features that are not sharded."""
        outputs, labelling = torch.empty(features.rows, head.outputs, dtype=torch.float64), self.labelling
        for chunk in features:
            outputs[chunk.row_numbers] = head.logits(chunk.features)
        assert features.labels is not None
        return Predictions(
            labelling.task,
            labelling.in_data_units(outputs),
            features.labels,
            groups=features.groups,
            weights=features.weights,
            owners=features.owners,
            is_sample=features.is_sample,
            loss=labelling.loss,
        )

    def _mean_of_passes(self, run: Callable[[int], Tensor], requests: Sequence[Request]) -> dict[Request, Tensor]:
        """Each number of passes extends the one before."""
        found, mean, task = dict[Request, Tensor](), torch.empty(0), task_of(self.labelling)
        for count in range(1, max(each.passes for each in requests) + 1):
            mean = task.mix(mean, run(count - 1), count) if count > 1 else run(0)
            found |= {each: mean for each in requests if each.passes == count}
        return found
