"""Finding the head: read it off a trace, then prove it by running the model with other values in its place."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

import torch
from torch import Tensor

from ic_tool.backends.batches import close
from ic_tool.backends.torch.activations import activate
from ic_tool.backends.torch.layers import (
    Layer,
    NoHeadError,
    count_outputs,
    foreign_in,
    is_layer,
    layer_of,
    stored_origin,
    takes_transpose,
)
from ic_tool.backends.torch.operations import (
    ARITHMETIC,
    BATCH_NORMS,
    CONVOLUTIONS,
    LAYERS,
    MERGES,
    POOLS,
    REARRANGEMENTS,
    RESIZES,
    SCALE_PRESERVING,
)
from ic_tool.backends.torch.output_layout import probed
from ic_tool.backends.torch.probe import Probe, input_of
from ic_tool.backends.torch.readouts import LinearReadout, LogitReadout, OutputReadout, Readout
from ic_tool.backends.torch.scale_finder import scaled_layers, stored_scale
from ic_tool.backends.torch.tail import record_tail
from ic_tool.backends.torch.tail_readout import TailOutputs, measure_tail
from ic_tool.backends.torch.taps import InterceptingTap, Layout, Pooling, TailTap
from ic_tool.backends.torch.trace import Call, Value, upstream

_AFFINE = REARRANGEMENTS | POOLS | ARITHMETIC | MERGES | RESIZES | BATCH_NORMS
_MOST_POSITION_FEATURES = 2048


def find_readout(probe: Probe, logits: Value | None) -> tuple[Readout, InterceptingTap | TailTap | None]:
    foreign = foreign_in(probe.trace.outputs[probe.output])
    if logits is None:
        reason = foreign.limit if foreign else "its output is mixed or picked from probabilities, after its last layer"
        return OutputReadout((), probe.layout.outputs, reason), None
    calls = upstream(logits, stop=is_layer)
    tail = [call for call in calls if not is_layer(call)]
    try:
        layers = _changeable_layers(probe, [call for call in calls if is_layer(call)], tail)
        is_linear = not _picks_by_own_values(layers, tail)
        if is_linear and len(layers) == 1 and not probe.layout.position_axes:
            (call,) = layers
            for layout in _layouts(call):
                if found := _linear_readout(probe, call, _with_added_bias(probe, call, tail), layout, tail):
                    return found
        if is_linear and (tap := _tail_tap(probe, layers, tail)):
            is_wide = probe.layout.position_axes and sum(tap.widths) > _MOST_POSITION_FEATURES
            return LogitReadout(tap.readout) if is_wide else tap.readout, tap
        return scaled_layers(probe, {call: _with_added_bias(probe, call, tail) for call in layers}, tail), None
    except NoHeadError as reason:
        cause = foreign.limit if foreign else str(reason)
        limit = probe.runner.model.why_no_head or cause
        scale = stored_scale(probe, logits, cause.partition(". ")[0])  # it then needs no remedy
        return scale or OutputReadout((), probe.layout.outputs, limit), None


def _changeable_layers(probe: Probe, calls: list[Call], tail: list[Call]) -> dict[Call, Layer]:
    if not calls:
        raise NoHeadError("its output comes from no floating-point Linear or convolution layer")
    if others := [call.name for call in tail if call.name not in _AFFINE | SCALE_PRESERVING]:
        raise NoHeadError(f"{others[0]} stands between its last layer and its output")
    layers = {call: layer_of(call) for call in sorted(calls, key=probe.trace.calls.index)}
    names = Counter(name for call in calls for name in _with_added_bias(probe, call, tail).tensor_names)
    for name, uses in names.items():
        probe.require_own(name, uses)
    if any(each in layers for call in calls for source in call.sources for each in upstream(source)):
        raise NoHeadError("the output of one of its last layers is also an input of the network")
    return layers


def _picks_by_own_values(layers: Mapping[Call, Layer], tail: list[Call]) -> bool:
    """As `logits[rows, scores.argmax(1)]` does. Another head would pick other places, and so have other features."""
    pending = [each for call in tail for each in call.varying if not each.tensor.is_floating_point()]
    seen = set()
    for value in pending:
        if value.maker and value.maker not in seen:
            seen.add(value.maker)
            pending += value.maker.varying
    return not seen.isdisjoint(layers)


def _tail_tap(probe: Probe, calls: Mapping[Call, Layer], tail: list[Call]) -> TailTap | None:
    live, layout = probe.runner.model.live_tensors(), probe.layout
    layers = list(dict.fromkeys(calls.values()))
    if not all(map(_is_affine, tail)) or not all(_is_plain_layer(each, layout.outputs) for each in calls):
        return None
    recorded = record_tail(probe.runner, probe.inputs, layers, probe.output, layout)
    if not (measured := measure_tail(recorded, layers, _spare_biases(probe, tail), live)):
        return None
    readout, base = measured
    widths = tuple(layer.read(live).width for layer in layers)
    stand_ins: dict[str, Tensor] = {}
    for call, layer in calls.items():
        place = layers.index(layer)
        stand_ins |= probe.random_tensors(call, readout.layers[place], float(readout.scales[place].abs().max()))
    outputs, head = TailOutputs(recorded, readout, widths, base), readout.head(stand_ins)
    by_features = sum(widths) <= _MOST_POSITION_FEATURES or not layout.position_axes
    logits = head.logits(outputs.features(probed)) if by_features else probed(outputs.logits(head))
    if not close(probe.outputs_with(stand_ins), activate(logits, probe.activation)):
        return None
    return TailTap(probe.runner, readout, widths, base, probe.output, layout)


def _is_affine(call: Call) -> bool:
    """And the same map for every row. A sum over positions is not: it takes the bias once for each."""
    if call.name == "sum":
        return all(each.maker and each.maker.name in MERGES for each in call.sources)
    return call.name in _AFFINE and not (call.name in ("mul", "div", "true_divide") and len(call.varying) > 1)


def _is_plain_layer(call: Call, outputs: int) -> bool:
    """Each output sees every channel, which is not so in a grouped convolution."""
    weight = call.arguments[LAYERS[call.name][1]].tensor
    channels = weight.shape[1 - takes_transpose(call.name, call.arguments)]
    return bool(
        count_outputs(call) == outputs and channels == input_of(call).shape[1 if call.name in CONVOLUTIONS else -1]
    )


def _spare_biases(probe: Probe, tail: list[Call]) -> list[str]:
    """A BatchNorm's bias or else its mean, or whatever else is added."""
    values = [call.argument(place) for call in tail if call.name in BATCH_NORMS for place in (2, 3)]
    values += [each for call in tail if call.name in ("add", "sub") for each in call.operands if not each.varies]
    names = [stored_origin(each)[0] for each in values if each and each.tensor.numel() == probe.layout.outputs]
    own = []
    for name, uses in Counter(filter(None, names)).items():
        with suppress(NoHeadError):
            probe.require_own(name, uses)
            own.append(name)
    return own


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
    source = input_of(call)
    stored = layer.read(probe.runner.model.checkpoint.tensors)
    affine = _constant_affine(tail, layer, stored.outputs)
    shapes_fit = (
        stored.outputs == probe.layout.outputs and stored.width == source.shape[1 if call.name in CONVOLUTIONS else -1]
    )
    if affine is None or not shapes_fit or source.numel() % (probe.trace.rows * stored.width):
        return None
    names = {each.name for each in tail}
    several = source.numel() > probe.trace.rows * stored.width
    pooling = Pooling(layout, picks=several and not names & POOLS)
    readout = LinearReadout((layer,), affine[0][None], affine[0][None], affine[1])

    later = probe.trace.calls[probe.trace.calls.index(call) + 1 :]
    tensors = probe.random_tensors(call, layer, float(readout.scales.abs().max()))
    tap = InterceptingTap(
        probe.runner,
        readout,
        pooling,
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
