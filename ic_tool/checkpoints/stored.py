"""A tensor as a place in a file. Every format is read, and changed, through this."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path

import torch
from torch import Tensor

from ic_tool.checkpoints.archive import Member
from ic_tool.core.errors import InputError

_LARGEST_EXPANSION = 2**28  # elements of a tensor that repeats its stored values


@dataclass(frozen=True)
class MappedFile:
    path: Path

    @cached_property
    def storage(self) -> torch.UntypedStorage:
        """A private mapping: nothing done to it reaches the file."""
        size = self.path.stat().st_size
        return torch.from_file(str(self.path), shared=False, size=size, dtype=torch.uint8).untyped_storage()


@dataclass(frozen=True)
class Region:
    """The bytes of one storage."""

    file: MappedFile
    start: int
    size: int
    member: Member | None = None  # in a zip archive

    @staticmethod
    def of(file: MappedFile, member: Member) -> "Region":
        return Region(file, member.start, member.size, member)


@dataclass(frozen=True)
class StoredTensor:
    region: Region
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    offset: int = 0  # in elements, from the region's start

    def __post_init__(self) -> None:
        numbers = (*self.shape, *self.strides, self.offset)
        if len(self.shape) != len(self.strides) or not all(type(n) is int and 0 <= n < 2**62 for n in numbers):
            raise ValueError("a tensor has an impossible shape")
        needed = (self.offset + self._span) * self.dtype.itemsize
        if (self._span and needed > self.region.size) or prod(self.shape) > max(self._span, _LARGEST_EXPANSION):
            raise ValueError(f"a tensor claims the shape {self.shape}, but only {self.region.size:,} bytes are stored")

    @property
    def start(self) -> int:
        return self.region.start + self.offset * self.dtype.itemsize

    @property
    def size(self) -> int:
        """Bytes from the first element to the end of the last."""
        return self._span * self.dtype.itemsize

    @property
    def _span(self) -> int:
        if 0 in self.shape:
            return 0
        return 1 + sum((length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True))

    def view(self) -> Tensor:
        """Memory-mapped, unless it is misaligned, as in torch's legacy layout."""
        if not self.size or self.start % self.dtype.itemsize:
            return self.read()
        storage = self.region.file.storage[self.start : self.start + self.size]
        return torch.empty(0, dtype=self.dtype).set_(storage, 0, self.shape, self.strides)

    def read(self) -> Tensor:
        """In memory of its own."""
        with self.region.file.path.open("rb") as file:
            file.seek(self.start)
            raw = torch.empty(self.size, dtype=torch.uint8)
            file.readinto(raw.numpy().data)
        return torch.empty(0, dtype=self.dtype).set_(raw.untyped_storage(), 0, self.shape, self.strides)

    def overlaps(self, other: "StoredTensor") -> bool:
        start, end = min(self.start, other.start), max(self.start + self.size, other.start + other.size)
        if self.region.file != other.region.file or not self.size or end - start >= self.size + other.size:
            return False
        # Columns of one matrix interleave without sharing a byte.
        taken = torch.zeros(end - start, dtype=torch.bool)
        self._bytes_in(taken, self.start - start).fill_(True)
        return bool(other._bytes_in(taken, other.start - start).any())

    def write(self, values: Tensor, copy: Path) -> None:
        """Replace this tensor's elements in `copy`, a copy of its file."""
        if values.dtype != self.dtype or tuple(values.shape) != self.shape:
            raise ValueError(f"expected {self.dtype} {self.shape}, not {values.dtype} {tuple(values.shape)}")
        if not self.size:
            return
        taken = torch.zeros(self.size, dtype=torch.bool)
        self._bytes_in(taken, 0).fill_(True)
        if int(taken.count_nonzero()) != values.nbytes:
            raise InputError(
                f"{self.region.file.path}: the head repeats its stored values (an expanded tensor), so they cannot "
                "be changed one by one. Save the model again with contiguous tensors."
            )
        with copy.open("rb+") as file:
            file.seek(self.start)
            raw = bytearray(file.read(self.size))
            torch.frombuffer(raw, dtype=self.dtype).as_strided(self.shape, self.strides).copy_(values.detach())
            file.seek(self.start)
            file.write(raw)
            if self.region.member is not None:
                self.region.member.update_checksum(file)

    def _bytes_in(self, flags: Tensor, start: int) -> Tensor:
        width = self.dtype.itemsize
        return flags.as_strided((*self.shape, width), (*(stride * width for stride in self.strides), 1), start)
