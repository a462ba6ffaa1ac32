"""Collecting the positions that are drawn from each row."""

import torch
from torch import Tensor

from ic_tool.core import ranks


class Drawn:
    """Tensors of equal length, joined row after row.

    A list would not do: each small tensor that outlives its image keeps glibc from reusing an activation's memory.
    """

    def __init__(self) -> None:
        self._columns: list[Tensor] = []
        self._lengths: list[int] = []
        self._used = 0

    def add(self, *columns: Tensor) -> None:
        start, end = self._used, self._used + len(columns[0])
        if not self._columns or end > len(self._columns[0]):
            larger = [each.new_empty(2 * end, *each.shape[1:]) for each in columns]
            for new, old in zip(larger, self._columns, strict=False):
                new[:start] = old[:start]
            self._columns = larger
        for own, values in zip(self._columns, columns, strict=True):
            own[start:end] = values
        self._lengths.append(end - start)
        self._used = end

    def of_all_ranks(self) -> tuple[list[Tensor], list[int]]:
        """The columns, and how many positions each row gave."""
        parts = ranks.gather(([each[: self._used] for each in self._columns], self._lengths))
        columns = zip(*(own for own, _ in parts if own), strict=True)
        return [torch.cat(each) for each in columns], [length for _, own in parts for length in own]
