"""Some rows of a dataset: the one thing that the other layers read data through."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby, islice, starmap
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from ic_tool.core.calibration import TrainingRecord
from ic_tool.core.hashing import Hashes, combine, repeated
from ic_tool.core.predictions import Labelling
from ic_tool.core.preprocessing import ImagePreprocessing, Inputs, Preprocessing, Texts, by_key
from ic_tool.data.copies import agree_by_chance, among, first_copies
from ic_tool.data.pixels import IMAGES_SAMPLED, processed
from ic_tool.data.prefetch import prefetched
from ic_tool.data.source import ImageShape, Positions, Source
from ic_tool.metrics.bins import equal_mass
from ic_tool.tasks.table import task_of
from ic_tool.tasks.targets import LabelledRows

_FEWEST_TIMES, _FEWEST_PERIODS = 10, 20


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
        """In order. A batch is short at the end of a source, or of a size. Workers decode ahead of the consumer."""
        for source, positions in self._runs():
            differ_in_size = preprocessing.by_row or (source.kind != "text" and source.has_label_maps)
            step = 1 if differ_in_size else size
            pieces = [positions[start : start + step] for start in range(0, len(positions), step)]
            read = partial(_read, source, preprocessing)
            batches = prefetched(read, pieces, workers if source.kind == "images" and source.thread_safe else 0)
            yield from batches if step == size else _joined_by_shape(batches, size)

    def label_maps(self, images: ImagePreprocessing | None = None) -> Iterator[tuple[str, NDArray[Any]]]:
        """Each row's, with the place that it comes from. A mask is turned as `images` turns its photo."""
        for source, positions in self._runs():
            read = partial(source.masks.read, exif=images.exif) if source.masks and images else source.label_map
            yield from ((source.label_place(each), read(each)) for each in positions.tolist())

    def targets(self, labelling: Labelling) -> Tensor:
        """As in Predictions, with regression in the data's own units."""
        parts = []
        for rows in starmap(LabelledRows, self._runs()):
            missing = ~np.isfinite(rows.values) & ~task_of(labelling).gaps(rows, labelling)
            rows.refuse(missing, lambda value: f"the label is {value}. Fill it in, or remove the row.")
            parts.append(torch.from_numpy(task_of(labelling).targets(rows, labelling)))
        if len({part.ndim for part in parts}) > 1:  # only some splits have soft labels
            parts = [F.one_hot(part, len(labelling.names)).double() if part.ndim == 1 else part for part in parts]
        return torch.cat(parts)

    def ids(self, *, labelled: bool = False) -> Tensor:
        """(rows,) int64, from the rows' content: the same wherever the data is moved, and in whatever order."""
        return _as_tensor(self._gather(lambda source: partial(source.ids, labelled=labelled)))

    def input_ids(self) -> Tensor:
        """(rows,) int64, from all that the model gets."""
        return _as_tensor(self._inputs)

    def label_ids(self) -> Tensor:
        return _as_tensor(self._labels)

    def copy_ids(self, *, labelled: bool = False) -> Tensor:
        """(rows,) int64: an id that depends on no copy and no form of the data, unless rows agree by chance."""
        if (
            self._agree_by_chance or self.sources[0].main_hashes is None
        ):  # an image file's id is the same for its copies
            return self.ids(labelled=labelled)
        values = self._gather(lambda source: source.value_hashes)
        return _as_tensor(combine(values, self._labels) if labelled else values)

    def held_out_in(self, records: Sequence[TrainingRecord]) -> Tensor:
        """A mask of the rows that each of these trainings kept out."""
        found = [among(self.ids(labelled=each.labelled_ids).numpy(), each.validation_rows.numpy()) for each in records]
        return torch.from_numpy(np.logical_and.reduce(found))

    @cached_property
    def copies(self) -> Tensor | None:
        """For each row, the place of the first of its copies. None if there are no copies."""
        firsts = first_copies(self._inputs)
        return None if firsts is None or self._agree_by_chance else torch.from_numpy(firsts)

    @cached_property
    def groups(self) -> Tensor | None:
        """For each row, the place of the first that it may depend on: in its group, near in time, or a copy."""
        if (keys := self.group_ids) is None:
            if self.times is None or len(self.times.unique()) < _FEWEST_TIMES:
                return self.copies
            keys = equal_mass(self.times.numpy(), max(_FEWEST_PERIODS, math.isqrt(len(self)))).view(np.uint64)
        firsts = first_copies(keys)
        return None if firsts is None else torch.from_numpy(firsts)

    @cached_property
    def group_ids(self) -> Hashes | None:
        return self._joined(lambda source: source.groups)

    def in_groups_of(self, others: "Rows") -> Tensor:
        """A mask of the rows that share their group with one of the others."""
        if self.group_ids is None or others.group_ids is None:
            return torch.zeros(len(self), dtype=torch.bool)
        return torch.from_numpy(among(self.group_ids, others.group_ids))

    def neighbours(self) -> tuple[Tensor, Tensor]:
        """The places of the rows that follow one another in their source, in its order."""
        firsts: dict[int, int] = {}
        keys = np.concatenate(
            [firsts.setdefault(id(source), len(firsts)) * 2**40 + own for source, own in self._runs()]
        )
        order = keys.argsort()
        follows = np.diff(keys[order]) == 1
        return torch.from_numpy(order[:-1][follows]), torch.from_numpy(order[1:][follows])

    def count_groups(self) -> int:
        """Without a group column, the rows."""
        return len(self) if self.group_ids is None else len(np.unique(self.group_ids))

    @cached_property
    def weights(self) -> Tensor | None:
        weights = self._joined(lambda source: source.weights)
        return None if weights is None else torch.from_numpy(weights)

    @cached_property
    def times(self) -> Tensor | None:
        """(rows,) int64: ranks, which compare only among these rows."""
        if (name := self.sources[0].row_columns.time) is None:
            return None
        from ic_tool.data.times import time_order

        whole = Rows.of(*self.sources)  # any row may settle how the dates are spelt
        order = time_order(name, [source.cells(name) for source in self.sources], whole.place)
        return torch.from_numpy(order[self.positions])

    def spell_time(self, row: int) -> str:
        source, positions = next(Rows(self.sources, self.positions[[row]])._runs())
        return str(source.cells(str(source.row_columns.time))[positions[0]])

    def _joined(self, column: Callable[[Source], NDArray[Any] | None]) -> NDArray[Any] | None:
        parts = [each[positions] for source, positions in self._runs() if (each := column(source)) is not None]
        return np.concatenate(parts) if parts else None

    def copied_in(self, others: "Rows") -> Tensor:
        """A mask of the rows that have a copy among the others."""
        found = among(self._inputs, others._inputs)
        if found.any() and Rows.join([self, others])._agree_by_chance:
            found = among(self.ids(labelled=True).numpy(), others.ids(labelled=True).numpy())
        return torch.from_numpy(found)

    def share_repeated_by_chance(self) -> float:
        return float(among(self._inputs, repeated(self._inputs)).mean()) if self._agree_by_chance else 0.0

    @cached_property
    def _agree_by_chance(self) -> bool:
        if self.sources[0].kind == "text" and self.sources[0].has_label_maps:
            return True  # any corpus repeats its short sentences
        return self.sources[0].kind == "tensors" and agree_by_chance(self._inputs, self._labels)

    @property
    def _inputs(self) -> Hashes:
        return self._gather(lambda source: source.input_hashes)

    @property
    def _labels(self) -> Hashes:
        return self._gather(lambda source: source.label_hashes)

    def _gather(self, method: Callable[[Source], Callable[[Positions], Hashes]]) -> Hashes:
        return np.concatenate([method(source)(positions) for source, positions in self._runs()])

    def texts(self) -> Iterator[Texts]:
        return (source.texts(positions) for source, positions in self._runs())

    def cache_scope(self) -> str | None:
        """A digest of whatever, beside its input id, decides a row's input. None if the rows must not be cached."""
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
        spread = Rows(self.sources, self.positions[:: max(1, len(self) // IMAGES_SAMPLED)])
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


def _read(source: Source, preprocessing: Preprocessing, positions: Positions) -> Inputs:
    batch, processor = source.read(positions, preprocessing), preprocessing.images and preprocessing.images.processor
    return processed(source.place(int(positions[0])), batch, processor) if processor else batch


def _joined_by_shape(rows: Iterator[Inputs], most: int) -> Iterator[Inputs]:
    for _, alike in groupby(map(by_key, rows), lambda row: [each.shape for each in row.values()]):
        while parts := list(islice(alike, most)):
            batch = {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
            yield batch[0] if batch.keys() == {0} else batch


def _as_tensor(hashes: Hashes) -> Tensor:
    return torch.from_numpy(hashes.view(np.int64))
