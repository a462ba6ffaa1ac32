"""Files written by `torch.save`, in the zip layout and the legacy one."""

import io
import mmap
import re
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, cast

from ic_tool.checkpoints.archive import Archive
from ic_tool.checkpoints.checkpoint import EXTRA_STATE, Checkpoint
from ic_tool.checkpoints.copies import choose_copy
from ic_tool.checkpoints.pickled_module import PickledModule, is_module, state_of, submodules, unwrapped
from ic_tool.checkpoints.pickles import Inert, Pickle, PickledTensor, children, read_pickle, walk
from ic_tool.checkpoints.stored import MappedFile, Region
from ic_tool.checkpoints.training_record import RECORD_KEY, decode_record
from ic_tool.core.errors import InputError, listing

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_TRAINING_STATE = re.compile(
    rf"(^|[._])(opt|optim|optimi[sz]ers?|\w*scheduler\w*|scaler|rng\w*|loops|{RECORD_KEY})($|[._])"
)


def open_zip_layout(archive: Archive, trust: bool, weights: str | None) -> Checkpoint:
    pickle = read_pickle(io.BytesIO(archive.read("data.pkl")))
    _refuse_code(pickle, archive.path, trust)
    file = MappedFile(archive.path)
    regions = {key: Region.of(file, archive.member(f"data/{key}")) for key in pickle.storages}
    return _checkpoint(archive.path, "torch.save", pickle.root, regions, weights)


def recognises(start: bytes) -> bool:
    """The legacy layout, which starts as a pickle."""
    return start[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def open_file(path: Path, opened: BinaryIO, trust: bool, weights: str | None) -> Checkpoint:
    """Five pickles (a mark, a version, the machine, the object, its storages' keys), then each storage."""
    # A mapping, unlike a file, allocates nothing for a read that claims more than there is.
    with mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as mapping:
        file = cast(BinaryIO, mapping)
        mark = read_pickle(file)
        _refuse_code(mark, path, trust)
        if mark.root != _LEGACY_MAGIC:
            raise InputError(f"{path}: is a plain pickle, not a PyTorch checkpoint. Save the model with torch.save.")
        _version, machine, pickle, keys = parts = [read_pickle(file) for _ in range(4)]
        for part in parts:
            _refuse_code(part, path, trust)
        if not machine.root["little_endian"]:
            raise InputError(f"{path}: was saved on a big-endian machine. Load and save it again on this one.")
        regions, place, mapped = {}, file.tell(), MappedFile(path)
        for key in keys.root:
            if place + 8 > len(mapping):
                raise EOFError
            size = struct.unpack_from("<Q", mapping, place)[0] * pickle.storages[key].dtype.itemsize
            regions[key] = Region(mapped, place + 8, size)
            place += 8 + size
        if place > len(mapping):
            raise EOFError
    return _checkpoint(path, "torch.save, legacy layout", pickle.root, regions, weights)


def _refuse_code(pickle: Pickle, path: Path, trust: bool) -> None:
    if pickle.calls and not trust:
        raise InputError(
            f"{path}: loading this pickle would run {listing(pickle.calls)}. "
            "If you trust where it came from, add --trust."
        )


def _checkpoint(path: Path, layout: str, root: Any, regions: Mapping[str, Region], weights: str | None) -> Checkpoint:
    if any(isinstance(node, Inert) and node.maker.name == "_rebuild_qtensor" for _, node in walk(root)):
        raise InputError(f"{path}: holds quantised weights. Calibrate the model before quantising it.")
    containers = _containers(root)
    if not containers:
        raise InputError(
            f"{path}: holds no model weights. Give a file saved with torch.save(model.state_dict(), path)."
        )
    states = {name: _state(container) for name, container in containers.items()}
    copy, messages = choose_copy(states, weights, path)
    container, state = containers[copy.container], states[copy.container]
    names = copy.names(state)
    chosen = {state[key] for key in names}
    others = {name: node for name, node in walk(root) if isinstance(node, PickledTensor) and node not in chosen}
    entries = dict(children(root))
    record, arch = entries.get(RECORD_KEY), entries.get("arch")
    module = _module_at(container, copy.prefix) if is_module(container) else None
    kind = "pickled module" if module else "training checkpoint" if copy.container else "state dict"
    versions = _versions(container)
    return Checkpoint(
        path,
        f"{kind} ({layout})",
        stored={name: state[key].within(regions[state[key].storage.key]) for key, name in names.items()},
        others={name: tensor.within(regions[tensor.storage.key]) for name, tensor in others.items()},
        messages=messages,
        pickled_module=PickledModule(module, regions.__getitem__) if module else None,
        module_versions={
            name.rpartition(".")[0]: versions[key.rpartition(".")[0]]
            for key, name in names.items()
            if key.rpartition(".")[0] in versions
        },
        extra_state={
            key: _with_tensors(value, regions)
            for key, value in children(container)
            if key.endswith(EXTRA_STATE) and not isinstance(value, PickledTensor)
        },
        arch_entry=arch if isinstance(arch, str) else None,
        training=None if record is None else decode_record(_with_tensors(record, regions), path),
    )


def _containers(root: Any) -> dict[str, Any]:
    """The state dicts and whole modules in a file, by their paths."""
    found: dict[str, Any] = {}
    inside_modules: set[int] = set()
    for path, node in walk(root):
        if id(node) in inside_modules or _TRAINING_STATE.search(path.lower()) or EXTRA_STATE in path:
            continue
        if is_module(node):
            found[path] = unwrapped(node)
            inside_modules.update(id(each) for _, each in walk(node))
        elif isinstance(node, dict | Inert) and any(tensor.shape for tensor in _state(node).values()):
            found[path] = node
    # A wrapper may hold class weights or a confusion matrix as tensors too, but under no such keys.
    layered = {path: node for path, node in found.items() if any("." in key for key in _state(node))}
    return layered or found


def _state(container: Any) -> dict[str, PickledTensor]:
    if is_module(container):
        return state_of(container)
    return {key: value for key, value in children(container) if isinstance(value, PickledTensor)}


def _module_at(module: Inert, prefix: str) -> Inert | None:
    return dict(submodules(module)).get(f"{prefix}." if prefix else "")


def _versions(container: Any) -> dict[str, int]:
    metadata = getattr(container, "_metadata", None)
    entries = ((name, dict(children(entry)).get("version")) for name, entry in children(metadata))
    return {name: version for name, version in entries if isinstance(version, int)}


def _with_tensors(node: Any, regions: Mapping[str, Region]) -> Any:
    if isinstance(node, PickledTensor):
        return node.within(regions[node.storage.key]).read()
    if isinstance(node, dict):
        return {key: _with_tensors(value, regions) for key, value in node.items()}
    return type(node)(_with_tensors(each, regions) for each in node) if type(node) in (list, tuple) else node
