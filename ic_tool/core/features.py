"""The head's inputs for one split, as chunks that can be walked again and again."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ic_tool.core import ranks

CHUNK_BYTES = 16 * 2**20


@dataclass(frozen=True, eq=False)
class Chunk:
    """Read-only: the tensors may be the only copy."""

    features: Tensor  # (rows, width), float32; float64 from a float64 model
    targets: Tensor  # as in Predictions
    row_numbers: Tensor  # (rows,) int64: places in the split, the same however it is chunked or sharded


@dataclass(frozen=True, eq=False)
class Features:
    """Chunks in memory or on disk. A sum over them goes through `total`, which makes it right under torchrun."""

    loaders: tuple[Callable[[], Chunk], ...]  # may be empty on a rank with no rows
    rows: int  # over all ranks; row numbers run from 0 to rows - 1
    width: int
    sharded: bool = False  # other ranks hold the other rows; only training rows ever are
    groups: Tensor | None = None  # (rows,): for each row, the number of the first of its group
    weights: Tensor | None = None  # (rows,) float64
    times: Tensor | None = None  # (rows,) int64
    labels: Tensor | None = None  # the targets of all rows, in the data's units
    owners: Tensor | None = None  # as in Predictions, and the next too
    is_sample: bool = False
    scenes: float | None = None  # how many independent images these are worth, if neighbours are alike

    def __iter__(self) -> Iterator[Chunk]:
        return (load() for load in self.loaders)

    def total(self, partial_sum: Tensor) -> Tensor:
        return ranks.total(partial_sum) if self.sharded else partial_sum

    @staticmethod
    def of(features: Tensor, targets: Tensor) -> "Features":
        """Views of tensors that are in memory already."""
        rows, width = features.shape
        step = max(1, CHUNK_BYTES // (width * features.element_size()))
        parts = zip(features.split(step), targets.split(step), torch.arange(rows).split(step), strict=True)
        return Features(tuple(partial(Chunk, *part) for part in parts), rows, width)
