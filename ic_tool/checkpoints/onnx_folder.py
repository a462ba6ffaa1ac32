"""An ONNX file among its model's other files, as optimum saves it: beside them, or in their subfolder onnx/."""

import os
from dataclasses import replace
from pathlib import Path

from ic_tool.checkpoints.folder_files import described_by
from ic_tool.checkpoints.onnx_file import OnnxCheckpoint
from ic_tool.core.errors import InputError, listing

_SUBFOLDER, _USUAL_NAME = "onnx", "model.onnx"


def onnx_file_in(folder: Path) -> Path | None:
    files = [*sorted(folder.glob("*.onnx")), *sorted(folder.glob(f"{_SUBFOLDER}/*.onnx"))]
    chosen = [each for each in files if each.name == _USUAL_NAME] or files
    if len(chosen) > 1:
        raise InputError(f"{folder}: holds several ONNX models. Name the one that you deploy: {listing(chosen)}.")
    return chosen[0] if chosen else None


def homes_of(file: Path) -> tuple[Path, ...]:
    """The folders whose files describe it, the nearest first."""
    whole = Path(os.path.abspath(file.parent))  # noqa: PTH100 (links stay)
    above = file.parent.parent if file.parent.name == _SUBFOLDER else whole.parent
    is_part = whole.name == _SUBFOLDER and (above / "config.json").is_file()
    return (file.parent, above) if is_part else (file.parent,)


def descriptions_of(file: Path) -> list[Path]:
    """An index lists weights in another format."""
    return [each for home in homes_of(file) for each in described_by(home) if not each.name.endswith(".index.json")]


def as_folder(checkpoint: OnnxCheckpoint, folder: Path) -> OnnxCheckpoint:
    """Where the subfolder itself is named, its copy gets the files from above it, or it would have no configuration."""
    places: dict[Path, Path] = {}
    for each in (*checkpoint.weight_files, *descriptions_of(checkpoint.file)):
        is_inside = each.is_relative_to(folder)
        places.setdefault(each.relative_to(folder if is_inside else homes_of(checkpoint.file)[-1]), each)
    kind = f"ONNX folder ({checkpoint.file.relative_to(folder).as_posix()})"
    return replace(checkpoint, path=folder, format=kind, files=places)
