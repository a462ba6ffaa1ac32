"""One forward pass, recorded as a graph of calls."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ic_tool.backends.backend import InputMismatchError
from ic_tool.backends.batches import count_rows, input_tensors
from ic_tool.backends.torch.foreign import Foreign, take_mark
from ic_tool.backends.torch.interception import (
    identity,
    is_plain,
    map_tensors,
    operation_name,
    tensors_in,
)
from ic_tool.backends.torch.internals import Interception, Operation
from ic_tool.backends.torch.operations import LAYERS, REARRANGEMENTS, dropout_arguments
from ic_tool.backends.torch.runner import Runner
from ic_tool.core.preprocessing import Inputs

_KEPT_BYTES = 2**19
_MARK = "_ictool_value"


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor at one point of the pass. A large one that varies keeps only its shape, unless it is an output."""

    tensor: Tensor
    varies: bool  # with the model's input
    maker: "Call | None" = None
    stored_as: str | None = None  # its name in the checkpoint


@dataclass(frozen=True, eq=False)
class Call:
    name: str
    arguments: tuple[Any, ...]  # a Value for each tensor
    operands: tuple[Value, ...]  # every tensor that went in, those in lists and keywords too
    random: bool
    input_size: float = 0.0  # for a layer: the root mean square of its input
    foreign: Foreign | None = None  # where it stands for all that another runtime has done

    @property
    def varying(self) -> list[Value]:
        return [operand for operand in self.operands if operand.varies]

    @property
    def sources(self) -> list[Value]:
        """The operands whose values flow into the result: no weights, indices or shape donors."""
        candidates = self.operands[:1] if self.name in REARRANGEMENTS else self.operands
        return [each for each in candidates if each.varies and each.tensor.is_floating_point()]

    @property
    def dropout(self) -> tuple[float, bool]:
        """Its rate, and whether it is on."""
        places = dropout_arguments(self.name, self.arguments)
        return (float(self.argument(places[0])), bool(self.argument(places[1]))) if places else (0.0, False)

    def argument(self, index: int) -> Any:
        """None where it was left at its default."""
        return self.arguments[index] if index < len(self.arguments) else None


@dataclass(frozen=True)
class Trace:
    calls: tuple[Call, ...]
    outputs: Mapping[str, Value]
    rows: int

    @property
    def widest_row_bytes(self) -> int:
        sizes = (each.tensor.nbytes for call in self.calls for each in call.varying if is_plain(each.tensor))
        return max(1, max(sizes, default=0) // self.rows)


def record(runner: Runner, inputs: Inputs) -> Trace:
    placed = runner.place(inputs)
    recorder = _Recorder(runner.model.live_tensors(), input_tensors(placed))
    try:
        outputs = runner.run(placed, recorder)
    except InputMismatchError:
        runner.run(runner.place(inputs))  # under interception, TorchScript loses the error's message
        raise
    values = {name: replace(recorder.value_of(tensor), tensor=tensor) for name, tensor in outputs.items()}
    return Trace(tuple(recorder.calls), values, count_rows(inputs))


def upstream(value: Value, stop: Callable[[Call], bool] = lambda call: False) -> list[Call]:
    """The calls on the way from the model's input to a value, nearest first, going no further back than `stop`."""
    found: dict[Call, None] = {}
    pending = [value]
    for each in pending:
        if (call := each.maker) and call not in found:
            found[call] = None
            pending += [] if stop(call) else call.sources
    return list(found)


class _Recorder(Interception):
    def __init__(self, stored: Mapping[str, Tensor], inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self._large: list[Value] = []
        self._names = {identity(tensor): name for name, tensor in stored.items() if is_plain(tensor)}
        self._values = {id(tensor): Value(tensor, varies=True) for tensor in inputs}

    def value_of(self, tensor: Tensor) -> Value:
        mark: tuple[object, int] = getattr(tensor, _MARK, (None, 0))
        if mark[0] is self._large:
            return self._large[mark[1]]
        if made := take_mark(tensor):
            self.calls.append(call := Call("foreign", (), tuple(map(self.value_of, made[1])), False, foreign=made[0]))
            self._values[id(tensor)] = Value(tensor, True, call)
        elif id(tensor) not in self._values:
            name = self._names.get(identity(tensor)) if is_plain(tensor) else None
            self._values[id(tensor)] = Value(tensor, varies=False, stored_as=name)
        return self._values[id(tensor)]

    def handle(self, operation: Operation, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        name = operation_name(operation)
        call = Call(
            name,
            map_tensors(self.value_of, tuple(arguments)),
            tuple(map(self.value_of, tensors_in([arguments, list(keywords.values())]))),
            torch.Tag.nondeterministic_seeded in operation.tags,
            _size_of(arguments[LAYERS[name][0]]) if name in LAYERS else 0.0,
        )
        result = operation(*arguments, **keywords)
        self.calls.append(call)
        for tensor in tensors_in(result):
            if call.varying and is_plain(tensor) and not tensor.is_quantized and tensor.nbytes > _KEPT_BYTES:
                # Its id may go to another tensor once it is freed, so it carries its own place.
                setattr(tensor, _MARK, (self._large, len(self._large)))
                self._large.append(Value(torch.empty(tensor.shape, dtype=tensor.dtype, device="meta"), True, call))
            else:
                self._values[id(tensor)] = Value(tensor, bool(call.varying), call)
        return result


def _size_of(tensor: Tensor) -> float:
    if not is_plain(tensor) or not tensor.is_floating_point() or not tensor.numel():
        return 0.0
    some = tensor.flatten()[:: tensor.numel() // 2**14 | 1]
    return float(some.cpu().double().nan_to_num(0, 0, 0).square().mean().sqrt())
