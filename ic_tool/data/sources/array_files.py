"""Finding the arrays in .npz, .safetensors and .pt files. None of them is ever unpickled unsafely."""

import io
import json
import math
import pickle
import shutil
import struct
import tempfile
import threading
import weakref
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from numpy.lib import format as npy
from safetensors import safe_open
from torch import Tensor

from ic_tool.core.errors import InputError, first_line
from ic_tool.data.sources.stored_array import HELD_BYTES, Array, StoredArray

# Each array is opened only if it is used: the others may be anything.
Arrays = Mapping[str, Callable[[], Array]]

MOST_HELD_BYTES = 4 * 2**30
_SAFETENSORS_TYPES = {
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    "BF16": "<u2",
    "BOOL": "?",
}


def open_arrays(path: Path) -> Arrays:
    with _refusing(path):
        arrays = ARRAY_READERS[path.suffix.lower()](path)
    return {name: _refusing(path)(load) for name, load in arrays.items()}


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # three libraries' parsers, each with its own kinds
        raise InputError(
            f"{path}: cannot be read as a {path.suffix} file of arrays ({first_line(error)}). Copy or save it again."
        ) from error


def _npz(path: Path) -> Arrays:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    return {member.filename.removesuffix(".npy"): partial(_npz_member, path, member) for member in members}


def _npz_member(path: Path, member: zipfile.ZipInfo) -> Array:
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, by_column, dtype = read_header(file)
        if dtype.hasobject:
            raise InputError(
                f"{path}: {member.filename} holds Python objects, and loading those could run code. Save it with a "
                "plain type, such as `.astype('float32')` or `.astype(str)`."
            )
        start, size = file.tell(), math.prod(shape) * dtype.itemsize
        packed = member.compress_type != zipfile.ZIP_STORED
        if size != member.file_size - start or (not packed and size > path.stat().st_size):
            raise ValueError(f"{member.filename} is not of the size that its header claims")
        if size <= HELD_BYTES or by_column:
            _check_held_size(size)
            return np.frombuffer(file.read(), dtype=dtype).reshape(shape, order="F" if by_column else "C")
        if packed:
            return StoredArray(str(path), _Unpacked(path, file, size).open, 0, shape, dtype)
    with path.open("rb") as raw:
        raw.seek(member.header_offset + 26)  # the lengths of the name and the extra field end a 30-byte zip header
        start += member.header_offset + 30 + sum(struct.unpack("<HH", raw.read(4)))
    return StoredArray(str(path), lambda: path.open("rb"), start, shape, dtype)


class _Unpacked:
    """A large compressed array, unpacked into a nameless file that no crash can leave behind."""

    def __init__(self, path: Path, packed: IO[bytes], size: int) -> None:
        if size > shutil.disk_usage(tempfile.gettempdir()).free:
            raise InputError(
                f"{path}: unpacks to {size / 2**30:,.1f} GiB, more than is free in {tempfile.gettempdir()}. "
                "Save it with numpy.savez, which does not compress, or set TMPDIR."
            )
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as this object
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)
        shutil.copyfileobj(packed, self._file, 2**20)

    @contextmanager
    def open(self) -> Iterator[io.BufferedIOBase]:
        with self._lock:
            yield self._file


def _safetensors(path: Path) -> Arrays:
    with safe_open(path, "numpy") as checked:  # the library holds every claimed size against the file
        names = list(checked.keys())
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))

    def locate(name: str) -> Array:
        entry = header[name]
        if entry["dtype"] not in _SAFETENSORS_TYPES:
            raise InputError(f'{path}: "{name}" is stored as {entry["dtype"]}. Save it as float32.')
        dtype, offset = np.dtype(_SAFETENSORS_TYPES[entry["dtype"]]), 8 + length + entry["data_offsets"][0]
        shape = tuple(entry["shape"])
        return StoredArray(str(path), lambda: path.open("rb"), offset, shape, dtype, entry["dtype"] == "BF16")

    return {name: partial(locate, name) for name in names}


def _torch(path: Path) -> Arrays:
    def load(device: str) -> Mapping[Any, Any]:
        try:
            content = torch.load(path, map_location=device, weights_only=True)
        except pickle.UnpicklingError as error:
            raise InputError(
                f"{path}: is damaged, or holds objects other than tensors, and loading those could run code. "
                "Save it as torch.save({'x': inputs, 'y': labels}, path), with two tensors."
            ) from error
        if isinstance(content, tuple | list) and len(content) == 2:
            return dict(zip("xy", content, strict=True))
        return content if isinstance(content, Mapping) else {}

    def locate(name: str) -> Array:
        value = entries[name]
        if isinstance(value, Tensor) and not value.is_contiguous():
            _check_held_size(value.numel() * value.element_size())
        if isinstance(value, Tensor) and value.is_meta:
            offset = getattr(value.untyped_storage(), "_checkpoint_offset", None)
            if offset is not None and value.is_contiguous():
                return _stored_tensor(path, value, offset)
            value = load("cpu")[name]
        return as_array(value)

    large = path.stat().st_size > HELD_BYTES and zipfile.is_zipfile(path)
    entries = load("meta" if large else "cpu")
    return {str(name): partial(locate, name) for name in entries}


def _stored_tensor(path: Path, tensor: Tensor, storage_offset: int) -> StoredArray:
    offset = storage_offset + int(tensor.storage_offset()) * tensor.element_size()
    if offset + tensor.numel() * tensor.element_size() > path.stat().st_size:
        raise ValueError("a tensor is not of the size that its header claims")
    bfloat16 = tensor.dtype == torch.bfloat16
    dtype = np.dtype("<u2") if bfloat16 else torch.empty(0, dtype=tensor.dtype).numpy().dtype
    return StoredArray(str(path), lambda: path.open("rb"), offset, tuple(tensor.shape), dtype, bfloat16)


def _check_held_size(size: int) -> None:
    if size > MOST_HELD_BYTES:
        raise ValueError("an array whose rows are not contiguous is read whole, and this is past the limit of 4 GiB")


def as_array(value: object) -> np.ndarray:
    if not isinstance(value, Tensor):
        return np.asarray(value)
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)


ARRAY_READERS: Mapping[str, Callable[[Path], Arrays]] = {
    ".npz": _npz,
    ".safetensors": _safetensors,
    ".pt": _torch,
    ".pth": _torch,
}
