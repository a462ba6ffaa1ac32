"""ONNX: a graph whose weights are its initializers and constants, in the file or in data files beside it."""

import copy
import hashlib
import math
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from ic_tool.checkpoints.checkpoint import Checkpoint, data_path
from ic_tool.core.errors import InputError
from ic_tool.core.user_code import import_extra

PACKAGES = "onnx onnxruntime"
_FLOATS = {1: "<f4", 10: "<f2", 11: "<f8"}  # by ONNX's numbers
_VALUE_FIELDS = ("raw_data", "float_data", "int32_data", "double_data")
_ALIGNMENT = 2**16  # so that each part of a data file can be mapped


def recognises(start: bytes) -> bool:
    """The version of the format comes first, then another of the model's fields."""
    return re.match(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", start) is not None


def open_file(path: Path, file: BinaryIO, trust: bool, weights: str | None) -> Checkpoint:
    file.seek(0)
    model = import_extra("onnx", str(path), PACKAGES).load_model_from_string(file.read())
    if not model.graph.output:
        raise EOFError
    files = {}
    for tensor in _every_tensor(model.graph):
        if place := _place_of(tensor):
            data = files[place["location"]] = path.parent / place["location"]
            if ".." in Path(place["location"]).parts or Path(place["location"]).is_absolute():
                raise InputError(f"{path}: keeps weights outside its folder, in {data}. Save them beside it.")
            if not data.is_file() or data.stat().st_size < int(place.get("offset", 0)) + int(place.get("length", 0)):
                fault = "is cut off. Copy it again" if data.is_file() else "is missing. Copy that file beside it"
                raise InputError(f"{path}: keeps its weights in {data}, which {fault}.")
    return OnnxCheckpoint(path, "ONNX", {}, data_files=tuple(files.values()), model=model)


@dataclass(frozen=True, eq=False)
class OnnxCheckpoint(Checkpoint):
    model: Any = field(kw_only=True)  # without the values that lie in data files

    @cached_property
    def tensors(self) -> Mapping[str, Tensor]:
        """Those of floats. One that is only ever reshaped has the shape that it is used in."""
        from onnx.numpy_helper import to_array

        constants, tensors = constants_of(self.model.graph), {}
        for name, stored in constants.items():
            if stored.data_type not in _FLOATS:
                continue
            if (place := _place_of(stored)) and (size := math.prod(stored.dims)):
                data, offset = self.path.parent / place["location"], int(place.get("offset", 0))
                values = np.memmap(data, _FLOATS[stored.data_type], "c", offset, (size,)).reshape(stored.dims)
            else:
                values = to_array(stored).copy()
            users = self.users.get(name, [])
            if len(users) == 1 and users[0].op_type == "Reshape" and (shape := constants.get(users[0].input[-1])):
                values = values.reshape(sizes) if not _place_of(shape) and (sizes := to_array(shape)).all() else values
            tensors[name] = torch.from_numpy(values)
        return tensors

    @cached_property
    def users(self) -> Mapping[str, list[Any]]:
        """The nodes that take each value."""
        users: dict[str, list[Any]] = {}
        for node in (node for graph in _every_graph(self.model.graph) for node in graph.node):
            for name in node.input:
                users.setdefault(name, []).append(node)
        return users

    def sharers(self, name: str) -> list[str]:
        """Exporters merge tensors that are equal. The calls of one layer share its weight, and are no tie."""
        if name not in self.tensors:
            return []
        users = self._final_users(name)
        layers = {(each.op_type, *each.input[1:]) for each in users}
        is_one_layer = len(layers) == 1 and not self._reaches(users)
        return [] if len(users) < 2 or is_one_layer else [f"the node {each.name or each.output[0]}" for each in users]

    def digest(self, leaving_out: Collection[str] = ()) -> str:
        described, digest = copy.deepcopy(self.model), hashlib.sha256()
        for name, stored in constants_of(described.graph).items():
            if name in self.tensors:
                digest.update(b"" if name in leaving_out else self.tensors[name].numpy().tobytes())
                stored.Clear()
        for tensor in filter(_place_of, _every_tensor(described.graph)):
            place = _place_of(tensor)
            data = np.memmap(self.path.parent / place["location"], np.uint8, "r", int(place.get("offset", 0)))
            digest.update(data[: int(place.get("length", len(data)))].data)
        digest.update(described.SerializeToString())
        return digest.hexdigest()

    def write(self, changes: Mapping[str, Tensor], destination: Path) -> None:
        """The copy has a data file of its own, so that it outlives the original."""
        model = copy.deepcopy(self.model)
        if self.data_files:
            self._copy_data(model, data_path(destination))
        for name, values in changes.items():
            stored, content = constants_of(model.graph)[name], values.contiguous().numpy().tobytes()
            if place := _place_of(stored):
                with data_path(destination).open("rb+") as file:
                    file.seek(int(place["offset"]))
                    file.write(content)
            else:
                for each in _VALUE_FIELDS:
                    stored.ClearField(each)
                stored.raw_data = content
        destination.write_bytes(model.SerializeToString())

    def _copy_data(self, model: Any, destination: Path) -> None:
        starts = {}
        with destination.open("wb") as joined:
            for data in self.data_files:
                starts[data] = joined.seek(joined.tell() + -joined.tell() % _ALIGNMENT)
                with data.open("rb") as file:
                    shutil.copyfileobj(file, joined)
        for tensor in filter(_place_of, _every_tensor(model.graph)):
            place = _place_of(tensor)
            data, offset = self.path.parent / place["location"], int(place.get("offset", 0))
            length = place.get("length", data.stat().st_size - offset)
            del tensor.external_data[:]
            for key, value in (("location", destination.name), ("offset", starts[data] + offset), ("length", length)):
                tensor.external_data.add(key=key, value=str(value))

    def _final_users(self, name: str) -> list[Any]:
        nodes = self.users.get(name, [])
        is_copy = ("Identity", "Cast", "Transpose", "Reshape").__contains__
        return [
            each for node in nodes for each in (self._final_users(node.output[0]) if is_copy(node.op_type) else [node])
        ]

    def _reaches(self, nodes: list[Any]) -> bool:
        """Whether one of these nodes feeds another."""
        pending = [name for node in nodes for name in node.output]
        for name in pending:
            for user in self.users.get(name, []):
                if any(user is node for node in nodes):
                    return True
                pending += [each for each in user.output if each not in pending]
        return False


def constants_of(graph: Any) -> dict[str, Any]:
    nodes = (node for node in graph.node if node.op_type == "Constant" and node.attribute[0].name == "value")
    return {each.name: each for each in graph.initializer} | {node.output[0]: node.attribute[0].t for node in nodes}


def _every_graph(graph: Any) -> Iterator[Any]:
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute):
        for inner in (*attribute.graphs, *([attribute.g] if attribute.HasField("g") else ())):
            yield from _every_graph(inner)


def _every_tensor(graph: Any) -> Iterator[Any]:
    for each in _every_graph(graph):
        yield from each.initializer
        yield from (attribute.t for node in each.node for attribute in node.attribute if attribute.HasField("t"))


def _place_of(tensor: Any) -> dict[str, str]:
    """Where in a data file it lies, if it does."""
    return {entry.key: entry.value for entry in tensor.external_data}
