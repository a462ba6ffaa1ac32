"""Rows held as an array of inputs, `x`, and an array of labels, `y`."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from ic_tool.core.errors import InputError, listing, suggestion
from ic_tool.core.preprocessing import ImagePreprocessing, Preprocessing
from ic_tool.data.hashing import Hashes, combine, hash_rows, salt_repeats
from ic_tool.data.labels import Labels, fold, spell
from ic_tool.data.pixels import image_steps, leaves_unchanged, normalise, to_pixels
from ic_tool.data.source import ImageShape, Kind, Positions, Source
from ic_tool.data.sources.array_files import Arrays
from ic_tool.data.sources.stored_array import Array, whole

_HASHED_BYTES = 8 * 2**20


class ArraySource(Source):
    def __init__(self, name: str, open_arrays: Callable[[], Arrays], *, named_classes: bool = False) -> None:
        """With `named_classes`, an array "classes" names the numbers in "y"."""
        self.name = name
        self._open_arrays = open_arrays
        self._named_classes = named_classes

    @property
    def kind(self) -> Kind:
        return "images" if self._image_shape else "tensors"

    @cached_property
    def labels(self) -> Labels:
        values = self._per_row("y")
        if self._named_classes:
            names = whole(self._arrays["classes"]())
            return Labels(values[:, None], tuple(_texts(names)), numbered=True)
        return labels_of_array(self.name, values)

    @property
    def reading(self) -> str:
        return f"{self._inputs.dtype.name} {self._inputs.shape[1:]}"

    def __len__(self) -> int:
        return self._inputs.shape[0]

    def read(self, positions: Positions, preprocessing: Preprocessing) -> Tensor:
        rows = self._inputs[positions]
        if self._image_shape:
            return self._images(rows, image_steps(self.name, preprocessing))
        return input_tensor(rows, lambda index: self.place(int(positions[index])))

    def ids(self, positions: Positions) -> Hashes:
        return self._ids[positions]

    def column(self, name: str, positions: Positions) -> Sequence[str]:
        if fold(name) not in self._arrays:
            raise InputError(f'{self.name}: has no array "{name}". {suggestion(name, ["class", *self._arrays])}')
        values = self._per_row(fold(name))[positions]
        if values.ndim != 1:
            raise InputError(f'{self.name}: "{name}" has several values a row. Slice by an array that has one.')
        return _texts(values) if values.dtype.kind not in "fiu" else [spell(value) for value in values.tolist()]

    def image_shape(self, positions: Positions) -> ImageShape | None:
        return self._image_shape

    @cached_property
    def _ids(self) -> Hashes:
        row_bytes = math.prod(self._inputs.shape[1:]) * self._inputs.dtype.itemsize
        step = max(1, _HASHED_BYTES // (row_bytes + 8 * self.labels.values.shape[1]))
        hashes = np.empty(len(self), dtype=np.uint64)
        for start in range(0, len(self), step):
            block = np.arange(start, min(start + step, len(self)))
            hashes[block] = combine(hash_rows(self._inputs[block]), self.labels.hashes(block))
        return salt_repeats(hashes)

    @cached_property
    def _arrays(self) -> Arrays:
        arrays = {fold(name): load for name, load in self._open_arrays().items()}
        if not {"x", "y"} <= arrays.keys():
            raise InputError(
                f'{self.name}: needs the inputs as "x" and the labels as "y", but holds '
                f"{listing(list(arrays)) or 'no named arrays'}. Save it again under those names."
            )
        return arrays

    @cached_property
    def _inputs(self) -> Array:
        inputs = self._arrays["x"]()
        if inputs.dtype.kind not in "fiub" or inputs.dtype.itemsize > 8:
            raise InputError(f'{self.name}: "x" holds {inputs.dtype}. Save real numbers; text belongs in a table.')
        if not inputs.shape or 0 in inputs.shape:
            raise InputError(f'{self.name}: "x" has no rows to read: its shape is {inputs.shape}. Save it again.')
        return inputs

    def _per_row(self, name: str) -> NDArray[Any]:
        array = self._arrays[name]()
        if array.shape[:1] != (len(self),):
            raise InputError(
                f'{self.name}: "x" has {len(self):,} rows, but "{name}" has the shape {array.shape}. '
                "Both need the rows as their first dimension."
            )
        return whole(array)

    @cached_property
    def _image_shape(self) -> ImageShape | None:
        if self._inputs.dtype != np.uint8:
            return None
        match self._inputs.shape[1:]:
            case (height, width):
                return 1, height, width
            case (height, width, (1 | 3 | 4) as channels) | ((1 | 3 | 4) as channels, height, width):
                return channels, height, width
        return None

    def _images(self, rows: NDArray[np.uint8], steps: ImagePreprocessing) -> Tensor:
        if rows.ndim == 3:
            rows = rows[..., None]
        elif rows.shape[3] not in (1, 3, 4):
            rows = rows.transpose(0, 2, 3, 1)
        if not leaves_unchanged(steps, *rows.shape[1:]):
            images = (Image.fromarray(row[..., 0] if row.shape[2] == 1 else row) for row in rows)
            try:
                rows = np.stack([to_pixels(image, steps) for image in images])
            except ValueError as error:
                raise InputError(f"{self.name}: {error}. Check --resize and --crop.") from error
        return normalise(rows, steps)


def input_tensor(rows: NDArray[Any], place: Callable[[int], str]) -> Tensor:
    """Floats keep their type, and whole numbers stay whole for an embedding. One value a row becomes a column."""
    if rows.dtype.kind == "f" and not (finite := np.isfinite(rows)).all():
        where = tuple(np.argwhere(~finite)[0])
        raise InputError(f"{place(int(where[0]))}: an input is {rows[where]}. Mend or remove the row.")
    dtype = rows.dtype.newbyteorder("=") if rows.dtype.kind == "f" else np.float32 if rows.dtype == bool else np.int64
    return torch.from_numpy(np.ascontiguousarray(rows[:, None] if rows.ndim == 1 else rows, dtype=dtype))


def labels_of_array(name: str, values: NDArray[Any]) -> Labels:
    if values.dtype.kind in "US" and values.size == len(values):
        return Labels.of_words(_texts(values.ravel()))
    if values.dtype.kind not in "fiub" or not values.size or sum(length > 1 for length in values.shape[1:]) > 1:
        raise InputError(
            f"{name}: the labels are {values.dtype} of shape {values.shape}. Give each row one class, one number or "
            "one vector of numbers."
        )
    return Labels(
        values.reshape(len(values), -1).astype(np.uint8 if values.dtype == bool else values.dtype, copy=False)
    )


def _texts(values: NDArray[Any]) -> list[str]:
    return [each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in values.tolist()]
