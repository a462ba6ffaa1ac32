"""Telling the formats apart by their content; a file's suffix says little."""

from functools import partial
from pathlib import Path

from ic_tool.checkpoints.archive import Archive
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.checkpoints.diagnosis import reading, unknown_file
from ic_tool.checkpoints.exported import open_exported
from ic_tool.checkpoints.folder import open_folder
from ic_tool.checkpoints.safetensors_file import is_safetensors, open_safetensors
from ic_tool.checkpoints.torch_save import open_legacy_layout, open_zip_layout
from ic_tool.checkpoints.torchscript import open_torchscript
from ic_tool.core.errors import InputError, listing

_EXPECTED = "a checkpoint. Give a file of torch.save, safetensors, TorchScript or torch.export, or a model folder."


def open_checkpoint(path: Path, *, trust: bool = False, weights: str | None = None) -> Checkpoint:
    """Read where the tensors are. Nothing in the file is run. `weights` names one of several copies in it."""
    if path.is_dir():
        return open_folder(path, partial(_open_file, trust=trust, weights=weights))
    return _open_file(path, trust, weights)


def _open_file(path: Path, trust: bool, weights: str | None) -> Checkpoint:
    with reading(path) as file:
        start = file.read(512)
        if start.startswith(b"PK\x03\x04") and not is_safetensors(start):
            return _open_archive(Archive(path, file), trust, weights)
        if is_safetensors(start):
            return open_safetensors(path, file, weights)
        if start[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"):
            return open_legacy_layout(path, file, trust, weights)
        raise unknown_file(path, start, _EXPECTED)


def _open_archive(archive: Archive, trust: bool, weights: str | None) -> Checkpoint:
    if "archive_format" in archive or "serialized_exported_program.json" in archive:
        checkpoint = open_exported(archive)
    elif "bytecode.pkl" in archive:
        raise InputError(
            f"{archive.path}: is saved for the mobile interpreter, which keeps a second copy of the program. "
            "Calibrate the TorchScript model, then convert that."
        )
    elif "constants.pkl" in archive:
        checkpoint = open_torchscript(archive)
    elif "data.pkl" in archive:
        checkpoint = open_zip_layout(archive, trust, weights)
    else:
        raise InputError(
            f"{archive.path}: is a zip archive of {listing(list(archive), 3)}, not a checkpoint. "
            "If a model is inside, unpack it; rows go after --data."
        )
    if weights is not None and checkpoint.holds != "weights":
        raise InputError(f"{archive.path}: holds one set of weights, so leave out --weights.")
    # torch never checks these, and a flipped bit would pass for a weight.
    for member in {tensor.region.member for tensor in checkpoint.stored.values()}:
        if member is not None:
            member.verify(archive.path)
    return checkpoint
