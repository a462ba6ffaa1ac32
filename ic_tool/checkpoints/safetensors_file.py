"""safetensors: a length, a JSON header, then each tensor's bytes."""

import json
from collections.abc import Mapping
from math import prod
from pathlib import Path
from typing import BinaryIO

import torch
from safetensors import safe_open

from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.checkpoints.copies import choose_copy
from ic_tool.checkpoints.stored import MappedFile, Region, StoredTensor
from ic_tool.core.errors import InputError

CALIBRATION_KEY = "ictool"  # in the metadata of a .ictool file
_LARGEST_HEADER = 100_000_000  # the format's own limit
_DTYPES = {
    **{"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16},
    **{"F8_E4M3": torch.float8_e4m3fn, "F8_E5M2": torch.float8_e5m2, "C64": torch.complex64, "BOOL": torch.bool},
    **{"I64": torch.int64, "I32": torch.int32, "I16": torch.int16, "I8": torch.int8},
    **{"U64": torch.uint64, "U32": torch.uint32, "U16": torch.uint16, "U8": torch.uint8},
}


def recognises(start: bytes) -> bool:
    return start[8:9] == b"{" and b"\0" in start[:8]


def open_file(path: Path, file: BinaryIO, trust: bool, weights: str | None) -> Checkpoint:
    tensors, metadata = read_header(path, file)
    if CALIBRATION_KEY in metadata:
        raise InputError(f"{path}: is a calibration, not a model. Merge it into one: ictool fold MODEL {path.name}")
    if not tensors:
        raise InputError(f"{path}: holds no tensors. Save the model's state dict in it.")
    copy, messages = choose_copy({"": tensors}, weights, path)
    return Checkpoint(path, "safetensors", tensors, messages=messages).renamed(copy.names(tensors))


def read_header(path: Path, file: BinaryIO) -> tuple[dict[str, StoredTensor], Mapping[str, str]]:
    """The tensors and the metadata."""
    file.seek(0)
    length = int.from_bytes(file.read(8), "little")
    if length > _LARGEST_HEADER:
        raise ValueError(f"its header claims {length:,} bytes")
    start, size = 8 + length, path.stat().st_size
    if start > size:
        raise EOFError
    header = json.loads(file.read(length))
    metadata = header.pop("__metadata__", None) or {}
    tensors, mapped = {}, MappedFile(path)
    for name, entry in header.items():
        begin, end = entry["data_offsets"]
        if start + end > size:
            raise EOFError
        if entry["dtype"] not in _DTYPES:
            raise InputError(f"{path}: {name} has the dtype {entry['dtype']}. Save the model in float16 or wider.")
        shape = tuple(int(each) for each in entry["shape"])
        strides = tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
        region = Region(mapped, start + begin, end - begin)
        tensors[name] = StoredTensor(region, _DTYPES[entry["dtype"]], shape, strides)
    with safe_open(path, "pt"):  # the library checks for gaps, overlaps and sizes that disagree
        return tensors, metadata
