"""Collecting what is kept of each row."""

from collections.abc import Mapping
from typing import TypeAlias

import torch
from torch import Tensor

from ic_tool.core import ranks

Columns: TypeAlias = dict[str, Tensor]  # of equal length


class Growing:
    """A list would not do: each small tensor that outlives its image keeps glibc from reusing memory."""

    def __init__(self) -> None:
        self._columns: Columns = {}
        self._used = 0

    def add(self, owner: int, columns: Mapping[str, Tensor]) -> None:
        start, end = self._used, self._used + len(next(iter(columns.values())))
        for name, values in {**columns, "owners": torch.full((end - start,), owner)}.items():
            own = self._columns.get(name, values[:0])
            if end > len(own) or name not in self._columns:
                self._columns[name] = values.new_empty(2 * end, *values.shape[1:])
                self._columns[name][:start] = own[:start]
            self._columns[name][start:end] = values
        self._used = end

    def columns(self) -> Columns:
        return {name: each[: self._used] for name, each in self._columns.items()}


def of_all_ranks(own: Columns) -> Columns:
    parts = [each for each in ranks.gather(own) if each]
    return {name: torch.cat([each[name] for each in parts]) for name in parts[0]} if parts[1:] else parts[0]
