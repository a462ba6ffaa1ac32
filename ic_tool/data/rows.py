"""Some rows of a dataset: the one thing that the other layers read data through."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ic_tool.core.predictions import Labelling
from ic_tool.core.preprocessing import Inputs, Preprocessing
from ic_tool.data.prefetch import prefetched
from ic_tool.data.source import ImageShape, Positions, Source
from ic_tool.data.targets import encode_targets

_IMAGES_SAMPLED = 32


@dataclass(frozen=True, eq=False)
class Rows:
    sources: tuple[Source, ...]
    positions: Positions  # in the sources, laid end to end

    @staticmethod
    def of(*sources: Source) -> "Rows":
        return Rows(sources, np.arange(sum(len(source) for source in sources)))

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        starts = np.cumsum([0, *(sum(len(source) for source in part.sources) for part in parts[:-1])])
        positions = [part.positions + start for part, start in zip(parts, starts, strict=True)]
        return Rows(tuple(source for part in parts for source in part.sources), np.concatenate(positions))

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, positions: Tensor) -> "Rows":
        """By place among these rows, or by a mask."""
        return Rows(self.sources, self.positions[positions.numpy()])

    def batches(self, size: int, preprocessing: Preprocessing, workers: int = 0) -> Iterator[Inputs]:
        """In order. A batch is short only at the end of a source. Workers decode ahead of the consumer."""
        for source, positions in self._runs():
            pieces = [positions[start : start + size] for start in range(0, len(positions), size)]
            read = partial(source.read, preprocessing=preprocessing)
            yield from prefetched(read, pieces, workers if source.kind == "images" else 0)

    def targets(self, labelling: Labelling) -> Tensor:
        """Multiclass: (rows,) int64. Other tasks: (rows, outputs) float64, regression in the data's own units."""
        return torch.cat([encode_targets(source, positions, labelling) for source, positions in self._runs()])

    def ids(self) -> Tensor:
        """(rows,) int64, from the rows' content: the same wherever the data is moved, and in whatever order."""
        ids = np.concatenate([source.ids(positions) for source, positions in self._runs()])
        return torch.from_numpy(ids.view(np.int64))

    def cache_scope(self) -> str | None:
        """A digest of whatever, beside its id, decides a row's input. None if the rows must not be cached."""
        if any(source.reading is None for source in self.sources):
            return None
        readings = sorted({f"{source.kind} {source.reading}" for source in self.sources})
        return hashlib.sha256(repr(readings).encode()).hexdigest()

    def place(self, row: int) -> str:
        source, positions = next(Rows(self.sources, self.positions[[row]])._runs())
        return source.place(int(positions[0]))

    def column(self, name: str) -> Sequence[str]:
        return [value for source, positions in self._runs() for value in source.column(name, positions)]

    def image_shape(self) -> ImageShape | None:
        """(channels, height, width), if a sample of the images agree."""
        spread = Rows(self.sources, self.positions[:: max(1, len(self) // _IMAGES_SAMPLED)])
        shapes = {source.image_shape(positions) for source, positions in spread._runs()}
        return shapes.pop() if len(shapes) == 1 else None

    def _runs(self) -> Iterator[tuple[Source, Positions]]:
        """Each stretch of rows that lies in one source, with its positions there."""
        if len(self.sources) == 1 or not len(self):
            yield self.sources[0], self.positions
            return
        starts = np.cumsum([0, *(len(source) for source in self.sources)])
        owners = np.searchsorted(starts, self.positions, side="right") - 1
        cuts = np.flatnonzero(np.diff(owners)) + 1
        for owner, positions in zip(owners[np.append(0, cuts)], np.split(self.positions, cuts), strict=True):
            yield self.sources[owner], positions - starts[owner]
