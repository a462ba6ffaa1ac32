"""A torch Dataset or DataLoader that the user's own code makes."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.utils import data

from ic_tool.core.errors import InputError
from ic_tool.core.hashing import Hashes, hash_bytes, hash_values
from ic_tool.core.messages import Doubt, Messages
from ic_tool.core.preprocessing import Inputs, Key, Preprocessing
from ic_tool.core.progress import Progress
from ic_tool.core.signature import Signature
from ic_tool.core.user_code import blaming, load_callable
from ic_tool.data.pixels import IMAGES_SAMPLED, OneSize, channels_of, image_steps, to_pixels, uses_16_bits
from ic_tool.data.source import LABEL_NAMES, ImageShape, Kind, Positions, Source
from ic_tool.data.sources.array_files import as_array
from ic_tool.data.sources.arrays import is_label_map, labels_of_array, require_size_of_image
from ic_tool.data.sources.dataset_rows import TUPLE_ITEM, RowParts, row_parts, with_blank_label
from ic_tool.data.sources.masks import grey_mask
from ic_tool.tasks.labels import NO_CLASS_LABEL, NO_LABEL, Labels, name_key

_ROW = (
    'A callable takes no arguments, and each row is (input, label), (a, b, label) or a dict of tensors with a "label".'
)
_LABELS_COMPARED = 64
MOST_STREAMED_ROWS = 10_000_000
MOST_STREAMED_BYTES = 2 * 2**30


@dataclass(frozen=True)
class _Items:
    dataset: Any
    indices: Sequence[int]
    collate: Callable[[list[Any]], Any]
    classes: tuple[str, ...]
    none: tuple[int, ...]  # as in Labels


class _Row(NamedTuple):
    input_hash: int
    stored_hash: int  # for its id: of every tensor beside the label, whether or not the model takes it
    value_hash: int
    label: np.ndarray | int  # of a mask, only its digest
    cells: Mapping[str, object] | None  # what else it holds, where that is one value


class UserDataset(Source):
    """A loader lends its dataset, its collate function and its subset. Shuffling and `drop_last` are set aside."""

    thread_safe = False  # it may seek in one open file, or hold a connection

    def __init__(
        self,
        reference: str,
        signature: Signature,
        messages: Messages,
        progress: Progress,
        make: Callable[[], object] | None = None,
    ) -> None:
        """Without `make`, the reference names the callable."""
        self.name = reference
        self._make = make
        self._signature = signature
        self._messages = messages
        self._progress = progress
        self._sizes: dict[Key, OneSize] = defaultdict(lambda: OneSize(self.place))
        self._read_rows: dict[int, _Row] = {}

    @cached_property
    def kind(self) -> Kind:
        with blaming(self.place(0), _ROW):
            is_raw = self._items.collate is data.default_collate and self._pictures(self._item(0))
            return "images" if is_raw else "tensors"

    @property
    def labels(self) -> Labels:
        return self._survey[0]

    @cached_property
    def reading(self) -> str | None:
        if all(self._row(position)[0] == self._read_row(position)[0] for position in range(min(16, len(self)))):
            return "16 bits" if self._deep else ""
        self._messages.doubt(
            Doubt.PREPROCESSING,
            f"{self.name}: a row differs each time it is read. Turn random augmentation off: a calibration is only "
            "right for the preprocessing that is used in production.",
        )
        return None

    def __len__(self) -> int:
        return len(self._items.indices)

    def read(self, positions: Positions, preprocessing: Preprocessing) -> Inputs:
        with blaming(f"{self.name}, rows {positions[0]} to {positions[-1]}", _ROW):
            items = [self._item(position) for position in positions.tolist()]
            if self.kind == "tensors":
                inputs = self._split_up(self._items.collate(items)).inputs
                batch = {key: torch.as_tensor(value) for key, value in inputs.items()}
            else:
                rows = [self._split_up(item).inputs for item in items]
                batch = {key: self._stacked(key, rows, positions, preprocessing) for key in rows[0]}
        return batch[0] if batch.keys() == {0} else batch

    @property
    def main_hashes(self) -> Hashes:
        return self._survey[1]

    def input_hashes(self, positions: Positions) -> Hashes:
        return np.array([row.input_hash for row in self._rows(positions.tolist())], dtype=np.uint64)

    def value_hashes(self, positions: Positions) -> Hashes:
        return np.array([row.value_hash for row in self._rows(positions.tolist())], dtype=np.uint64)

    @cached_property
    def has_label_maps(self) -> bool:
        """Tags show by their lengths."""
        labels = [row.label for row in self._rows(range(min(len(self), _LABELS_COMPARED)))]
        shapes = {None if isinstance(each, int) else each.shape for each in labels}
        return None in shapes or (len(shapes) > 1 and all(shapes))

    def label_map(self, position: int) -> NDArray[Any]:
        with blaming(self.place(position), _ROW):
            parts = self._parts(self._item(position))
            values = as_array(parts.label if self.kind == "images" else parts.label[0])
        values = grey_mask(self.place(position), values) if isinstance(parts.label, Image.Image) else values
        require_size_of_image(self.place(position), values, self.image_shape(np.array([position])))
        return values

    def label_hashes(self, positions: Positions) -> Hashes:
        return self._labels_of(positions.tolist()).hashes()

    @property
    def slow_to_hash(self) -> bool:
        return True

    @property
    def ragged(self) -> bool:
        return self._items.collate is not data.default_collate

    def unused(self) -> Mapping[str, bool]:
        with blaming(self.place(0), _ROW):
            parts = self._parts(self._item(0))
        has_room, index = self._signature.has_room(len(parts.inputs)), self._items.indices[0]

        def looks_like_an_input(name: str, value: object) -> bool:
            if not isinstance(value, Tensor | int):
                return False
            values = as_array(value).ravel().tolist()
            # In a tuple, a number after the label may be the real label, of a row with more inputs than the model.
            return values != [index] if name.startswith(TUPLE_ITEM) else has_room and len(values) > 1

        return {name: looks_like_an_input(name, value) for name, value in parts.unused.items()}

    def column_names(self) -> Sequence[str]:
        return list(self._row(0).cells or ())

    def cells(self, name: str) -> NDArray[Any]:
        if (key := {name_key(each): each for each in self.column_names()}.get(name_key(name))) is None:
            raise InputError(
                f'{self.name}: its rows have no "{name}". Make each a dict, with one number or text under that key.'
            )
        values = [(row.cells or {}).get(key, "") for row in self._rows(range(len(self)))]
        return as_array(values if all(isinstance(each, int | float) for each in values) else list(map(str, values)))

    def image_shape(self, positions: Positions) -> ImageShape | None:
        if self.kind != "images":
            return None
        with blaming(self.name, _ROW):
            images = [self._pictures(self._item(position))[0] for position in positions.tolist()]
        shapes = {(channels_of(image), image.height, image.width) for image in images}
        return shapes.pop() if len(shapes) == 1 else None

    @cached_property
    def _items(self) -> _Items:
        with blaming(self.name, _ROW):
            made: Any = (self._make or load_callable(self.name).call)()
            dataset, collate = made, data.default_collate
            if isinstance(made, data.DataLoader):
                if made.batch_sampler is None:
                    raise InputError(
                        f"{self.name}: the DataLoader has batch_size=None. Return a Dataset of single rows."
                    )
                dataset, collate = made.dataset, made.collate_fn
            names, none = _class_names(dataset)
            if isinstance(dataset, data.IterableDataset | Iterator):
                dataset = self._drained(dataset)
            if isinstance(dataset, Mapping | str) or not hasattr(dataset, "__getitem__") or not len(dataset):
                raise InputError(
                    f"{self.name}: is a {type(made).__name__}, with no rows to read. Give a torch Dataset or "
                    "DataLoader; a spec can name one callable for each split."
                )
            return _Items(dataset, _subset(made) or range(len(dataset)), collate, names, none)

    @cached_property
    def _survey(self) -> tuple[Labels, Hashes]:
        """One pass over every row, for its label and its hash."""
        labels, classes = self._labels_of(range(len(self))), self._items.classes
        hashes = np.array([row.stored_hash for row in self._rows(range(len(self)))], dtype=np.uint64)
        numbers = (*range(len(classes)), *NO_LABEL, *self.ignored)
        if classes and not labels.words and labels.values.shape[1] == 1 and np.isin(labels.values, numbers).all():
            labels = Labels(labels.values.astype(np.int64), classes, numbered=True, none=self._items.none)
        return labels, hashes

    def _item(self, position: int) -> Any:
        return self._items.dataset[self._items.indices[position]]

    def _labels_of(self, positions: Sequence[int]) -> Labels:
        values = [row.label for row in self._rows(positions)]
        if self.has_label_maps:
            return Labels.of_digests(np.array([_digest(each) for each in values], dtype=np.uint64))
        for position, label in zip(positions, values, strict=True):
            if np.shape(label) != np.shape(values[0]):
                raise InputError(
                    f"{self.place(position)}: the label's shape is not that of row {positions[0]}. Make all alike."
                )
        if np.asarray(values[0]).dtype.kind == "U":
            return labels_of_array(self.name, np.array([np.asarray(each).tolist() for each in values], dtype=object))
        return labels_of_array(self.name, np.stack(values))

    def _rows(self, positions: Sequence[int]) -> list[_Row]:
        if unread := [position for position in positions if position not in self._read_rows]:
            with self._progress(f"Reading {self.name}", len(unread)) as advance:
                for position in unread:
                    self._row(position)
                    advance(1)
        return [self._read_rows[position] for position in positions]

    def _row(self, position: int) -> _Row:
        if position not in self._read_rows:
            self._read_rows[position] = self._read_row(position)
        return self._read_rows[position]

    def _read_row(self, position: int) -> _Row:
        with blaming(self.place(position), _ROW):
            item = self._item(position)
            parts = self._parts(item)
            label = as_array(parts.label if self.kind == "images" else parts.label[0])
            spare = {
                name: each
                for name, each in parts.unused.items()
                if isinstance(each, Tensor) and not name.startswith(TUPLE_ITEM)
            }
            own = self._hash(position, parts.inputs)
            values = int(hash_values(as_array(each).reshape(1, -1) for each in parts.inputs.values())[0])
            stored = self._hash(position, {**parts.inputs, **spare}) if spare else own
            kept = _digest(label) if is_label_map(label.shape) else label.copy()
            return _Row(own, stored, values, kept, _single_values(parts.unused) or None)

    def _hash(self, position: int, inputs: Mapping[Any, Any]) -> int:
        content = hashlib.sha256()
        for key, value in sorted(inputs.items(), key=lambda pair: str(pair[0])):
            name = (
                f"{value.mode} {value.getpalette()}"
                if isinstance(value, Image.Image)
                else key
                if len(inputs) > 1
                else ""
            )
            array = as_array(value)
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise InputError(f"{self.place(position)}: an input is NaN or infinite. Fix or remove the row.")
            content.update(f"{name} {array.dtype.name} {array.shape}".encode())
            content.update(np.ascontiguousarray(array, dtype=array.dtype.newbyteorder("<")).tobytes())
        return hash_bytes(content.digest())

    def _parts(self, item: Any) -> RowParts:
        return self._split_up(item if self.kind == "images" else self._items.collate([item]))

    def _split_up(self, row: Any) -> RowParts:
        row = row if self.is_labelled else with_blank_label(row, self._signature)
        return row_parts(row, self._signature, self.row_columns.names)

    def _pictures(self, item: Any) -> list[Image.Image]:
        parts = item.values() if isinstance(item, Mapping) else item if isinstance(item, tuple | list) else [item]
        nested = [each for part in parts for each in (part if isinstance(part, tuple | list) else [part])]
        return [each for each in nested if isinstance(each, Image.Image)]

    def _stacked(
        self, key: Key, rows: Sequence[Mapping[Key, Any]], positions: Positions, preprocessing: Preprocessing
    ) -> Tensor:
        if not isinstance(rows[0][key], Image.Image):
            return torch.as_tensor(data.default_collate([row[key] for row in rows]))
        steps = image_steps(self.name, preprocessing)
        steps = replace(steps, exif=None) if self.has_label_maps else steps  # it has laid each mask over its image
        images = [to_pixels(row[key], steps, self._deep) for row in rows]
        return (OneSize(self.place) if self.has_label_maps else self._sizes[key]).batch(
            images, positions.tolist(), steps
        )

    @cached_property
    def _deep(self) -> bool:
        positions = range(0, len(self) if self.kind == "images" else 0, max(1, len(self) // IMAGES_SAMPLED))
        with blaming(self.name, _ROW):
            images = (image for position in positions for image in self._pictures(self._item(position)))
            return uses_16_bits(self.name, images, self._messages)

    def _drained(self, stream: Any) -> list[Any]:
        items, size = [], 0
        for item in islice(stream, MOST_STREAMED_ROWS + 1):
            items.append(item)
            parts = item.values() if isinstance(item, Mapping) else item
            size += sum(getattr(part, "nbytes", 0) for part in parts)
            if size > MOST_STREAMED_BYTES or len(items) > MOST_STREAMED_ROWS:
                raise InputError(
                    f"{self.name}: an iterable dataset is held in memory, and this one is past the limit of 2 GiB or "
                    f"{MOST_STREAMED_ROWS:,} rows. Return fewer rows, or a Dataset with __getitem__ and __len__."
                )
        return items


def _class_names(dataset: Any) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """As torchvision or `datasets` names the labels' numbers, and any number that stands for none."""
    while isinstance(dataset, data.Subset) and not hasattr(dataset, "classes"):
        dataset = dataset.dataset
    if isinstance(features := getattr(dataset, "features", None), Mapping):
        for name in LABEL_NAMES:
            if names := getattr(features.get(name), "names", None):
                return tuple(map(str, names)), (NO_CLASS_LABEL,)
    classes = getattr(dataset, "classes", None)
    return tuple(map(str, classes)) if isinstance(classes, list | tuple) else (), ()


def _digest(label: np.ndarray | int) -> int:
    return label if isinstance(label, int) else hash_bytes(label.tobytes())


def _single_values(parts: Mapping[str, Any]) -> dict[str, object]:
    """Of a row that may have been collated into a batch of one."""
    values = {
        name: each[0] if isinstance(each, list | tuple) and len(each) == 1 else each for name, each in parts.items()
    }
    return {
        name: as_array(each).item()
        for name, each in values.items()
        if isinstance(each, str | int | float | date | np.generic | Tensor)
        and as_array(each).size == 1
        and not name.startswith(TUPLE_ITEM)
    }


def _subset(made: object) -> list[int] | None:
    whole = (data.SequentialSampler, data.RandomSampler, data.WeightedRandomSampler, data.DistributedSampler)
    if not isinstance(made, data.DataLoader) or isinstance(made.dataset, data.IterableDataset):
        return None
    sampler = getattr(made.batch_sampler, "sampler", None)
    if isinstance(sampler, whole):
        return None
    batches = [sampler] if sampler is not None else made.batch_sampler or []
    return sorted({int(index) for batch in batches for index in batch})
