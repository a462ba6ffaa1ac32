"""Telling the formats apart by their content; a file's suffix says little."""

from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType

from ic_tool.checkpoints import onnx_file
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.checkpoints.diagnosis import reading, unknown_file
from ic_tool.checkpoints.folder import open_folder
from ic_tool.core.errors import InputError

# Each has `recognises(start)` and `open_file(path, file, trust, weights)`. The first that recognises a file opens it.
_FORMATS = (
    "safetensors_file",
    "torch_archive",
    "onnx_file",
    "torch_save",
)
_EXPECTED = "a checkpoint. Give a model folder, or a file such as torch.save, safetensors or an ONNX export writes."


def open_checkpoint(path: Path, *, trust: bool = False, weights: str | None = None) -> Checkpoint:
    """Read where the tensors are. Nothing in the file is run. `weights` names one of several copies in it."""
    if path.is_dir():
        return open_folder(path, partial(_open_file, trust=trust, weights=weights))
    return _open_file(path, trust, weights)


def weight_files(path: Path, weights: str | None = None) -> tuple[Path, ...]:
    """Those of a model that has been opened before. Of single files, only ONNX keeps weights in others."""
    if not path.is_dir():
        with reading(path) as file:
            if _format_of(file.read(512)) is not onnx_file:
                return (path,)
    return open_checkpoint(path, trust=True, weights=weights).weight_files


def _open_file(path: Path, trust: bool, weights: str | None) -> Checkpoint:
    with reading(path) as file:
        if (module := _format_of(start := file.read(512))) is None:
            raise unknown_file(path, start, _EXPECTED)
        checkpoint: Checkpoint = module.open_file(path, file, trust, weights)
        _refuse_disguise(checkpoint)
        return checkpoint


def _format_of(start: bytes) -> ModuleType | None:
    modules = (import_module(f"{__package__}.{name}") for name in _FORMATS)
    return next((module for module in modules if module.recognises(start)), None)


def _refuse_disguise(checkpoint: Checkpoint) -> None:
    """People take these suffixes as a promise that opening the file runs none of its code."""
    is_program = checkpoint.holds in ("script", "exported") or checkpoint.pickled_module
    if is_program and (suffix := checkpoint.path.suffix.lower()) in (".safetensors", ".onnx"):
        usual = ".pt2" if checkpoint.holds == "exported" else ".pt"
        raise InputError(
            f"{checkpoint.path}: is named as {suffix[1:]}, but is a program ({checkpoint.format}), and loading it "
            f"would run its code. If you trust it, end its name in {usual}."
        )
