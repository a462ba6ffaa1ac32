"""Rows held as arrays: the inputs, named `x` or as the model's arguments, and the labels."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from ic_tool.core.errors import InputError, listing, suggestion
from ic_tool.core.hashing import Hashes, combine_inputs, hash_rows, hash_values
from ic_tool.core.preprocessing import TOKEN_INPUTS, ImagePreprocessing, Inputs, Key, Preprocessing
from ic_tool.core.signature import Signature
from ic_tool.data.pixels import image_steps, leaves_unchanged, normalise, to_pixels
from ic_tool.data.source import LABEL_NAMES, MASK_NAMES, ImageShape, Kind, Positions, Source
from ic_tool.data.sources.array_files import Array, Arrays
from ic_tool.tasks.labels import Labels, fold, name_key

_HASHED_BYTES = 8 * 2**20
_MOST_COLUMNS = 1000  # that are looked at one by one


class ArraySource(Source):
    def __init__(
        self,
        name: str,
        open_arrays: Callable[[], Arrays],
        signature: Signature | None = None,
        *,
        named_classes: bool = False,
    ) -> None:
        """With `named_classes`, an array "classes" names the numbers in "y"."""
        self.name = name
        self._open_arrays = open_arrays
        self._signature = signature or Signature()
        self._named_classes = named_classes

    @property
    def kind(self) -> Kind:
        return "images" if self._image_shapes else "tensors"

    @cached_property
    def labels(self) -> Labels:
        if not self.is_labelled:
            return Labels.blank(len(self))
        if is_label_map(self._label_array.shape[1:]):
            return Labels.of_digests(_row_hashes(self._label_array))
        values = np.array(self._label_array)
        if self._named_classes:
            names = self._arrays["classes"]()
            return Labels(values[:, None], tuple(_texts(self.name, names)), numbered=True)
        return labels_of_array(self.name, values)

    @property
    def has_label_maps(self) -> bool:
        return self.is_labelled and is_label_map(self._label_array.shape[1:])

    def label_map(self, position: int) -> NDArray[Any]:
        values, image = np.asarray(self._label_array[position]), self.image_shape(np.array([position]))
        require_size_of_image(self.place(position), values, image)
        return values

    @cached_property
    def _label_array(self) -> Array:
        return self._per_row(self._label_name)

    @property
    def reading(self) -> str:
        return "; ".join(f"{key} {array.dtype.name} {array.shape[1:]}" for key, array in self._inputs.items())

    @property
    def slow_to_hash(self) -> bool:
        return False

    def __len__(self) -> int:
        return len(next(iter(self._inputs.values())))

    def read(self, positions: Positions, preprocessing: Preprocessing) -> Inputs:
        batch: dict[Key, Tensor] = {}
        for key, array in self._inputs.items():
            rows = array[positions]
            if key in self._image_shapes:
                batch[key] = self._images(rows, image_steps(self.name, preprocessing))
                continue
            if key == 0:  # the features: one value a row becomes a column, and flags become numbers
                rows = rows.reshape(len(rows), *rows.shape[1:] or (1,))
                rows = rows.astype(np.float32) if rows.dtype == bool else rows
            if self.has_masks and rows.dtype.kind == "f":
                rows = np.maximum(rows, np.finfo(rows.dtype).min)
            batch[key] = _input_tensor(rows, lambda index: self.place(int(positions[index])))
        return batch[0] if batch.keys() == {0} else batch

    def input_hashes(self, positions: Positions) -> Hashes:
        return combine_inputs([hashes[positions] for hashes in self._hashes.values()])

    def value_hashes(self, positions: Positions) -> Hashes:
        arrays = self._inputs.values()
        if all(each.dtype.kind != "f" or each.dtype == np.float32 for each in arrays):
            return np.asarray(sum(hashes[positions] for hashes in self._hashes.values()), dtype=np.uint64)
        blocks = np.array_split(positions, 1 + sum(each.nbytes for each in arrays) // _HASHED_BYTES)
        return np.concatenate([hash_values(each[block] for each in arrays) for block in blocks if len(block)])

    def unused(self) -> Mapping[str, bool]:
        used = {*self._input_names.values(), self._label_name, *["classes"] * self._named_classes}
        has_room = self._signature.has_room(len(self._input_names))
        return {name: has_room and self._looks_like_an_input(name) for name in self._arrays if name not in used}

    def input_columns(self, positions: Positions) -> Mapping[str, NDArray[np.float64]]:
        return {
            f"{self._input_names[key]}[:, {place}]": column
            for key, array in self._inputs.items()
            if array.ndim == 2 and array.shape[1] <= _MOST_COLUMNS and key not in TOKEN_INPUTS
            for place, column in enumerate(np.asarray(array[positions], dtype=np.float64).T)
        }

    def column_names(self) -> Sequence[str]:
        return list(self._arrays)

    def cells(self, name: str) -> NDArray[Any]:
        found = (
            fold(name)
            if fold(name) in self._arrays
            else {name_key(each): each for each in self._arrays}.get(name_key(name))
        )
        if found is None:
            raise InputError(f'{self.name}: has no array "{name}". {suggestion(name, self._arrays)}')
        if (values := self._per_row(found)).size != len(values):
            raise InputError(f'{self.name}: "{name}" has several values a row. Name an array that has one.')
        if values.dtype.kind in "SOT":
            return np.array(_texts(self.name, values.ravel()), dtype=object)
        return np.asarray(values).ravel()

    def image_shape(self, positions: Positions) -> ImageShape | None:
        return next(iter(self._image_shapes.values()), None)

    @cached_property
    def main_hashes(self) -> Hashes:
        return self._hashes[0] if 0 in self._hashes else combine_inputs([*self._hashes.values()])

    @cached_property
    def _hashes(self) -> dict[Key, Hashes]:
        return {key: _row_hashes(self._inputs[key]) for key in sorted(self._inputs, key=str)}

    @cached_property
    def _arrays(self) -> Arrays:
        return {fold(name): load for name, load in self._open_arrays().items()}

    @cached_property
    def _label_name(self) -> str:
        names = [name for name in LABEL_NAMES if name in self._arrays]
        if len(names) > 1 and "y" in names:
            names = names[1:] if "y" in self._signature.required else names[:1]
        if len(names) > 1:
            raise InputError(f'{self.name}: {listing(names)} could each be the labels. Name the right one "y".')
        names = names or [name for name in MASK_NAMES if name in self._arrays and not self._signature.takes(name)]
        if not names and self.is_labelled:
            raise self._misnamed()
        return names[0] if names else ""

    @cached_property
    def _input_names(self) -> dict[Key, str]:
        """The array for each argument, in the model's order."""
        arguments = [*self._signature.names, *(TOKEN_INPUTS if self._signature.takes_any_name else ())]
        names: dict[Key, str] = {
            name: fold(name)
            for name in arguments
            if fold(name) in self._arrays.keys() - {self._label_name, *LABEL_NAMES[1:]}
        }
        if "x" in self._arrays and not ("x" in arguments[1:] and arguments[0] in names):
            names = {0: "x"} | {
                key: name for key, name in names.items() if key not in ("x", *self._signature.names[:1])
            }
        if not names:
            raise self._misnamed()
        return names

    def _misnamed(self) -> InputError:
        others = [name for name in self._signature.names if name not in ("x", *LABEL_NAMES)]
        named = f" or under the names of the model's arguments ({listing(others, 4)})," if others else ""
        labels = ' and the labels as "y"' * self.is_labelled
        return InputError(
            f'{self.name}: needs the inputs as "x"{named}{labels}, but holds '
            f"{listing(list(self._arrays)) or 'no named arrays'}. Save it again under those names."
        )

    @cached_property
    def _inputs(self) -> dict[Key, Array]:
        inputs = {key: self._arrays[name]() for key, name in self._input_names.items()}
        for array, name in zip(inputs.values(), self._input_names.values(), strict=True):
            if array.dtype.kind not in "fiub" or array.dtype.itemsize > 8:
                raise InputError(
                    f'{self.name}: "{name}" holds {array.dtype}. Save real numbers; text belongs in a table.'
                )
            if not array.shape or 0 in array.shape:
                raise InputError(
                    f'{self.name}: "{name}" has no rows to read: its shape is {array.shape}. Save it again.'
                )
            self._check_rows(name, array, next(iter(inputs.values())).shape[0])
        return inputs

    def _per_row(self, name: str) -> Array:
        self._check_rows(name, array := self._arrays[name](), len(self))
        return array

    def _check_rows(self, name: str, array: Array, rows: int) -> None:
        if array.shape[:1] != (rows,):
            raise InputError(
                f'{self.name}: "{next(iter(self._input_names.values()))}" has {rows:,} rows, but "{name}" has the '
                f"shape {array.shape}. Both need the rows as their first dimension."
            )

    def _looks_like_an_input(self, name: str) -> bool:
        try:
            array = self._per_row(name)
        except InputError:
            return False
        return array.dtype.kind in "fiub" and math.prod(array.shape[1:]) > 1

    @cached_property
    def _image_shapes(self) -> dict[Key, ImageShape]:
        """After the first input, only colour images count: a mask of bytes is no image."""
        shapes = {key: _image_shape(array) for key, array in self._inputs.items()}
        return {
            key: shape for place, (key, shape) in enumerate(shapes.items()) if shape and (not place or shape[0] == 3)
        }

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


