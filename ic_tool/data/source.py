"""What every kind of source provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.deployment import ALWAYS_IGNORED, RowColumns
from ic_tool.core.errors import InputError
from ic_tool.core.hashing import Hashes, combine, salt_repeats
from ic_tool.core.preprocessing import Inputs, Key, Preprocessing, Texts
from ic_tool.data.row_columns import checked_weights, group_ids
from ic_tool.tasks.labels import Labels, as_number, name_key, spell

Kind: TypeAlias = Literal["images", "text", "tensors"]
Positions: TypeAlias = NDArray[np.int64]
ImageShape: TypeAlias = tuple[int, int, int]  # (channels, height, width)


CONLL_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio")
DATASET_STATE = "state.json"  # marks a split that Hugging Face's `datasets` has saved
DATASET_DICT = "dataset_dict.json"  # and a folder of those
MASK_NAMES = ("mask", "masks")  # the labels, where nothing else is and the model takes no such input
LABEL_NAMES = ("y", "label", "labels", "target")
_HASHED_LABELS = 2**21  # at once


class MaskFiles(Protocol):
    def read(self, position: int, exif: str | None = None) -> NDArray[Any]: ...


class Source(ABC):
    """The rows of one split, in a fixed order. Making one reads nothing."""

    name: str
    thread_safe = True
    # Whoever opens a source may set these, before anything is read.
    row_columns = RowColumns()
    is_labelled = True
    group_was_found = False  # and not named by the user
    has_masks = False  # its inputs are logits, and may be minus infinity
    ignored: tuple[int, ...] = (ALWAYS_IGNORED,)

    @property
    @abstractmethod
    def kind(self) -> Kind: ...

    @property
    @abstractmethod
    def labels(self) -> Labels: ...

    @abstractmethod
    def read(self, positions: Positions, preprocessing: Preprocessing) -> Inputs:
        """One batch, which the caller may change."""

    def ids(self, positions: Positions, *, labelled: bool) -> Hashes:
        """As records store them; `hashing` says how. A `labelled` one and the row's input give its label away."""
        if self.main_hashes is None:
            return self.input_hashes(positions)
        return (self._labelled_ids if labelled else self._ids)[positions]

    @property
    def main_hashes(self) -> Hashes | None:
        """Of each row's main input, whatever else the model takes. None for image files, which are their own ids."""
        return None

    @cached_property
    def _ids(self) -> Hashes:
        assert self.main_hashes is not None
        return salt_repeats(self.main_hashes, self._hashed_labels)

    @cached_property
    def _labelled_ids(self) -> Hashes:
        assert self.main_hashes is not None
        is_tagged = self.kind == "text" and self.has_label_maps  # tags vary in form
        return salt_repeats(self.main_hashes if is_tagged else combine(self.main_hashes, self._hashed_labels))

    @cached_property
    def _hashed_labels(self) -> Hashes:
        step = max(1, _HASHED_LABELS // max(1, self.labels.values.shape[1]))
        return np.concatenate([self.labels.hashes(slice(start, start + step)) for start in range(0, len(self), step)])

    @abstractmethod
    def input_hashes(self, positions: Positions) -> Hashes:
        """Of all that the model gets. Copies of a row share theirs."""

    def value_hashes(self, positions: Positions) -> Hashes:
        """Like those, and the same whether the rows come as arrays or from a Dataset."""
        return self.input_hashes(positions)

    @cached_property
    def groups(self) -> Hashes | None:
        name = self.row_columns.group
        return group_ids(name, self.cells(name), self.place, may_lack=self.group_was_found) if name else None

    @cached_property
    def weights(self) -> NDArray[np.float64] | None:
        name = self.row_columns.sample_weight
        return checked_weights(name, self.numbers(name), self.name, self.place) if name else None

    @property
    def has_label_maps(self) -> bool:
        """Whether the labels are masks or tags. A vector a row may be either, and only the model tells."""
        return self.is_labelled and self.labels.per_position

    def label_map(self, position: int) -> NDArray[Any]:
        """A row's label at each position, as it is stored: numbers or text."""
        return np.asarray(self.labels.values[position])

    @property
    def masks(self) -> MaskFiles | None:
        """If the labels are image files."""
        return None

    @property
    def exif(self) -> str | None:
        """Whether its photos are meant to be turned, where its format or its masks say."""
        return None

    def label_place(self, position: int) -> str:
        return self.place(position)

    @property
    def tags(self) -> Labels | None:
        """Those of all rows, one after another, if they are words."""
        return None

    def label_hashes(self, positions: Positions) -> Hashes:
        return self.labels.hashes(positions)

    @property
    def slow_to_hash(self) -> bool:
        """Whether rows are read one by one for that."""
        return self.kind == "images"

    @property
    def ragged(self) -> bool:
        """Whether a batch's shape depends on its rows."""
        return self.kind == "text"

    def unused(self) -> Mapping[str, bool]:
        """The columns or arrays that are neither input nor label, and whether each looks like an input."""
        return {}

    def input_names(self, argument: Key) -> Sequence[str]:
        """Of each column of one of the model's arguments, where they have names."""
        return ()

    def input_columns(self, positions: Positions) -> Mapping[str, NDArray[np.float64]]:
        """In the data's own units, where the inputs are columns. A category is a 0 or a 1, and so is a gap."""
        return {}

    def other_columns(self) -> Sequence[tuple[str, Any]]:
        """Those that the model does not get, as pyarrow takes them."""
        found = []
        for name in self.unused():
            with suppress(InputError):  # it is not one value a row
                found.append((name, self.cells(name)))
        return found

    @property
    def encoding(self) -> str | None:
        """Of a table: the JSON of a spec that turns its cells into the same inputs, with no training split."""
        return None

    def texts(self, positions: Positions) -> Texts:
        return ()

    @property
    def reading(self) -> str | None:
        """Whatever, beside a row's input hash, decides what `read` gives. None if the hashes cannot be relied on."""
        return ""

    def describe(self) -> dict[str, str]:
        return {}

    def __len__(self) -> int:
        return len(self.labels.values)

    def place(self, position: int) -> str:
        return f"{self.name}, row {position}"

    def column_names(self) -> Sequence[str]:
        return ()

    def has_column(self, name: str) -> bool:
        return name_key(name) in map(name_key, self.column_names())

    def cells(self, name: str) -> NDArray[Any]:
        """One column of every row, as it is stored: numbers, times or text."""
        raise InputError(f'{self.name}: has no columns, so none named "{name}". Use a table, or arrays.')

    def numbers(self, name: str) -> NDArray[np.float64]:
        cells = self.cells(name)
        return cells.astype(np.float64) if cells.dtype.kind in "fiub" else np.array([*map(as_number, map(str, cells))])

    def column(self, name: str, positions: Positions) -> Sequence[str]:
        """As the names of slices."""
        cells = self.cells(name)[positions]
        return [spell(each) if cells.dtype.kind in "fiu" else str(each) for each in cells.tolist()]

    def image_shape(self, positions: Positions) -> ImageShape | None:
        return None
