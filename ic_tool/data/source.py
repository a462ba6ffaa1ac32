"""What every kind of source provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.errors import InputError
from ic_tool.core.hashing import Hashes
from ic_tool.core.preprocessing import Inputs, Key, Preprocessing, Texts
from ic_tool.tasks.labels import Labels

Kind: TypeAlias = Literal["images", "text", "tensors"]
Positions: TypeAlias = NDArray[np.int64]
ImageShape: TypeAlias = tuple[int, int, int]  # (channels, height, width)


LABEL_NAMES = ("y", "label", "labels", "target")


class Source(ABC):
    """The rows of one split, in a fixed order. Making one reads nothing."""

    name: str
    thread_safe = True

    @property
    @abstractmethod
    def kind(self) -> Kind: ...

    @property
    @abstractmethod
    def labels(self) -> Labels: ...

    @abstractmethod
    def read(self, positions: Positions, preprocessing: Preprocessing) -> Inputs:
        """One batch, which the caller may change."""

    @abstractmethod
    def ids(self, positions: Positions) -> Hashes:
        """As `.ictool` files store them; `hashing` says how."""

    @abstractmethod
    def input_hashes(self, positions: Positions) -> Hashes:
        """Of all that the model gets. Copies of a row share theirs."""

    def value_hashes(self, positions: Positions) -> Hashes:
        """Like those, and the same whether the rows come as arrays or from a Dataset."""
        return self.input_hashes(positions)

    def weights(self, positions: Positions) -> NDArray[np.float64] | None:
        """None where every row counts the same."""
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

    def column(self, name: str, positions: Positions) -> Sequence[str]:
        raise InputError(f'{self.name}: has no columns, so none named "{name}". Slice by "class", or use a table.')

    def image_shape(self, positions: Positions) -> ImageShape | None:
        return None
