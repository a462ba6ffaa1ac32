"""ONNX: a graph whose weights are its initializers and constants, in the file or in data files beside it."""

import copy
import hashlib
import math
import re
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from ic_tool.checkpoints.checkpoint import Checkpoint, data_path
from ic_tool.checkpoints.onnx_graph import Graph, constants_of, external_tensors, listed_floats, move_to, place_of
from ic_tool.core.errors import InputError
from ic_tool.core.user_code import import_extra

PACKAGES = "onnx onnxruntime"
FLOATS = {1: "<f4", 10: "<f2", 11: "<f8"}  # by ONNX's numbers
_VALUE_FIELDS = ("raw_data", "float_data", "int32_data", "double_data")
_ALIGNMENT = 2**16  # so that each part of a data file can be mapped


def recognises(start: bytes) -> bool:
    """The version of the format comes first, then another of the model's fields."""
    return re.match(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", start) is not None


def open_file(path: Path, file: BinaryIO, trust: bool, weights: str | None) -> Checkpoint:
    file.seek(0)
    model = import_extra("onnx", str(path), PACKAGES).load_model_from_string(file.read())
    if not (model.graph.output and (model.opset_import or model.ir_version < 3)):
        raise EOFError
    files = {}
    for place in map(place_of, external_tensors(model)):
        data = files[place["location"]] = path.parent / place["location"]
        if ".." in Path(place["location"]).parts or Path(place["location"]).is_absolute():
            raise InputError(f"{path}: keeps weights outside its folder, in {data}. Save them beside it.")
        if not data.is_file() or data.stat().st_size < int(place.get("offset", 0)) + int(place.get("length", 0)):
            fault = "is cut off. Copy it again" if data.is_file() else "is missing. Copy that file beside it"
            raise InputError(f"{path}: keeps its weights in {data}, which {fault}.")
    data_files = tuple(dict.fromkeys(files.values()))
    checkpoint = OnnxCheckpoint(path, "ONNX", {}, data_files=data_files, graph=Graph(model), model=model, file=path)
    _ = checkpoint.tensors  # here, where a tensor that does not fit its shape is refused as damage
    return checkpoint


@dataclass(frozen=True, eq=False)
class OnnxCheckpoint(Checkpoint):
    model: Any = field(kw_only=True)  # without the values that lie in data files
    graph: Graph = field(kw_only=True)
    file: Path = field(kw_only=True)  # its path, unless that is a folder

    @cached_property
    def tensors(self) -> Mapping[str, Tensor]:
        """Those of floats. One that is only ever reshaped has the shape that it is used in."""
        from onnx.numpy_helper import to_array

        arrays = {name: each.read() for name, each in listed_floats(self.model.graph).items()}
        for name, stored in constants_of(self.model.graph).items():
            if stored.data_type not in FLOATS or name in self.graph.varying or not (size := math.prod(stored.dims)):
                continue
            if place := place_of(stored):
                data, offset = self.file.parent / place["location"], int(place.get("offset", 0))
                values = np.memmap(data, FLOATS[stored.data_type], "c", offset, (size,)).reshape(stored.dims)
            else:
                values = to_array(stored).copy()
            users = self.graph.users.get(name, [])
            if len(users) == 1 and users[0].op_type == "Reshape" and len(users[0].input) == 2:
                sizes = self.graph.small_constant(users[0].input[1])
                values = values.reshape(sizes) if sizes and all(sizes) else values
            arrays[name] = values
        return {name: torch.from_numpy(each) for name, each in arrays.items()}

    @property
    def weight_files(self) -> tuple[Path, ...]:
        return self.file, *self.data_files

    def sharers(self, name: str) -> list[str]:
        """Exporters merge tensors that are equal. The calls of one layer share its weight, and are no tie."""
        users = self.graph.final_users(name)
        if len(users) < 2:
            return []
        later = self.graph.downstream(each for node in users for each in node.output)
        is_one_layer = len({(each.op_type, *each.input[1:]) for each in users}) == 1
        if is_one_layer and later.isdisjoint(each for node in users for each in node.input):
            return []
        return [f"the node {each.name or each.output[0]}" for each in users]

    def digest(self, leaving_out: Collection[str] = ()) -> str:
        described, digest = copy.deepcopy(self.model), hashlib.sha256()
        constants, listed = constants_of(described.graph), listed_floats(described.graph)
        for name, tensor in self.tensors.items():
            digest.update(repr((name, tensor.dtype, tensor.shape)).encode())
            digest.update(b"" if name in leaving_out else tensor.numpy().tobytes())
            constants[name].Clear() if name in constants else listed[name].attribute.ClearField("floats")
        for place in map(place_of, external_tensors(described)):
            data = np.memmap(self.file.parent / place["location"], np.uint8, "r")[int(place.get("offset", 0)) :]
            digest.update(data[: int(place.get("length", len(data)))].data)
        digest.update(described.SerializeToString())
        return digest.hexdigest()

    def write(self, changes: Mapping[str, Tensor], destination: Path) -> None:
        """The copy has data files of its own, so that it outlives the original."""
        model, file = copy.deepcopy(self.model), destination / self.file.relative_to(self.path)
        if self.files:
            super().write({}, destination)
        elif self.data_files:
            self._join_data(model, data_path(destination))
        constants, listed = constants_of(model.graph), listed_floats(model.graph)
        for name, tensor in changes.items():
            values = tensor.contiguous().numpy()
            if name in listed:
                listed[name].write(values)
            elif place := place_of(constants[name]):
                move_to(constants[name])
                with (file.parent / place["location"]).open("rb+") as data:
                    data.seek(int(place.get("offset", 0)))
                    data.write(values.tobytes())
            else:
                for each in _VALUE_FIELDS:
                    constants[name].ClearField(each)
                constants[name].raw_data = values.tobytes()
        file.write_bytes(model.SerializeToString())

    def _join_data(self, model: Any, destination: Path) -> None:
        starts = {}
        with destination.open("wb") as joined:
            for data in self.data_files:
                starts[data] = joined.seek(joined.tell() + -joined.tell() % _ALIGNMENT)
                with data.open("rb") as file:
                    shutil.copyfileobj(file, joined)
        for tensor in external_tensors(model):
            place = place_of(tensor)
            move_to(
                tensor,
                location=destination.name,
                offset=starts[self.file.parent / place["location"]] + int(place.get("offset", 0)),
            )
