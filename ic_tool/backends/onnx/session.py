"""Running an ONNX file in onnxruntime on torch's tensors: untouched, or with some inner values read out."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ic_tool.checkpoints.onnx_file import PACKAGES, OnnxCheckpoint
from ic_tool.checkpoints.onnx_graph import external_tensors, move_to, place_of
from ic_tool.core.errors import InputError, first_line
from ic_tool.core.user_code import import_extra

SAVE_SCORES = "Save its outputs on your rows, and give those with --scores"
_CHANNELS = (1, 3, 4)
_NUMBERS = (1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13)  # ONNX's types that numpy has, but for strings and complex numbers


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...] | None  # None where any size, or any number of axes, will do
    is_optional: bool

    @property
    def channels_last(self) -> bool:
        shape = self.shape or ()
        return len(shape) == 4 and shape[3] in _CHANNELS and shape[1] not in _CHANNELS

    def array(self, tensor: Tensor) -> NDArray[Any]:
        values = tensor.numpy() if self.shape is None else self._shaped(tensor.numpy(), self.shape)
        if self.dtype.kind != "f":
            whole = values.round() if values.dtype.kind == "f" else values
            if np.abs(whole.astype(self.dtype).astype(np.float64) - values).max() > 1e-3:
                raise TypeError(
                    f'"{self.name}" takes {self.dtype}, which these values are not. For pixels, pass --normalize raw'
                )
            values = whole
        return np.array(values, self.dtype, order="C")

    def _shaped(self, values: NDArray[Any], shape: tuple[int | None, ...]) -> NDArray[Any]:
        if self.channels_last and values.ndim == 4 and values.shape[1] == shape[3] != values.shape[3]:
            return values.transpose(0, 2, 3, 1)
        if values.ndim == len(shape) + 1 > 1 and values.shape[1] == 1:  # grey images or a column, with no axis for that
            return values[:, 0]
        if values.ndim == len(shape) + 1 and len(values) == 1:  # it takes one row, with no axis for that
            return values.reshape(values.shape[1:])
        return values[:, None] if values.ndim == 1 and shape[1:] == (1,) else values


def inputs_of(checkpoint: OnnxCheckpoint) -> list[Input]:
    from onnx.helper import tensor_dtype_to_np_dtype

    inputs = []
    for each in checkpoint.graph.inputs:
        is_optional = each.type.HasField("optional_type")
        kind = each.type.optional_type.elem_type if is_optional else each.type
        if (tensor := kind.tensor_type).elem_type not in _NUMBERS:
            raise InputError(
                f'{checkpoint.file}: its input "{each.name}" takes {type_name(kind)}, which ictool cannot give it. '
                f"{SAVE_SCORES}."
            )
        shape = tuple(max(size.dim_value, 0) or None for size in tensor.shape.dim) if tensor.HasField("shape") else None
        has_default = each.name in checkpoint.graph.constants
        inputs.append(Input(each.name, tensor_dtype_to_np_dtype(tensor.elem_type), shape, is_optional or has_default))
    if not inputs:
        raise InputError(f"{checkpoint.file}: takes no input. Export the model with an example of one.")
    return inputs


def type_name(kind: Any) -> str:
    if kind.HasField("tensor_type"):
        from onnx import TensorProto

        return f"{TensorProto.DataType.Name(kind.tensor_type.elem_type).lower()} values"
    return f"{str(kind.WhichOneof('value')).removesuffix('_type').replace('_', ' ')}s"


@dataclass(frozen=True)
class Tap:
    name: str
    only_shape: bool = False


class Session:
    """With taps, it runs a copy of the graph that returns those, and onnxruntime may optimise that in another way."""

    def __init__(self, checkpoint: OnnxCheckpoint, taps: Sequence[Tap] = ()) -> None:
        self._checkpoint, self._taps = checkpoint, {tap: f"ictool.tap.{place}" for place, tap in enumerate(taps)}

    def run(self, wanted: Sequence[str | Tap], feeds: Mapping[str, NDArray[Any]]) -> dict[str | Tap, Any]:
        session, names = self._session, [self._taps[each] if isinstance(each, Tap) else each for each in wanted]
        try:
            return dict(zip(wanted, session.run(names, feeds), strict=True))
        except Exception as error:  # it has a kind for each of its status codes, and its messages take several lines
            raise RuntimeError(" ".join(str(error).split()).split(" : ", 3)[-1]) from error

    @cached_property
    def _session(self) -> Any:
        file = self._checkpoint.file
        runtime = import_extra("onnxruntime", str(file), PACKAGES)
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        source = self._tapped(options) if self._taps else str(file)
        try:
            return runtime.InferenceSession(source, options, ["CPUExecutionProvider"])
        except Exception as error:
            if self._taps:  # the fault is in the copy, and the untouched file takes its place
                raise
            cause = first_line(error).split(" : ", 3)[-1]
            remedy = "Upgrade onnxruntime, or export the model with standard operators."
            if "external data" in cause.lower() and (links := list(filter(_is_linked, self._checkpoint.data_files))):
                cause, remedy = f"{links[0]} is a link to another folder", "Put the file itself there, as `cp -L` does."
            raise InputError(f"{file}: onnxruntime {runtime.__version__} cannot load it ({cause}). {remedy}") from error

    def _tapped(self, options: Any) -> bytes:
        from onnx import ModelProto
        from onnx.helper import make_node

        model, added, folder = self._checkpoint.graph.model, ModelProto(), self._checkpoint.file.parent
        # Through a node of its own: onnxruntime removes a Dropout in train mode only if its output is not the graph's.
        for tap, name in self._taps.items():
            added.graph.node.append(make_node("Shape" if tap.only_shape else "Identity", [tap.name], [name]))
            added.graph.output.add(name=name)
        if self._checkpoint.graph.opset is None:
            added.opset_import.add(domain="", version=13)
        if files := self._checkpoint.data_files:  # from memory, onnxruntime follows no link out of the one folder
            model, common = copy.deepcopy(model), os.path.commonpath([each.resolve().parent for each in files])
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", common)
            for tensor in external_tensors(model):
                move_to(tensor, location=(folder / place_of(tensor)["location"]).resolve().relative_to(common))
        return bytes(model.SerializeToString() + added.SerializeToString())  # protobuf reads the two as one


def _is_linked(file: Path) -> bool:
    return file.resolve().parent != file.parent.resolve()
