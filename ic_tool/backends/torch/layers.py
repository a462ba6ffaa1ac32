"""A linear layer's tensors in a checkpoint, seen as a Head."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ic_tool.backends.torch.foreign import Foreign
from ic_tool.backends.torch.operations import CONVOLUTIONS, COPIES, LAYERS, TRANSPOSES, is_transposed_convolution
from ic_tool.backends.torch.trace import Call, Trace, Value, upstream
from ic_tool.core.head import Head


class NoHeadError(Exception):
    """Why the model's last layer cannot be changed. It can still be evaluated."""


@dataclass(frozen=True)
class Layer:
    weight: str
    bias: str | None
    transposed: bool = False  # stored with the outputs second: (width, outputs), or as a transposed convolution is

    @property
    def name(self) -> str:
        return self.weight.removesuffix(".weight")

    @property
    def tensor_names(self) -> tuple[str, ...]:
        return (self.weight,) if self.bias is None else (self.weight, self.bias)

    def read(self, tensors: Mapping[str, Tensor]) -> Head:
        weight = torch.atleast_1d(tensors[self.weight].detach().cpu().double())
        weight = weight.transpose(0, 1) if self.transposed else weight
        bias = None if self.bias is None else tensors[self.bias].detach().cpu().double().flatten()
        return Head(weight.reshape(len(weight), -1), bias)

    def as_stored(self, head: Head, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The head in the shapes and dtypes that this layer has among `tensors`."""
        weight = head.weight
        if self.transposed:
            weight = weight.reshape(len(weight), len(tensors[self.weight]), -1).transpose(0, 1)
        values = {self.weight: weight}
        if self.bias is not None and head.bias is not None:
            values[self.bias] = head.bias
        return {
            name: value.reshape(tensors[name].shape).to(tensors[name].dtype).contiguous()
            for name, value in values.items()
        }


def is_layer(call: Call) -> bool:
    if call.name not in LAYERS:
        return False
    source, weight = (call.arguments[index] for index in LAYERS[call.name][:2])
    return isinstance(weight, Value) and weight.tensor.ndim >= 2 and source.varies and not weight.varies


def last_calls(value: Value) -> list[Call]:
    """The layers, and the calls of another runtime, from which a value is reached without passing one."""

    def is_last(call: Call) -> bool:
        return is_layer(call) or call.foreign is not None

    return list(filter(is_last, upstream(value, stop=is_last)))


def foreign_in(value: Value) -> Foreign | None:
    return next((call.foreign for call in last_calls(value) if call.foreign), None)


def layer_of(call: Call) -> Layer:
    _, weight_index, bias_index = LAYERS[call.name]
    weight, flipped = stored_origin(call.arguments[weight_index])
    bias_value = None if bias_index is None else call.argument(bias_index)
    bias = None if bias_value is None else stored_origin(bias_value)[0]
    if weight is None or (bias_value is not None and bias is None):
        raise NoHeadError("its last layer is computed from other tensors, as by weight norm, or is changed as it loads")
    return Layer(weight, bias, transposed=flipped != takes_transpose(call.name, call.arguments))


def takes_transpose(name: str, arguments: Sequence[Any]) -> bool:
    """Whether the operation takes its weight with the outputs second."""
    return is_transposed_convolution(name, arguments) if name in CONVOLUTIONS else name != "linear"


def count_outputs(call: Call) -> int:
    return int(call.arguments[LAYERS[call.name][1]].tensor.shape[int(takes_transpose(call.name, call.arguments))])


def stored_origin(value: Value) -> tuple[str | None, bool]:
    """The checkpoint's tensor of which this is a copy, and whether it was transposed on the way."""
    flipped = False
    while value.maker and value.maker.name in COPIES | TRANSPOSES:
        flipped ^= value.maker.name in TRANSPOSES
        value = value.maker.operands[0]
    return value.stored_as, flipped


def count_uses(trace: Trace, name: str) -> int:
    ignored = COPIES | TRANSPOSES | {"equal"}  # TorchScript compares its constants when it first runs
    return sum(
        stored_origin(operand)[0] == name
        for call in trace.calls
        if call.name not in ignored
        for operand in call.operands
    )
