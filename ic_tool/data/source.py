"""What every kind of source provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import Inputs, Preprocessing
from ic_tool.data.hashing import Hashes
from ic_tool.data.labels import Labels

Kind: TypeAlias = Literal["images", "text", "tensors"]
Positions: TypeAlias = NDArray[np.int64]
ImageShape: TypeAlias = tuple[int, int, int]  # (channels, height, width)


class Source(ABC):
    """The rows of one split, in a fixed order. Making one reads nothing."""

    name: str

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
        """From each row's content; `hashing` says how."""

    @property
    def reading(self) -> str | None:
        """Whatever, beside a row's id, decides what `read` gives. None if the ids cannot be relied on."""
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
