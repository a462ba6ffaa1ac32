"""From rows to features: one forward pass over those that the cache lacks."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ic_tool.backends.backend import PROBE_ROWS, Backend
from ic_tool.backends.batches import close
from ic_tool.core import ranks
from ic_tool.core.errors import InputError
from ic_tool.core.features import CHUNK_BYTES, Chunk, Features
from ic_tool.core.messages import Messages
from ic_tool.core.preprocessing import Inputs, Preprocessing
from ic_tool.core.progress import Advance, Progress
from ic_tool.data.rows import Rows
from ic_tool.features.cache import Cache, CacheEntry
from ic_tool.features.spill import ChunkStore
from ic_tool.version import VERSION

_TEXT_BATCHES = 32  # read at once, so that many rows share each length
_BATCHES_A_BLOCK = 64  # what a killed run loses at most


@dataclass(frozen=True)
class Capturer:
    backend: Backend
    preprocessing: Preprocessing
    store: ChunkStore
    cache: Cache | None
    workers: int
    progress: Progress
    messages: Messages

    @cached_property
    def _digest(self) -> str | None:
        tokenizer, digest = self.preprocessing.tokenizer, self.backend.digest()
        return digest and repr((VERSION, digest, self.preprocessing.images, tokenizer and tokenizer.digest))

    def capture(self, rows: Rows, targets: Tensor, description: str, *, sharded: bool = False) -> Features:
        """Under torchrun each rank runs its share of the rows, and unless `sharded` gets the others' features too."""
        mine = ranks.share(len(rows))
        with self.progress(description, len(mine)) as advance:
            own = rows if len(mine) == len(rows) else rows.take(torch.arange(mine.start, mine.stop))
            loaders = [
                self.store.keep(Chunk(features, targets[span.start : span.stop], torch.arange(span.start, span.stop)))
                for span, features in self._chunks(own, mine.start, advance)
            ]
        if ranks.count() > 1 and not sharded:
            loaders = self._exchange(loaders)
        return Features(tuple(loaders), len(rows), self.backend.head.width, sharded and ranks.count() > 1)

    def batches(self, rows: Rows) -> Iterator[Inputs]:
        return rows.batches(self.backend.batch_size * self._batches_at_once, self.preprocessing, self.workers)

    @property
    def _batches_at_once(self) -> int:
        return _TEXT_BATCHES if self.preprocessing.tokenizer else 1

    def _exchange(self, own: list[Callable[[], Chunk]]) -> list[Callable[[], Chunk]]:
        loaders = []
        for rank, count in enumerate(ranks.gather(len(own))):
            for number in range(count):
                if rank == ranks.index():
                    chunk = own[number]()
                    ranks.agree((chunk.features, chunk.targets.clone(), chunk.row_numbers), rank)
                    loaders.append(own[number])
                else:
                    loaders.append(self.store.keep(Chunk(*ranks.agree((torch.empty(0),) * 3, rank))))
        return loaders

    def _chunks(self, rows: Rows, first: int, advance: Advance) -> Iterator[tuple[range, Tensor]]:
        if not len(rows):
            return
        width, dtype = self.backend.head.width, self.backend.feature_dtype
        entry, ids = self._open_entry(rows)
        step = max(1, CHUNK_BYTES // (width * dtype.itemsize))
        for start in range(0, len(rows), step):
            span = range(start, min(start + step, len(rows)))
            features = torch.empty(len(span), width, dtype=dtype)
            found = (
                entry.read(np.arange(span.start, span.stop), features.numpy()) if entry else np.zeros(len(span), bool)
            )
            advance(int(found.sum()))
            missing = torch.from_numpy(np.flatnonzero(~found))
            for block in self._run(rows.take(missing + start), advance) if len(missing) else ():
                places, missing = missing[: len(block)], missing[len(block) :]
                features[places] = block
                if entry and not self.write(entry, ids[places + start], block, len(rows)):
                    entry = None
            refuse_non_finite(self.backend.name, features, rows, start)
            yield range(first + span.start, first + span.stop), features
        self.trim()

    def can_cache(self, rows: Rows) -> bool:
        return bool(self.cache and rows.cache_scope() and self._digest)

    def entry(self, rows: Rows, key: str, width: int, dtype: np.dtype[Any], ids: NDArray[np.int64]) -> CacheEntry:
        assert self.cache is not None
        name = hashlib.sha256(f"{self._digest} {rows.cache_scope()}{key}".encode()).hexdigest()[:32]
        return CacheEntry(self.cache.root / name, self.backend.name, width, dtype, ids)

    def trim(self) -> None:
        if self.cache and self._digest:
            self.cache.trim()

    def _run(self, rows: Rows, advance: Advance) -> Iterator[Tensor]:
        def features_of(batch: Inputs) -> Tensor:
            features = self.backend.features(batch)
            advance(len(features))
            return features

        batches = map(features_of, self.batches(rows))
        while block := list(islice(batches, _BATCHES_A_BLOCK // self._batches_at_once)):
            yield torch.cat(block)

    def _open_entry(self, rows: Rows) -> tuple[CacheEntry | None, Tensor]:
        if not self.can_cache(rows):
            return None, torch.empty(0)
        ids = rows.input_ids()
        dtype = torch.empty(0, dtype=self.backend.feature_dtype).numpy().dtype
        entry = self.entry(rows, "", self.backend.head.width, dtype, ids.numpy())
        # The key cannot see everything, such as a file that the model's own file imports. A few rows run again do.
        if len(known := entry.present()[:PROBE_ROWS]):
            fresh = torch.cat(list(self._run(rows.take(torch.from_numpy(known)), lambda steps: None)))
            cached = torch.empty_like(fresh)
            found = torch.from_numpy(entry.read(known, cached.numpy()))
            if not found.all() or not close(fresh.to(self.backend.facts.runs_in or fresh.dtype), cached):
                entry.discard()
        return entry, ids

    def write(self, entry: CacheEntry, ids: Tensor, features: Tensor, rows: int) -> bool:
        assert self.cache is not None
        if rows * features[0].nbytes > self.cache.capacity:
            return True  # it would only push everything else out, and then itself
        try:
            entry.write(ids.numpy(), features.numpy())
        except OSError as error:
            self.messages.note(f"{self.cache.directory}: features are not cached ({error.strerror}). See --cache-dir.")
            return False
        return True


def refuse_non_finite(model_name: str, values: Tensor, rows: Rows, start: int = 0) -> None:
    if values.sum().isfinite():
        return
    if len(bad := (~values.isfinite().all(1)).nonzero()):
        raise InputError(
            f"{rows.place(start + int(bad[0]))}: {model_name} gives NaN or infinity for this row. "
            "Fix or remove the row; if every row fails, check the weights and the preprocessing."
        )
