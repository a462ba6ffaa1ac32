"""`torch.export` archives (.pt2)."""

import json
from typing import Any

import torch

from ic_tool.checkpoints.archive import Archive
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.checkpoints.stored import MappedFile, Region, StoredTensor
from ic_tool.core.errors import InputError

OLDEST_TORCH = "2.9"  # that writes and reads this layout
PROGRAM = "models/model.json"
_PAYLOADS = {"data/weights": "model_weights_config.json", "data/constants": "model_constants_config.json"}
# The numbers of torch's export schema; importing that takes seconds.
_DTYPES = {
    **{1: torch.uint8, 2: torch.int8, 3: torch.int16, 4: torch.int32, 5: torch.int64},
    **{6: torch.float16, 7: torch.float32, 8: torch.float64, 10: torch.complex64, 11: torch.complex128},
    **{12: torch.bool, 13: torch.bfloat16},
}


def open_exported(archive: Archive) -> Checkpoint:
    if any(name.startswith("data/aotinductor/") for name in archive):
        raise InputError(
            f"{archive.path}: is compiled by AOTInductor, which builds the weights into machine code. "
            "Calibrate the output of torch.export.save, then compile that."
        )
    if PROGRAM not in archive or any(f"{folder}/{index}" not in archive for folder, index in _PAYLOADS.items()):
        raise InputError(
            f"{archive.path}: is not one program in the .pt2 layout of torch {OLDEST_TORCH} and later. Calibrate the "
            "state dict, then export that; or load it with such a torch, and save it again with torch.export.save."
        )
    file = MappedFile(archive.path)
    tensors = {
        name: _tensor(archive, file, folder, name, payload)
        for folder, index in _PAYLOADS.items()
        for name, payload in json.loads(archive.read(f"{folder}/{index}"))["config"].items()
    }
    return Checkpoint(archive.path, "torch.export archive", tensors, holds="exported")


def _tensor(archive: Archive, file: MappedFile, folder: str, name: str, payload: Any) -> StoredTensor:
    layout = payload["tensor_meta"]
    if payload["use_pickle"] or layout["dtype"] not in _DTYPES:
        raise InputError(
            f"{archive.path}: {name} is not a plain tensor; it may be quantised. "
            "Export the model with floating-point weights."
        )
    return StoredTensor(
        Region.of(file, archive.member(f"{folder}/{payload['path_name']}")),
        _DTYPES[layout["dtype"]],
        tuple(size["as_int"] for size in layout["sizes"]),
        tuple(stride["as_int"] for stride in layout["strides"]),
        layout["storage_offset"]["as_int"],
    )
