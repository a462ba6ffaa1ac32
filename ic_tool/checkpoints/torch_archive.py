"""The zip archives of `torch.save`, TorchScript and `torch.export`, which differ in their members."""

from pathlib import Path
from typing import BinaryIO

from ic_tool.checkpoints.archive import Archive
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.checkpoints.exported import open_exported
from ic_tool.checkpoints.torch_save import open_zip_layout
from ic_tool.checkpoints.torchscript import open_torchscript
from ic_tool.core.errors import InputError, listing


def recognises(start: bytes) -> bool:
    return start.startswith(b"PK\x03\x04")


def open_file(path: Path, file: BinaryIO, trust: bool, weights: str | None) -> Checkpoint:
    archive = Archive(path, file)
    if "archive_format" in archive or "serialized_exported_program.json" in archive:
        checkpoint = open_exported(archive)
    elif "bytecode.pkl" in archive:
        raise InputError(
            f"{path}: is saved for the mobile interpreter, which keeps a second copy of the program. "
            "Calibrate the TorchScript model, then convert that."
        )
    elif "constants.pkl" in archive:
        checkpoint = open_torchscript(archive)
    elif "data.pkl" in archive:
        checkpoint = open_zip_layout(archive, trust, weights)
    else:
        raise InputError(
            f"{path}: is a zip archive of {listing(list(archive), 3)}, not a checkpoint. "
            "If a model is inside, unpack it; rows go after --data."
        )
    if weights is not None and checkpoint.holds != "weights":
        raise InputError(f"{path}: holds one set of weights, so leave out --weights.")
    # torch never checks these, and a flipped bit would pass for a weight.
    for member in {tensor.region.member for tensor in checkpoint.stored.values()}:
        if member is not None:
            member.verify(path)
    return checkpoint
