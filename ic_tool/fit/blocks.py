"""A split's rows made ready for arithmetic: in one dtype, in blocks that suit the cache, and in a seeded order.

Each row has a draw, its place in a seeded shuffle of the split. Samples and folds are ranges of draws, so
they do not depend on how the rows were chunked or sharded.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from torch import Tensor

from ic_tool.core import ranks
from ic_tool.core.features import Features
from ic_tool.core.head import Head

Value = TypeVar("Value")
_BLOCK_LOGITS = 2**18
_LEAST_BLOCK_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Block:
    inputs: Tensor  # (rows, width)
    targets: Tensor
    draws: Tensor  # (rows,) int64
    weights: Tensor | None = None  # (rows,): how many rows of average weight each one stands for

    def __len__(self) -> int:
        return self.draws.shape[0]

    def weigh(self, values: Tensor) -> Tensor:
        """Values whose last axis is the rows, in place."""
        return values if self.weights is None else values.mul_(self.weights)

    def __getitem__(self, rows: Tensor | slice) -> "Block":
        weights = None if self.weights is None else self.weights[rows]
        return Block(self.inputs[rows], self.targets[rows], self.draws[rows], weights)


@dataclass(frozen=True, eq=False)
class FeatureBlocks:
    # This rank's rows: one block in order of draw, or a way to read them again in any order.
    source: Block | Callable[[], Iterator[Block]]
    ranges: tuple[tuple[int, int], ...]  # the draws that belong to the table
    width: int
    outputs: int  # of the head that it is used with
    dtype: torch.dtype
    sharded: bool = False
    is_sample: bool = False  # a sample that stands for all of `rows`
    drawn: int | None = None  # the rows of the whole split
    group_starts: Tensor | None = None  # the first draw of each group, then the number of rows

    @staticmethod
    def of(inputs: Tensor, targets: Tensor, outputs: int, weights: Tensor | None = None) -> "FeatureBlocks":
        """Rows that are in memory, in the order given."""
        rows, width = inputs.shape
        return FeatureBlocks(
            Block(inputs, targets, torch.arange(rows), weights), ((0, rows),), width, outputs, inputs.dtype
        )

    @staticmethod
    def reading(features: Features, outputs: int, dtype: torch.dtype, seed: int) -> "FeatureBlocks":
        """Rows that are read from their chunks on every pass."""
        draws = torch.randperm(features.rows, generator=torch.Generator().manual_seed(seed), dtype=torch.int32)
        starts, weights = None, features.weights
        weights = None if weights is None else (weights / weights.mean()).to(dtype)
        if features.groups is not None or features.times is not None:
            # A group's rows follow one another, so that a range can hold all or none. The latest come first.
            firsts = torch.arange(features.rows) if features.groups is None else features.groups
            keys = draws.long() if features.times is None else draws - features.rows * features.times
            keys, order = keys[firsts].sort(stable=True)
            draws, sizes = order.argsort().int(), keys.unique_consecutive(return_counts=True)[1]
            starts = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])

        def read() -> Iterator[Block]:
            for chunk in features:
                targets = chunk.targets.to(dtype) if chunk.targets.is_floating_point() else chunk.targets
                own = None if weights is None else weights[chunk.row_numbers]
                yield Block(chunk.features.to(dtype), targets, draws[chunk.row_numbers].long(), own)

        return FeatureBlocks(
            read,
            ((0, features.rows),),
            features.width,
            outputs,
            dtype,
            features.sharded,
            drawn=features.rows,
            group_starts=starts,
        )

    @property
    def rows(self) -> int:
        """Over all ranks."""
        return sum(stop - start for start, stop in self.ranges)

    @property
    def distinct_rows(self) -> int:
        """Of the whole split. A group counts as one."""
        return self.rows if self.group_starts is None else len(self.group_starts) - 1

    def __iter__(self) -> Iterator[Block]:
        step = max(_LEAST_BLOCK_ROWS, _BLOCK_LOGITS // self.outputs)
        for part in self._parts():
            if len(part) > step:
                yield from (part[start : start + step] for start in range(0, len(part), step))
            elif len(part):
                yield part

    def _parts(self) -> Iterator[Block]:
        if isinstance(self.source, Block):
            bounds = torch.searchsorted(self.source.draws, torch.tensor(self.ranges)).tolist()
            yield from (self.source[start:stop] for start, stop in bounds)
            return
        for block in self.source():
            if len(self.ranges) == 1 and self.ranges[0] == (0, self.drawn):
                yield block
                continue
            wanted = torch.stack([(block.draws >= start) & (block.draws < stop) for start, stop in self.ranges]).any(0)
            yield block if wanted.all() else block[wanted]

    def between(self, low: int, high: int) -> "FeatureBlocks":
        """The rows whose draws are in [low, high)."""
        clipped = ((max(start, low), min(stop, high)) for start, stop in self.ranges)
        return replace(self, ranges=tuple((start, stop) for start, stop in clipped if start < stop))

    def without(self, low: int, high: int) -> "FeatureBlocks":
        return replace(self, ranges=self.between(0, low).ranges + self.between(high, self.ranges[-1][1]).ranges)

    def first(self, count: int) -> "FeatureBlocks":
        """A seeded sample of up to `count` rows."""
        return self.between(0, self.ranges[0][0] + count)

    def represented_by(self, sample: Sequence[Block]) -> "FeatureBlocks":
        """The table of these weighted blocks."""
        if not sample:
            return replace(self, source=lambda: iter(()), is_sample=True)
        parts = zip(*((block.inputs, block.targets, block.draws, block.weights) for block in sample), strict=True)
        joined = Block(*map(torch.cat, parts))
        return replace(self, source=joined[joined.draws.argsort()], is_sample=True)

    def through(self, head: Head) -> "FeatureBlocks":
        """The table whose inputs are this head's logits."""
        working = Head(head.weight.to(self.dtype), None if head.bias is None else head.bias.to(self.dtype))

        def read() -> Iterator[Block]:
            return (replace(block, inputs=working.logits(block.inputs)) for block in self)

        return replace(self, source=read, width=head.outputs)

    def held(self, memory: int) -> "FeatureBlocks":
        """The same rows, kept in memory if they fit in that many bytes."""
        row_bytes = (self.width + self.outputs) * self.dtype.itemsize + 16
        if isinstance(self.source, Block) or self.rows * row_bytes > memory:
            return self
        mine = torch.zeros(self.ranges[-1][1], dtype=torch.bool)
        if self.sharded:
            for block in self:
                mine[block.draws] = True
        else:
            for start, stop in self.ranges:
                mine[start:stop] = True
        draws, slots = mine.nonzero()[:, 0], mine.cumsum(0).sub_(1)
        inputs, targets = torch.empty(len(draws), self.width, dtype=self.dtype), None
        weights = None
        for block in self:
            if targets is None:
                targets = block.targets.new_empty(len(draws), *block.targets.shape[1:])
                weights = None if block.weights is None else block.weights.new_empty(len(draws))
            places = slots[block.draws]
            inputs.index_copy_(0, places, block.inputs)
            targets.index_copy_(0, places, block.targets)
            if weights is not None and block.weights is not None:
                weights.index_copy_(0, places, block.weights)
        return self if targets is None else replace(self, source=Block(inputs, targets, draws, weights))

    def total(self, partial_sum: Tensor) -> Tensor:
        return ranks.total(partial_sum) if self.sharded else partial_sum

    def agree(self, decision: Value) -> Value:
        """Ranks that share a sum must take the same branches, however each of them rounds."""
        return ranks.agree(decision) if self.sharded else decision
