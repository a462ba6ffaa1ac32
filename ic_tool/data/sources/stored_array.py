"""Arrays whose rows are read as they are needed, so that a file may be far larger than memory."""

import io
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.errors import InputError
from ic_tool.data.source import Positions

HELD_BYTES = 32 * 2**20  # an array up to this size is read once and kept
_SPAN_BYTES = 8 * 2**20  # the most that is read at once
_GAP_BYTES = 16 * 2**10  # reading through a gap this small is faster than seeking past it


@dataclass(frozen=True, eq=False)
class StoredArray:
    """Rows that lie one after another in a file. They are copied out: a memory map would leave them resident."""

    name: str
    open: Callable[[], AbstractContextManager[io.BufferedIOBase]]
    offset: int
    shape: tuple[int, ...]
    stored_dtype: np.dtype[Any]
    bfloat16: bool = False  # stored as 16-bit integers, because NumPy has no such type

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32) if self.bfloat16 else self.stored_dtype

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.stored_dtype.itemsize

    def __getitem__(self, positions: Positions) -> NDArray[Any]:
        if self.shape[0] * self.row_bytes <= HELD_BYTES:
            return self.whole[positions]
        return self._read(positions)

    @cached_property
    def whole(self) -> NDArray[Any]:
        with self.open() as file:
            return self._widened(self._span(file, 0, self.shape[0]))

    def _read(self, positions: Positions) -> NDArray[Any]:
        rows = np.empty((len(positions), *self.shape[1:]), dtype=self.stored_dtype)
        if rows.nbytes:
            order = np.argsort(positions, kind="stable")
            starts = positions[order] * self.row_bytes
            apart = (np.diff(starts) > self.row_bytes + _GAP_BYTES) | (np.diff(starts // _SPAN_BYTES) > 0)
            with self.open() as file:
                for places in np.split(order, np.flatnonzero(apart) + 1):
                    wanted = positions[places]
                    rows[places] = self._span(file, int(wanted[0]), int(wanted[-1]) + 1)[wanted - wanted[0]]
        return self._widened(rows)

    def _widened(self, rows: NDArray[Any]) -> NDArray[Any]:
        return (rows.astype(np.uint32) << 16).view(np.float32) if self.bfloat16 else rows

    def _span(self, file: io.BufferedIOBase, start: int, stop: int) -> NDArray[Any]:
        file.seek(self.offset + start * self.row_bytes)
        content = file.read((stop - start) * self.row_bytes)
        if len(content) != (stop - start) * self.row_bytes:
            raise InputError(f"{self.name}: is cut off. Copy or save it again.")
        return np.frombuffer(content, dtype=self.stored_dtype).reshape(stop - start, *self.shape[1:])


Array = NDArray[Any] | StoredArray


def whole(array: Array) -> NDArray[Any]:
    return array.whole if isinstance(array, StoredArray) else array
