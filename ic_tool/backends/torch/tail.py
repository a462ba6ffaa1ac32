"""The operations between a model's last layers and its output, recorded so that they can be run again.

They are affine. So running them on other outputs of those layers gives the logits of another head, and running them
on a layer's inputs gives the features that each logit is a linear function of: interpolated, flipped back or averaged.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ic_tool.backends.batches import count_rows
from ic_tool.backends.torch.devices import full_precision
from ic_tool.backends.torch.interception import is_plain, map_tensors, operation_name, tensors_in
from ic_tool.backends.torch.internals import Interception, Operation, full_name
from ic_tool.backends.torch.layers import Layer, takes_transpose
from ic_tool.backends.torch.operations import ACTIVATIONS, CONVOLUTIONS, COPIES, LAYERS, TRANSPOSES
from ic_tool.backends.torch.output_layout import OutputLayout
from ic_tool.backends.torch.runner import Runner
from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import Inputs


@dataclass(frozen=True)
class _Earlier:
    step: int
    item: int  # among the tensors that it returned


@dataclass(frozen=True, eq=False)
class Step:
    operation: Operation
    arguments: Sequence[Any]  # an _Earlier for each tensor that depends on a last layer
    keywords: Mapping[str, Any]
    needs: tuple[int, ...] = ()
    layer: int | None = None  # which of the last layers, if this is a call of one

    @property
    def name(self) -> str:
        return operation_name(self.operation)

    @property
    def input(self) -> Tensor:
        source: Tensor = self.arguments[LAYERS[self.name][0]]
        return source

    @property
    def kernel(self) -> torch.Size:
        weight: Tensor = self.arguments[LAYERS[self.name][1]]
        return weight.shape[2:]

    def with_weight(self, weight: Tensor, first_channel: int = 0, bias: float = 0.0) -> Tensor:
        """The layer's output under a weight of (outputs, channels × kernel), for its channels from the one given."""
        source, place, bias_place = LAYERS[self.name]
        arguments, is_convolution = list(self.arguments), self.name in CONVOLUTIONS
        weight = weight.to(self.input).reshape(len(weight), -1, *self.kernel)
        arguments[source] = self.input.narrow(1 if is_convolution else -1, first_channel, weight.shape[1])
        arguments[place] = weight.transpose(0, 1) if takes_transpose(self.name, arguments) else weight
        if bias_place is not None and bias_place < len(arguments):
            arguments[bias_place] = weight.new_zeros(len(weight))
        output: Tensor = self.operation(*arguments, **self.keywords)
        return output.add_(bias) if bias else output


@dataclass(frozen=True, eq=False)
class Tail:
    steps: Mapping[int, Step]  # those that the output depends on, in order
    result: _Earlier
    layout: OutputLayout
    rows: int

    @property
    def calls(self) -> list[Step]:
        return [step for step in self.steps.values() if step.layer is not None]

    @torch.inference_mode()
    def run(self, output_of: Callable[[Step], Tensor] | None = None) -> Tensor:
        """The logits, (rows, outputs, *positions), had each call of a last layer given that output."""
        with full_precision(self.calls[0].input.device):
            return self._run(output_of)

    def _run(self, output_of: Callable[[Step], Tensor] | None) -> Tensor:
        made: dict[int, list[Tensor]] = {}
        for index, step in self.steps.items():
            arguments = list(_filled(step.arguments, made))
            if step.layer is not None and output_of:
                made[index] = [output_of(step)]
            elif step.name in (*ACTIVATIONS, "exp", "log"):  # these come only after the logits
                made[index] = arguments[:1]
            else:
                arguments[0] = arguments[0].clone() if _changes_a_constant(step) else arguments[0]
                keywords = {key: _filled(each, made) for key, each in step.keywords.items()}
                made[index] = [*tensors_in(step.operation(*arguments, **keywords))]
        return self.layout.by_position(made[self.result.step][self.result.item], self.rows)


def record_tail(runner: Runner, inputs: Inputs, layers: Sequence[Layer], output: str, layout: OutputLayout) -> Tail:
    live = runner.model.live_tensors()
    recorder = _Recorder([live[layer.weight] for layer in layers])
    result = recorder.places.get(id(runner.run(runner.place(inputs), recorder)[output]))
    if result is None:
        raise InputError(
            f"{runner.name}: on some rows its output does not come from {layers[0].name}. "
            "ictool needs a model that takes the same path to its output for every row."
        )
    needed = {result.step}
    for index in reversed(range(result.step + 1)):
        needed.update(recorder.steps[index].needs if index in needed else ())
    return Tail({index: recorder.steps[index] for index in sorted(needed)}, result, layout, count_rows(inputs))


def _filled(value: Any, made: Mapping[int, Sequence[Tensor]]) -> Any:
    """Not a closure: one that calls itself would keep each batch's tensors until the garbage collector runs."""
    if isinstance(value, list | tuple):
        return type(value)(_filled(each, made) for each in value)
    return made[value.step][value.item] if isinstance(value, _Earlier) else value


def _changes_a_constant(step: Step) -> bool:
    """As `total += logits` does, the first time."""
    return full_name(step.operation).endswith("_") and isinstance(step.arguments[0], Tensor)


class _Recorder(Interception):
    def __init__(self, weights: Sequence[Tensor]) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.places: dict[int, _Earlier] = {}
        self._layers = {(weight.data_ptr(), weight.numel()): index for index, weight in enumerate(weights)}
        self._alive: list[Tensor] = []  # so that their ids and addresses stay theirs

    def handle(self, operation: Operation, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        name = operation_name(operation)
        layer = self._layer_of(arguments[LAYERS[name][1]]) if name in LAYERS else None
        operands = tensors_in([arguments, list(keywords.values())]) if self.places and layer is None else ()
        needs = tuple(self.places[id(each)].step for each in operands if id(each) in self.places)
        if layer is None and not needs:
            result = operation(*arguments, **keywords)
            if name in COPIES | TRANSPOSES and (copied := self._layer_of(arguments[0])) is not None:
                self._layers[result.data_ptr(), result.numel()] = copied
                self._alive.append(result)
            return result
        named = {key: self._marked(each) for key, each in keywords.items()}
        step = Step(operation, arguments if layer is not None else self._marked(arguments), named, needs, layer)
        if _changes_a_constant(step):
            step = Step(operation, [step.arguments[0].clone(), *step.arguments[1:]], named, needs)
        result = operation(*arguments, **keywords)
        for item, tensor in enumerate(tensors_in(result)):
            self.places[id(tensor)] = _Earlier(len(self.steps), item)
            self._alive.append(tensor)
        self.steps.append(step)
        return result

    def _marked(self, value: Any) -> Any:
        return map_tensors(lambda tensor: self.places.get(id(tensor), tensor), value)

    def _layer_of(self, weight: Any) -> int | None:
        return self._layers.get((weight.data_ptr(), weight.numel())) if is_plain(weight) else None
