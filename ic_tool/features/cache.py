"""The feature cache: one folder for each network and preprocessing, holding rows by the id of their content.

A block is a plain array of (id, check, features) records. It is written once, under a name of its own, so runs never
wait for each other, and whatever a killed run had finished is there for the next.
"""

import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.errors import InputError

_LAYOUT = "features-1"
_LABEL = "label.txt"
_ABANDONED_SECONDS = 3600
_PRIVATE = 0o700


@dataclass(frozen=True)
class EntrySummary:
    key: str
    label: str
    size: int
    last_used: float


@dataclass(frozen=True)
class Cache:
    directory: Path
    capacity: int  # bytes

    @property
    def root(self) -> Path:
        return self.directory / _LAYOUT

    def entries(self) -> list[EntrySummary]:
        """Most recently used first."""
        found = []
        for folder in self.root.glob("*/"):
            with suppress(OSError):  # another run may be trimming
                files = [path.stat() for path in folder.iterdir()]
                label = (folder / _LABEL).read_text("utf-8", "replace") if (folder / _LABEL).exists() else ""
                used = max((file.st_mtime for file in files), default=0.0)
                found.append(EntrySummary(folder.name, label, sum(file.st_size for file in files), used))
        return sorted(found, key=lambda entry: -entry.last_used)

    def clear(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)
        if self.entries():
            raise InputError(f"{self.root}: could not be emptied. Check its permissions, and that no run is using it.")

    def trim(self) -> None:
        """Drop the least recently used blocks until the rest fit, and what killed runs left."""
        for draft, _, modified in self._files("*/*.partial"):
            if time.time() - modified > _ABANDONED_SECONDS:
                _remove(draft)
        kept = 0
        for block, size, _ in sorted(self._files("*/*.block"), key=lambda file: -file[2]):
            kept += size
            if kept > self.capacity:
                _remove(block)
                if not any(path.name != _LABEL for path in block.parent.glob("*")):
                    shutil.rmtree(block.parent, ignore_errors=True)

    def _files(self, pattern: str) -> Iterator[tuple[Path, int, float]]:
        with suppress(OSError):
            for path in self.root.glob(pattern):
                with suppress(OSError):
                    status = path.stat()
                    yield path, status.st_size, status.st_mtime


class CacheEntry:
    """The rows cached under one key. A row that is missing or fails its check is simply not found."""

    def __init__(self, folder: Path, label: str, width: int, dtype: np.dtype[Any], wanted: NDArray[np.int64]) -> None:
        self._folder, self._label = folder, label
        self._record = np.dtype([("id", "<i8"), ("check", "<u8"), ("features", dtype, (width,))])
        self._wanted = wanted
        self._blocks = sorted(folder.glob("*.block")) if folder.is_dir() else []
        self._block_of = np.full(len(wanted), -1, np.int32)
        self._row_of = np.zeros(len(wanted), np.int32)
        if self._blocks:
            self._locate()

    def present(self) -> NDArray[np.intp]:
        """Positions among the wanted rows."""
        return np.flatnonzero(self._block_of >= 0)

    def read(self, positions: NDArray[np.intp], into: NDArray[Any]) -> NDArray[np.bool_]:
        """Fill in the features of these wanted rows, and say which were found."""
        blocks, rows, ids = self._block_of[positions], self._row_of[positions], self._wanted[positions]
        found = np.zeros(len(positions), bool)
        for number in np.unique(blocks[blocks >= 0]):
            places = np.flatnonzero(blocks == number)
            with suppress(OSError, ValueError, IndexError):
                records = self._open(self._blocks[number])[rows[places]]
                if np.array_equal(records["check"], _checks(ids[places], records["features"])):
                    into[places], found[places] = records["features"], True
                    os.utime(self._blocks[number])
                else:
                    _remove(self._blocks[number])
        return found

    def write(self, ids: NDArray[np.int64], features: NDArray[Any]) -> None:
        records = np.empty(len(ids), self._record)
        records["id"], records["check"], records["features"] = ids, _checks(ids, features), features
        # Features can give rows away, so the folder of all entries is its owner's alone.
        self._folder.parent.mkdir(_PRIVATE, parents=True, exist_ok=True)
        self._folder.parent.chmod(_PRIVATE)
        self._folder.mkdir(_PRIVATE, exist_ok=True)
        (self._folder / _LABEL).touch(0o600)
        (self._folder / _LABEL).write_text(self._label, "utf-8", "replace")
        draft = self._folder / f"{secrets.token_hex(8)}.partial"
        try:
            draft.touch(0o600)
            draft.write_bytes(records.view(np.uint8).data)
            draft.replace(draft.with_suffix(".block"))
        finally:
            _remove(draft)

    def discard(self) -> None:
        self._block_of[:] = -1
        for block in self._blocks:
            _remove(block)

    def _open(self, block: Path) -> NDArray[Any]:
        return np.memmap(block, self._record, mode="r")

    def _locate(self) -> None:
        distinct, spread = np.unique(self._wanted, return_inverse=True)
        block_of, row_of = np.full(len(distinct), -1, np.int32), np.zeros(len(distinct), np.int32)
        for number, block in enumerate(self._blocks):
            try:
                ids = np.array(self._open(block)["id"])
            except (OSError, ValueError):
                _remove(block)
                continue
            order = ids.argsort()  # searching in order is several times faster
            places = np.searchsorted(distinct, ids[order]).clip(max=len(distinct) - 1)
            hits = distinct[places] == ids[order]
            block_of[places[hits]], row_of[places[hits]] = number, order[hits]
        self._block_of, self._row_of = block_of[spread], row_of[spread]


def _checks(ids: NDArray[np.int64], features: NDArray[Any]) -> NDArray[np.uint64]:
    """A weighted sum of each row's words, modulo 2^64. The weights are odd, so any one changed word shows."""
    words = np.ascontiguousarray(features).view(np.uint32)
    weights = np.arange(1, 2 * words.shape[1], 2, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    checks: NDArray[np.uint64] = np.einsum("rw,w->r", words, weights) + ids.view(np.uint64) + np.uint64(1)
    return checks


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
