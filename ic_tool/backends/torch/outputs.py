"""Which of the tensors that a model returns is its prediction."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import torch

from ic_tool.backends.torch.foreign import Foreign
from ic_tool.backends.torch.layers import count_outputs, foreign_in, is_layer, last_calls, stored_origin
from ic_tool.backends.torch.operations import CONVOLUTIONS, LAYERS, TRANSPOSES
from ic_tool.backends.torch.output_layout import OutputLayout
from ic_tool.backends.torch.trace import Call, Trace, Value, upstream
from ic_tool.core.errors import InputError, listing, suggestion

_MOST_POSITION_AXES = 3
_USUAL_NAMES = ("output.logits", "output.out", "output.output", "output.predictions")


@dataclass(frozen=True)
class Request:
    """What the user and the data say about which output is meant."""

    head: str | None = None  # a last layer, or an output's key
    per_position: bool = False  # the labels are masks or tags
    label_columns: int | None = None  # None where there is no data

    def admits_positions(self, shape: torch.Size) -> bool:
        """For an output such as (rows, steps), which may as well be one vector a row."""
        if self.label_columns is None:
            return len(shape) > 2
        return self.per_position or self.label_columns == shape[1:].numel()


def choose_output(trace: Trace, model_name: str, request: Request) -> tuple[str, OutputLayout]:
    layouts = {name: found for name, value in trace.outputs.items() if (found := _layout(value, trace.rows, request))}
    if not layouts:
        shapes = listing([tuple(value.tensor.shape) for value in trace.outputs.values()]) or "no floating-point tensor"
        raise InputError(
            f"{model_name}: for {trace.rows} rows it returns {shapes}, not a vector of scores for each row, pixel or "
            "token. ictool takes classifiers, regressors, segmentation models and taggers, with the rows first."
        )
    if request.head is not None:
        name = _named_output(request.head, {name: trace.outputs[name] for name in layouts}, model_name)
    else:
        suited = [name for name, each in layouts.items() if bool(each.position_axes) == request.per_position]
        name = _main_output({name: trace.outputs[name] for name in suited or layouts}, model_name)
    return name, layouts[name]


def spellings_of(trace: Trace, output: str, request: Request) -> tuple[str, ...]:
    """Each value of --head that chooses this output; "" if it is chosen without one."""
    names = [*map(_layer_name, last_layers(trace.outputs[output])), _key(output)]
    with suppress(InputError):
        names += [""] * (choose_output(trace, "", replace(request, head=None))[0] == output)
    return tuple(dict.fromkeys(names))


def _main_output(outputs: Mapping[str, Value], model_name: str) -> str:
    if usual := [name for name in _USUAL_NAMES if name in outputs]:
        return usual[0]
    ends = {name: last_calls(value) for name, value in outputs.items()}
    # An embedding returned beside the logits lies on the way to them.
    inner = {layer for value in outputs.values() for layer in _inner_layers(value)}
    inner |= {call for calls in ends.values() for call in calls if call.foreign and call.foreign.is_embedding}
    final = [name for name in outputs if ends[name] and inner.isdisjoint(ends[name])] or list(outputs)
    if len({tuple(call if call.foreign else _layer_name(call) for call in ends[name]) for name in final}) > 1:
        layers = listing(sorted({_layer_name(call) for name in final for call in last_layers(outputs[name])}))
        raise InputError(
            f"{model_name}: has several outputs{layers and f', from {layers}'}. Choose one with --head NAME, by its "
            f"{'layer or its ' * bool(layers)}key ({listing([*map(_key, final)])})."
        )
    return final[0]


def last_layers(value: Value) -> list[Call]:
    """The linear layers from which a value is reached without passing another."""
    return list(filter(is_layer, last_calls(value)))


def _inner_layers(value: Value) -> set[Call]:
    return {call for last in last_layers(value) for source in last.sources for call in upstream(source)}


def _layout(value: Value, rows: int, request: Request) -> OutputLayout | None:
    shape, layers = value.tensor.shape, last_layers(value)
    if not shape or shape[0] != rows:
        return OutputLayout(1) if not shape and rows == 1 else None
    foreign = foreign_in(value) or Foreign("")
    outputs = count_outputs(layers[0]) if layers else foreign.outputs
    if sum(size > 1 for size in shape[1:]) <= 1:
        is_one_step = request.per_position and len(shape) > 2
        if not is_one_step and not (outputs == 1 < shape[1:].numel() and request.admits_positions(shape)):
            return OutputLayout(shape[1:].numel())
    is_first = foreign.class_axis == 1 if foreign.class_axis else len(shape) > 3
    axes = (1, -1) if (layers[0].name in CONVOLUTIONS if layers else is_first) else (-1, 1)
    if layers and len(shape) > 2 and shape[1] == shape[-1] and _moves_classes(value):
        axes = axes[::-1]
    axis = next((each for each in axes if len(shape) > 2 and shape[each] == outputs), None if outputs == 1 else axes[0])
    layout = OutputLayout(1 if axis is None else shape[axis], len(shape) - 1 - (axis is not None), axis)
    return layout if layout.position_axes <= _MOST_POSITION_AXES else None


def _moves_classes(value: Value) -> bool:
    """Where the sizes cannot tell the classes' axis from a position's."""
    return sum(call.name in TRANSPOSES | {"movedim"} for call in upstream(value, stop=is_layer)) % 2 == 1


def _key(output: str) -> str:
    return output.removeprefix("output.")


def _layer_name(call: Call) -> str:
    return (stored_origin(call.arguments[LAYERS[call.name][1]])[0] or "(computed)").removesuffix(".weight")


def _named_output(head: str, outputs: Mapping[str, Value], model_name: str) -> str:
    known = {_layer_name(call): name for name, value in reversed([*outputs.items()]) for call in last_layers(value)}
    known = {_key(name): name for name in outputs if name != "output"} | known
    if (name := head.removesuffix(".weight")) not in known:
        raise InputError(
            f'{model_name}: --head "{name}" is not a last layer of this model, nor the key of an output. '
            f"{suggestion(name, sorted(known))}"
        )
    return known[name]
