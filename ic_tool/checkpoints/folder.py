"""Model folders as transformers and timm write them: a configuration, and weights in one file or in shards."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.checkpoints.diagnosis import reading, unknown_file
from ic_tool.checkpoints.folder_files import described_by
from ic_tool.checkpoints.onnx_file import OnnxCheckpoint
from ic_tool.checkpoints.onnx_folder import as_folder, onnx_file_in
from ic_tool.checkpoints.stored import StoredTensor
from ic_tool.core.errors import InputError, listing

CONFIGURATION = "config.json"
# In the order that from_pretrained looks for them.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
ADAPTER = "adapter_config.json"
_ADAPTER_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_LARGEST_JSON = 2**27


def open_folder(path: Path, open_file: Callable[[Path], Checkpoint]) -> Checkpoint:
    named = read_json(path / CONFIGURATION).get("transformers_weights") if (path / CONFIGURATION).is_file() else None
    names = dict.fromkeys([*([Path(str(named)).name] if named else []), *WEIGHT_FILES])
    present = [path / name for name in names if (path / name).exists() or (path / name).is_symlink()]
    if (
        not present
        and (path / ADAPTER).exists()
        and (own := [name for name in _ADAPTER_FILES if (path / name).exists()])
    ):
        stored = dict(open_file(path / own[0]).stored)
        return _with_files(Checkpoint(path, f"PEFT adapter ({own[0]})", stored, holds="adapter"))
    if not present and (file := onnx_file_in(path)) and isinstance(exported := open_file(file), OnnxCheckpoint):
        return as_folder(exported, path)
    if not present:
        raise InputError(f"{path}: is a folder with no model.safetensors or pytorch_model.bin. {_remedy(path)}")
    if (path / ADAPTER).exists():
        raise InputError(
            f"{path}: holds a PEFT adapter beside whole weights. from_pretrained puts the adapter, and any head saved "
            "with it, over those. Keep the adapter and the whole model in separate folders."
        )
    stored = _weights(present[0], open_file)
    duplicates = [each for file in present[1:] if (each := _duplicate(file, stored, open_file))]
    shards = len({tensor.region.file for tensor in stored.values()})
    kind = f"model folder ({present[0].name.removesuffix('.index.json')}{f', {shards} shards' if shards > 1 else ''})"
    return _with_files(Checkpoint(path, kind, stored, duplicates=tuple(duplicates)))


def _with_files(checkpoint: Checkpoint) -> Checkpoint:
    copies = (checkpoint.stored, *checkpoint.duplicates)
    weights = dict.fromkeys(tensor.region.file.path for tensors in copies for tensor in tensors.values())
    indexes = {each.name for each in checkpoint.path.glob("*.index.json") if _lists(each, weights)}
    described = [each for each in described_by(checkpoint.path) if ".index." not in each.name or each.name in indexes]
    return replace(checkpoint, files={each.relative_to(checkpoint.path): each for each in (*described, *weights)})


def _lists(index: Path, weights: Collection[Path]) -> bool:
    try:
        return index.with_name(next(iter(read_json(index)["weight_map"].values()))) in weights
    except (InputError, LookupError, AttributeError, StopIteration, TypeError, ValueError):
        return False


def read_json(path: Path) -> dict[str, Any]:
    with reading(path) as file:
        text = file.read(_LARGEST_JSON)
        if not text.lstrip().startswith(b"{"):
            raise unknown_file(path, text, "a JSON object. Copy or download it again.")
        return dict(json.loads(text))


def _weights(file: Path, open_file: Callable[[Path], Checkpoint]) -> dict[str, StoredTensor]:
    if file.suffix != ".json":
        return dict(open_file(file).stored)
    shards = read_json(file).get("weight_map")
    if not (isinstance(shards, dict) and shards and all(Path(str(name)).name == name for name in shards.values())):
        raise InputError(f'{file}: "weight_map" must name a file in this folder for each tensor. Save the model again.')
    names = sorted(set(shards.values()))
    return {key: tensor for name in names for key, tensor in open_file(file.with_name(name)).stored.items()}


def _duplicate(
    file: Path, stored: Mapping[str, StoredTensor], open_file: Callable[[Path], Checkpoint]
) -> Mapping[str, StoredTensor] | None:
    """The same weights in the other format. They change too, so that either loads as the calibrated model."""
    try:
        tensors = _weights(file, open_file)
    except InputError:  # often a pointer that was never fetched
        return None
    same = (
        name in tensors and tensors[name].dtype == tensor.dtype and torch.equal(tensors[name].read(), tensor.read())
        for name, tensor in stored.items()
    )
    return tensors if all(same) else None


def _remedy(path: Path) -> str:
    if (path / ADAPTER).exists():
        return f"It describes a PEFT adapter, but lacks {_ADAPTER_FILES[0]}. Save or download it again."
    files = sorted(file.name for file in path.glob("*") if file.suffix in (".pt", ".pth", ".ckpt", ".safetensors"))
    return f"Give one of its files: {listing(files)}." if files else "Give a checkpoint, or a save_pretrained folder."
