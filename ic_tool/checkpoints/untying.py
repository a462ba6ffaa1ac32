"""A copy of a model folder in which the head has weights of its own, and no longer the embedding's."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from ic_tool.checkpoints.archive import blocks
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.checkpoints.folder import CONFIGURATION, read_json
from ic_tool.checkpoints.safetensors_file import recognises

_TIED = "tie_word_embeddings"


def write_untied(
    checkpoint: Checkpoint, source: str, copies: Sequence[str], renamed: Mapping[str, str], folder: Path
) -> None:
    """Each of the `copies` gets the values of `source`: in the file that has that name, or else beside the source."""
    others = {place: file for place, file in checkpoint.files.items() if file not in checkpoint.weight_files}
    replace(checkpoint, files=others).write({}, folder)
    for tensors in (checkpoint.stored, *checkpoint.duplicates):
        homes = {name: tensors.get(name, tensors[source]).region.file.path for name in copies}
        files = dict.fromkeys(each.region.file.path for each in tensors.values())
        for file in files:
            with file.open("rb") as opened:
                write = _safetensors if recognises(opened.read(512)) else _pickled
            write(file, source, [name for name in copies if homes[name] == file], renamed, folder / file.name)
        added = {name: home.name for name, home in homes.items() if name not in tensors}
        for index in folder.glob("*.index.json"):
            if {each.name for each in files} & set(read_json(index)["weight_map"].values()):
                _update_index(index, added, renamed, tensors[source].size)
    settings = read_json(folder / CONFIGURATION) | {_TIED: False}
    for inner in (
        each for key, each in settings.items() if key in ("text_config", "decoder") and isinstance(each, dict)
    ):
        inner[_TIED] = False
    _write_json(folder / CONFIGURATION, settings)


def _safetensors(file: Path, source: str, copies: Sequence[str], renamed: Mapping[str, str], copy: Path) -> None:
    with file.open("rb") as old, copy.open("wb") as new:
        start = 8 + int.from_bytes(old.read(8), "little")
        header = json.loads(old.read(start - 8))
        entries = {name: each for name, each in header.items() if name != "__metadata__"}
        entries = {renamed.get(name, name): each for name, each in entries.items()} | {
            name: entries[source] for name in copies if name not in entries
        }
        # A copy follows its source, so the widest dtypes stay first, and each tensor aligned.
        order = sorted(entries, key=lambda name: entries[name]["data_offsets"])
        described, end = {key: each for key, each in header.items() if key == "__metadata__"}, 0
        for name in order:
            first, last = entries[name]["data_offsets"]
            described[name] = entries[name] | {"data_offsets": [end, end := end + last - first]}
        text = json.dumps(described, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        new.write(len(text).to_bytes(8, "little") + text)
        for first, last in (entries[name]["data_offsets"] for name in order):
            new.writelines(blocks(old, start + first, last - first))


def _pickled(file: Path, source: str, copies: Sequence[str], renamed: Mapping[str, str], copy: Path) -> None:
    tensors = torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    own = {name: tensors[name if name in tensors else source].clone() for name in copies}
    torch.save({renamed.get(name, name): each for name, each in tensors.items()} | own, copy)


def _update_index(path: Path, added: Mapping[str, str], renamed: Mapping[str, str], size: int) -> None:
    index = read_json(path)
    index["weight_map"] = {renamed.get(name, name): file for name, file in index["weight_map"].items()} | dict(added)
    if "total_size" in index.get("metadata", {}):
        index["metadata"]["total_size"] += size * len(added)
    _write_json(path, index)


def _write_json(path: Path, content: Mapping[str, object]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", "utf-8")
