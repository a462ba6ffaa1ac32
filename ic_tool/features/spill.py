"""Keeping chunks of features in memory while a budget lasts, and on disk after that."""

import ctypes
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from io import FileIO
from pathlib import Path

import torch
from torch import Tensor

from ic_tool.core.errors import InputError
from ic_tool.core.features import Chunk

_BYTES_BETWEEN_TRIMS = 2**28


class ChunkStore:
    def __init__(self, budget: int, directory: Path) -> None:
        self._left, self._directory = budget, directory
        self._file: FileIO | None = None

    def keep(self, chunk: Chunk) -> Callable[[], Chunk]:
        features = chunk.features
        if features.nbytes <= self._left:
            self._left -= features.nbytes
            weakref.finalize(features, self._release, features.nbytes)
            return lambda: chunk
        try:
            start = self._append(features)
        except OSError as error:
            raise InputError(
                f"{self._directory}: cannot hold the features that exceed --max-memory ({error.strerror}). "
                "Free some space, choose another --cache-dir, or raise --max-memory."
            ) from error
        if (start + features.nbytes) // _BYTES_BETWEEN_TRIMS > start // _BYTES_BETWEEN_TRIMS:
            _release_freed_memory()
        return partial(self._load, start, features.shape, features.dtype, chunk.targets, chunk.row_numbers)

    def _release(self, size: int) -> None:
        self._left += size

    def _append(self, features: Tensor) -> int:
        if self._file is None:
            # Not the system's temporary folder, which is often memory. The file has no name, so a kill leaves nothing.
            self._directory.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=self._directory, buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        start = self._file.seek(0, 2)
        data = features.contiguous().numpy().data.cast("B")
        while data:
            data = data[self._file.write(data) :]
        return start

    def _load(self, start: int, shape: torch.Size, dtype: torch.dtype, targets: Tensor, numbers: Tensor) -> Chunk:
        assert self._file is not None
        features = torch.empty(shape, dtype=dtype)
        self._file.seek(start)
        space = features.numpy().data.cast("B")
        while space:
            if not (size := self._file.readinto(space)):
                raise OSError("the file of spilled features ends early")
            space = space[size:]
        return Chunk(features, targets, numbers)


def _release_freed_memory() -> None:
    """glibc keeps the holes that spilled chunks leave between small objects, so memory would grow with the rows."""
    with suppress(AttributeError, OSError, TypeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)