def is_label_map(shape: Sequence[int]) -> bool:
    """From one row's label."""
    return sum(length > 1 for length in shape) > 1


def require_size_of_image(place: str, mask: NDArray[Any], image: ImageShape | None) -> None:
    if image and is_label_map(mask.shape) and image[1:] not in (mask.shape[:2], mask.shape[-2:]):
        raise InputError(
            f"{place}: its mask has the shape {mask.shape}, but its image is {image[1]} high and {image[2]} wide. "
            "Give each mask the size of its image."
        )


def _row_hashes(array: Array) -> Hashes:
    step = max(1, _HASHED_BYTES // (math.prod(array.shape[1:]) * array.dtype.itemsize))
    return np.concatenate([hash_rows(array[start : start + step]) for start in range(0, len(array), step)])


def _image_shape(array: Array) -> ImageShape | None:
    if array.dtype != np.uint8:
        return None
    match array.shape[1:]:
        case (height, width):
            return 1, height, width
        case (height, width, (1 | 3 | 4) as channels) | ((1 | 3 | 4) as channels, height, width):
            return channels, height, width
    return None


def _input_tensor(rows: NDArray[Any], place: Callable[[int], str]) -> Tensor:
    """Floats and flags keep their type, and whole numbers stay whole for an embedding."""
    if rows.dtype.kind == "f" and not (finite := np.isfinite(rows)).all():
        where = tuple(np.argwhere(~finite)[0])
        raise InputError(f"{place(int(where[0]))}: an input is {rows[where]}. Fix or remove the row.")
    dtype = rows.dtype.newbyteorder("=") if rows.dtype.kind in "fb" else np.int64
    return torch.from_numpy(np.ascontiguousarray(rows, dtype=dtype))


def labels_of_array(name: str, values: NDArray[Any]) -> Labels:
    are_words = values.dtype.kind in "UST" or (values.dtype == object and all(isinstance(x, str) for x in values.flat))
    if are_words and values.size == len(values):
        return Labels.of_words(_texts(name, values.ravel()))
    if values.dtype.kind not in "fiub" or not values.size or sum(length > 1 for length in values.shape[1:]) > 1:
        raise InputError(
            f"{name}: the labels are {values.dtype} of shape {values.shape}. Give each row one class, one number or "
            "one vector of numbers."
        )
    return Labels(
        values.reshape(len(values), -1).astype(np.uint8 if values.dtype == bool else values.dtype, copy=False)
    )


def _texts(name: str, values: NDArray[Any]) -> list[str]:
    try:
        return [each.decode() if isinstance(each, bytes) else str(each) for each in values.tolist()]
    except UnicodeDecodeError as error:
        raise InputError(
            f"{name}: {error.object[:60]!r} is not UTF-8. Save such an array as text: `np.char.decode(it, ENCODING)`."
        ) from error
