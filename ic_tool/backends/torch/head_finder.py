"""Finding the head: read it off a trace, then prove it by running the model with other values in its place."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ic_tool.backends.batches import close
from ic_tool.backends.torch.activations import activate, logits_of
from ic_tool.backends.torch.interception import Substitution
from ic_tool.backends.torch.layers import Layer, NoHeadError, count_uses, is_layer, layer_of, stored_origin
from ic_tool.backends.torch.operations import (
    ARITHMETIC,
    CONVOLUTIONS,
    LAYERS,
    MERGES,
    POOLS,
    REARRANGEMENTS,
    SCALE_PRESERVING,
)
from ic_tool.backends.torch.readouts import Layout, LinearReadout, OutputReadout, Pooling, Readout
from ic_tool.backends.torch.runner import Runner
from ic_tool.backends.torch.taps import InterceptingTap
from ic_tool.backends.torch.trace import Call, Trace, Value, upstream
from ic_tool.core.choices import Activation
from ic_tool.core.errors import listing
from ic_tool.core.head import Head
from ic_tool.core.preprocessing import Inputs


@dataclass(frozen=True)
class Probe:
    """A few rows, and what the model did with them."""

    runner: Runner
    inputs: Inputs
    trace: Trace
    output: str
    activation: Activation

    @property
    def outputs(self) -> int:
        return self.trace.outputs[self.output].tensor.numel() // self.trace.rows


def find_readout(probe: Probe, logits: Value | None) -> tuple[Readout, InterceptingTap | None]:
    try:
        if logits is None:
            raise NoHeadError("its output is mixed or picked from probabilities, after its last layer")
        calls = upstream(logits, stop=is_layer)
        tail = [call for call in calls if not is_layer(call)]
        layers = _changeable_layers(probe, [call for call in calls if is_layer(call)], tail)
        if len(layers) == 1:
            ((call, layer),) = layers.items()
            for layout in _layouts(call):
                if found := _linear_readout(probe, call, layer, layout, tail):
                    return found
        return _scale_only_readout(probe, layers, tail), None
    except NoHeadError as reason:
        return OutputReadout((), probe.outputs, str(reason)), None


def _changeable_layers(probe: Probe, calls: list[Call], tail: list[Call]) -> dict[Call, Layer]:
    if not calls:
        raise NoHeadError("its output comes from no floating-point Linear or convolution layer")
    allowed = REARRANGEMENTS | POOLS | ARITHMETIC | MERGES | SCALE_PRESERVING
    if others := [call.name for call in tail if call.name not in allowed]:
        raise NoHeadError(f"{others[0]} stands between its last layer and its output")
    layers = {call: _with_added_bias(probe, call, tail) for call in calls}
    for name in (name for layer in layers.values() for name in layer.tensor_names):
        if sharers := probe.runner.model.sharers(name):
            raise NoHeadError(f"{name} is tied to {listing(sharers)}, which would change with it")
        if count_uses(probe.trace, name) > 1:
            raise NoHeadError(f"{name} is used more than once in a forward pass: it is tied, or its layer runs twice")
    return layers


def _with_added_bias(probe: Probe, call: Call, tail: list[Call]) -> Layer:
    """`x @ weight + bias` is a layer too."""
    layer = layer_of(call)
    if layer.bias is not None:
        return layer
    outputs = layer.read(probe.runner.model.checkpoint.tensors).outputs
    for add in tail:
        if add.name == "add" and [source.maker for source in add.sources] == [call]:
            for operand in add.operands:
                if not operand.varies and operand.tensor.numel() == outputs and (name := stored_origin(operand)[0]):
                    return Layer(layer.weight, name, layer.transposed)
    return layer


def _layouts(call: Call) -> tuple[Layout, ...]:
    if call.name in CONVOLUTIONS:
        return ("rows, width, positions",)
    return "rows, positions, width", "positions, rows, width"


def _linear_readout(
    probe: Probe, call: Call, layer: Layer, layout: Layout, tail: list[Call]
) -> tuple[LinearReadout, InterceptingTap] | None:
    source = _source(call)
    stored = layer.read(probe.runner.model.checkpoint.tensors)
    affine = _constant_affine(tail, layer, stored.outputs)
    shapes_fit = (
        stored.outputs == probe.outputs and stored.width == source.shape[1 if call.name in CONVOLUTIONS else -1]
    )
    if affine is None or not shapes_fit or source.numel() % (probe.trace.rows * stored.width):
        return None
    names = {each.name for each in tail}
    several = source.numel() > probe.trace.rows * stored.width
    pooling: Pooling = "mean" if names & POOLS or not several else "pick"
    readout = LinearReadout(layer, layout, pooling, *affine)

    later = probe.trace.calls[probe.trace.calls.index(call) + 1 :]
    stand_in = _random_head(stored, source, float(readout.scale.abs().max()))
    tensors = layer.as_stored(stand_in, probe.runner.model.live_tensors())
    tap = InterceptingTap(
        probe.runner,
        readout,
        probe.output,
        probe.activation,
        call.name,
        sum(c.name == call.name for c in later),
        tensors,
    )
    features, output = tap.features_and_output(probe.inputs)
    expected = activate(readout.head(tensors).logits(features.cpu()), probe.activation)
    return (readout, tap) if close(output, expected) else None


def _constant_affine(tail: list[Call], layer: Layer, outputs: int) -> tuple[Tensor, Tensor] | None:
    """The scale and offset that the tail applies, if that and pooling are all it does."""
    scale, offset = torch.ones(outputs, dtype=torch.float64), torch.zeros(outputs, dtype=torch.float64)
    for call in reversed(tail):
        if call.name in REARRANGEMENTS | POOLS:
            continue
        if call.name not in ARITHMETIC or len(call.varying) != 1:
            return None
        first, second = call.arguments[:2]
        leads = isinstance(first, Value) and first.varies
        other = second if leads else first
        if isinstance(other, Value) and layer.bias is not None and stored_origin(other)[0] == layer.bias:
            continue
        constant = torch.as_tensor(other.tensor.cpu() if isinstance(other, Value) else other, dtype=torch.float64)
        if constant.numel() not in (1, outputs) or not (leads or call.name in ("add", "mul")):
            return None
        constant = constant.flatten()
        if call.name in ("add", "sub"):
            offset = offset + constant if call.name == "add" else offset - constant
        else:
            factor = constant if call.name == "mul" else 1 / constant
            scale, offset = scale * factor, offset * factor
    storable = scale.all() and (layer.bias is not None or not offset.any())
    return (scale, offset) if storable else None


def _scale_only_readout(probe: Probe, layers: dict[Call, Layer], tail: list[Call]) -> OutputReadout:
    live = probe.runner.model.live_tensors()
    stand_ins: dict[str, Tensor] = {}
    for call, layer in layers.items():
        stand_ins |= layer.as_stored(_random_head(layer.read(live), _source(call), 1.0), live)
    once, twice = (
        probe.runner.run(
            probe.runner.place(probe.inputs),
            Substitution([(live[name], value * factor) for name, value in stand_ins.items()]),
        )[probe.output]
        for factor in (1, 2)
    )
    if not close(twice, activate(2 * logits_of(once, probe.activation), probe.activation)):
        raise NoHeadError("its output is not proportional to that of its last layer")
    if len(layers) > 1:
        limit = f"its output combines {len(layers)} heads"
    elif bends := [call.name for call in tail if call.name in SCALE_PRESERVING]:
        limit = f"{bends[0]} stands between its head and its output"
    else:
        limit = "its output is not a plain linear map of one feature vector"
    return OutputReadout(tuple(sorted(layers.values(), key=lambda layer: layer.weight)), probe.outputs, limit)


def _source(call: Call) -> Tensor:
    value: Value = call.arguments[LAYERS[call.name][0]]
    return value.tensor


def _random_head(like: Head, source: Tensor, gain: float) -> Head:
    """Its logits are near 1 in size, so that no activation saturates. A model's own head may be all zeros."""
    generator = torch.Generator().manual_seed(0)
    size = float(source.cpu().double().nan_to_num(0, 0, 0).square().mean().sqrt()) or 1.0
    size = max(size, 4 / torch.finfo(source.dtype).max ** 0.5)
    weight = torch.randn(like.weight.shape, generator=generator).double() / (size * like.width**0.5 * gain)
    bias = torch.randn(like.outputs, generator=generator).double() / gain
    return Head(weight, None if like.bias is None else bias)
