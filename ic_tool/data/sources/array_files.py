"""Finding the arrays in .npz, .safetensors and .pt files. None of them is ever unpickled unsafely."""

import math
import pickle
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.lib import format as npy
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor

from ic_tool.core.errors import InputError, first_line

Array = NDArray[Any]
Arrays = Mapping[str, Callable[[], Array]]  # each is opened only if it is used: the others may be anything

HELD_BYTES = 32 * 2**20  # a larger array is mapped
MOST_REPEATED_BYTES = 4 * 2**30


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
    """`np.load` maps no member of an archive."""
    with zipfile.ZipFile(path) as archive, archive.open(member) as file, path.open("rb") as raw:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, by_column, dtype = read_header(file)
        if dtype.hasobject:
            raise InputError(
                f"{path}: {member.filename} holds Python objects, and loading those could run code. Save it with a "
                "plain type, such as `.astype('float32')` or `.astype(str)`."
            )
        size = math.prod(shape) * dtype.itemsize
        order: Literal["C", "F"] = "F" if by_column else "C"
        if size != member.file_size - file.tell():
            raise ValueError(f"{member.filename} is not of the size that its header claims")
        if size <= HELD_BYTES:
            return np.frombuffer(file.read(), dtype=dtype).reshape(shape, order=order)
        if member.compress_type == zipfile.ZIP_STORED:
            raw.seek(member.header_offset + 26)  # the lengths of the name and the extra field end a 30-byte zip header
            start = member.header_offset + 30 + sum(struct.unpack("<HH", raw.read(4))) + file.tell()
            return np.memmap(raw, dtype, "r", start, shape, order)
        if size > shutil.disk_usage(tempfile.gettempdir()).free:
            raise InputError(
                f"{path}: unpacks to {size / 2**30:,.1f} GiB, more than is free in {tempfile.gettempdir()}. "
                "Save it with numpy.savez, which does not compress, or set TMPDIR."
            )
        with tempfile.TemporaryFile() as unpacked:
            shutil.copyfileobj(file, unpacked)
            return np.memmap(unpacked, dtype, "r", 0, shape, order)


def _safetensors(path: Path) -> Arrays:
    return {name: partial(as_array, tensor) for name, tensor in load_file(path).items()}


def _torch(path: Path) -> Arrays:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path}: is damaged, or holds objects other than tensors, and loading those could run code. "
            "Save it as torch.save({'x': inputs, 'y': labels}, path), with two tensors."
        ) from error
    if isinstance(content, tuple | list) and len(content) == 2:
        content = dict(zip("xy", content, strict=True))
    return (
        {str(name): partial(as_array, each) for name, each in content.items()} if isinstance(content, Mapping) else {}
    )


def as_array(value: object) -> np.ndarray:
    if isinstance(value, list | tuple) and value and all(isinstance(each, str) for each in value):
        return np.array(value, dtype=object)  # NumPy's own text would give each the width of the longest
    if not isinstance(value, Tensor):
        return np.asarray(value)
    if value.nbytes > max(MOST_REPEATED_BYTES, value.untyped_storage().nbytes()):
        raise ValueError("a tensor that repeats its stored values is past the limit of 4 GiB")
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)


ARRAY_READERS: Mapping[str, Callable[[Path], Arrays]] = {
    ".npz": _npz,
    ".safetensors": _safetensors,
    ".pt": _torch,
    ".pth": _torch,
}
