"""Feeding an onnxruntime session with torch's tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ic_tool.checkpoints.onnx_file import PACKAGES
from ic_tool.core.errors import InputError, first_line
from ic_tool.core.user_code import import_extra

_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]  # None where any size will do

    @property
    def channels_last(self) -> bool:
        return len(self.shape) == 4 and self.shape[3] in _CHANNELS and self.shape[1] not in _CHANNELS

    def array(self, tensor: Tensor) -> NDArray[Any]:
        values = tensor.numpy()
        if self.channels_last and values.ndim == 4 and values.shape[1] == self.shape[3] != values.shape[3]:
            values = values.transpose(0, 2, 3, 1)
        elif values.ndim == 4 == len(self.shape) + 1 and values.shape[1] == 1:  # grey images, with no axis for that
            values = values[:, 0]
        if self.dtype.kind != "f":
            whole = values.round() if values.dtype.kind == "f" else values
            if np.abs(whole.astype(self.dtype).astype(np.float64) - values).max() > 1e-3:
                raise TypeError(
                    f'"{self.name}" takes {self.dtype}, which these values are not. For pixels, pass --normalize raw'
                )
            values = whole
        return np.ascontiguousarray(values, self.dtype)


def inputs_of(graph: Any) -> list[Input]:
    from onnx.helper import tensor_dtype_to_np_dtype

    weights = {each.name for each in graph.initializer}  # older files list those as inputs too
    kinds = {each.name: each.type.tensor_type for each in graph.input if each.name not in weights}
    return [
        Input(
            name,
            tensor_dtype_to_np_dtype(kind.elem_type or 1),
            tuple(max(each.dim_value, 0) or None for each in kind.shape.dim),
        )
        for name, kind in kinds.items()
    ]


class Session:
    def __init__(self, model: Any, path: Path) -> None:
        runtime = import_extra("onnxruntime", str(path), PACKAGES)
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(path.parent.absolute())
        )
        self.inputs = inputs_of(model.graph)
        try:
            self._session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:  # it has a kind for each of its status codes
            raise InputError(
                f"{path}: onnxruntime {runtime.__version__} cannot load it ({first_line(error).rpartition(' : ')[2]}). "
                "Upgrade onnxruntime, or export the model with standard operators."
            ) from error

    def run(self, names: Sequence[str], inputs: Mapping[str, Tensor]) -> dict[str, NDArray[Any]]:
        feeds = {each.name: each.array(inputs[each.name]) for each in self.inputs}
        return dict(zip(names, self._session.run(list(names), feeds), strict=True))
