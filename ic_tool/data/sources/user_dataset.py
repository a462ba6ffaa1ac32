"""A torch Dataset or DataLoader that the user's own code makes."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils import data

from ic_tool.core.errors import InputError, first_line
from ic_tool.core.messages import Messages
from ic_tool.core.preprocessing import Inputs, Preprocessing
from ic_tool.core.progress import Progress
from ic_tool.core.user_code import load_callable
from ic_tool.data.hashing import Hashes, combine, hash_bytes, salt_repeats
from ic_tool.data.labels import Labels
from ic_tool.data.pixels import OneSize, channels_of, image_steps, to_pixels
from ic_tool.data.source import ImageShape, Kind, Positions, Source
from ic_tool.data.sources.array_files import as_array
from ic_tool.data.sources.arrays import labels_of_array

MOST_STREAMED_ROWS = 10_000_000
MOST_STREAMED_BYTES = 2 * 2**30
_LABEL_KEYS = ("label", "labels", "target", "y")


@dataclass(frozen=True)
class _Items:
    dataset: Any
    indices: Sequence[int]
    collate: Callable[[list[Any]], Any]
    classes: tuple[str, ...]


class UserDataset(Source):
    """A loader lends its dataset, its collate function and its subset. Shuffling and `drop_last` are set aside."""

    def __init__(self, reference: str, messages: Messages, progress: Progress) -> None:
        self.name = reference
        self._messages = messages
        self._progress = progress
        self._one_size = OneSize(self.place)

    @cached_property
    def kind(self) -> Kind:
        with self._blaming(self.place(0)):
            item = self._item(0)
            return "images" if isinstance(item, tuple | list) and isinstance(item[0], Image.Image) else "tensors"

    @property
    def labels(self) -> Labels:
        return self._survey[0]

    @cached_property
    def reading(self) -> str | None:
        if all(self._row(position)[0] == self._row(position)[0] for position in range(min(16, len(self)))):
            return ""
        self._messages.warn(
            f"{self.name}: a row differs each time it is read. Turn random augmentation off: a calibration is only "
            "right for the preprocessing that is used in production."
        )
        return None

    def __len__(self) -> int:
        return len(self._items.indices)

    def read(self, positions: Positions, preprocessing: Preprocessing) -> Inputs:
        with self._blaming(f"{self.name}, rows {positions[0]} to {positions[-1]}"):
            items = [self._item(position) for position in positions.tolist()]
            if self.kind == "tensors":
                return _inputs_and_labels(self._items.collate(items))[0]
            steps = image_steps(self.name, preprocessing)
            images = [to_pixels(item[0], steps) for item in items]
            return self._one_size.batch(images, positions.tolist(), steps)

    def ids(self, positions: Positions) -> Hashes:
        return self._survey[1][positions]

    def image_shape(self, positions: Positions) -> ImageShape | None:
        if self.kind != "images":
            return None
        with self._blaming(self.name):
            images = [self._item(position)[0] for position in positions.tolist()]
        shapes = {(channels_of(image), image.height, image.width) for image in images}
        return shapes.pop() if len(shapes) == 1 else None

    @cached_property
    def _items(self) -> _Items:
        with self._blaming(self.name):
            made = load_callable(self.name).call()
            dataset, collate = made, data.default_collate
            if isinstance(made, data.DataLoader):
                if made.batch_sampler is None:
                    raise InputError(
                        f"{self.name}: the DataLoader has batch_size=None. Return a Dataset of single rows."
                    )
                dataset, collate = made.dataset, made.collate_fn
            classes = getattr(dataset, "classes", None)
            if isinstance(dataset, data.IterableDataset | Iterator):
                dataset = self._drained(dataset)
            if isinstance(dataset, Mapping | str) or not hasattr(dataset, "__getitem__") or not len(dataset):
                raise InputError(
                    f"{self.name}: returned {type(made).__name__}, with no rows to read. Return a torch Dataset or "
                    "DataLoader; a spec can name one callable for each split."
                )
            names = tuple(map(str, classes)) if isinstance(classes, list | tuple) else ()
            return _Items(dataset, _subset(made) or range(len(dataset)), collate, names)

    @cached_property
    def _survey(self) -> tuple[Labels, Hashes]:
        """One pass over every row, for its label and its id."""
        hashes, values = np.empty(len(self), dtype=np.uint64), []
        with self._progress(f"Reading {self.name}", len(self)) as advance:
            for position in range(len(self)):
                hashes[position], label = self._row(position)
                values.append(label)
                if label.shape != values[0].shape:
                    raise InputError(f"{self.place(position)}: the label's shape is not that of row 0. Make all alike.")
                advance(1)
        labels, classes = labels_of_array(self.name, np.stack(values)), self._items.classes
        ids = salt_repeats(combine(hashes, labels.hashes()))
        if not labels.words and labels.values.shape[1] == 1 and np.isin(labels.values, range(len(classes))).all():
            labels = replace(labels, values=labels.values.astype(np.int64), words=classes, numbered=True)
        return labels, ids

    def _item(self, position: int) -> Any:
        return self._items.dataset[self._items.indices[position]]

    def _row(self, position: int) -> tuple[int, np.ndarray]:
        """The hash of its input, and its label."""
        with self._blaming(self.place(position)):
            item = self._item(position)
            if self.kind == "images":
                image, label = item[:2]
                parts = {f"{image.mode} {image.getpalette()}": np.asarray(image)}
            else:
                inputs, (label,) = _inputs_and_labels(self._items.collate([item]))
                named = {"": inputs} if isinstance(inputs, Tensor) else inputs
                parts = {name: as_array(tensor) for name, tensor in named.items()}
            content = hashlib.sha256()
            for name, array in sorted(parts.items()):
                if array.dtype.kind == "f" and not np.isfinite(array).all():
                    raise InputError(f"{self.place(position)}: an input is NaN or infinite. Mend or remove the row.")
                content.update(f"{name} {array.dtype.name} {array.shape}".encode())
                content.update(np.ascontiguousarray(array, dtype=array.dtype.newbyteorder("<")).tobytes())
            return hash_bytes(content.digest()), as_array(label)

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

    @contextmanager
    def _blaming(self, place: str) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{place}: reading raised {type(error).__name__}: {first_line(error)}. The callable takes no "
                'arguments, and each row is (input, label) or a dict of tensors with a "label".'
            ) from error


def _subset(made: object) -> list[int] | None:
    whole = (data.SequentialSampler, data.RandomSampler, data.WeightedRandomSampler, data.DistributedSampler)
    if not isinstance(made, data.DataLoader) or isinstance(made.dataset, data.IterableDataset):
        return None
    sampler = getattr(made.batch_sampler, "sampler", None)
    if isinstance(sampler, whole):
        return None
    batches = [sampler] if sampler is not None else made.batch_sampler or []
    return sorted({int(index) for batch in batches for index in batch})


def _inputs_and_labels(batch: Any) -> tuple[Inputs, Any]:
    inputs: Any
    if isinstance(batch, Mapping):
        key = next((key for key in _LABEL_KEYS if key in batch), "label")
        inputs, labels = {name: value for name, value in batch.items() if name != key}, batch[key]
    else:
        inputs, labels = batch[0], batch[1]
    if isinstance(labels, list) and isinstance(labels[0], Tensor):  # collating turns rows of lists inside out
        labels = torch.stack(labels, dim=1)
    if isinstance(inputs, Mapping):
        tensors = {name: value for name, value in inputs.items() if isinstance(value, Tensor)}
        inputs = next(iter(tensors.values())) if len(tensors) == 1 else tensors
    if not isinstance(inputs, Tensor | dict) or not len(inputs):
        raise TypeError("the input is not a tensor")
    return inputs, labels
