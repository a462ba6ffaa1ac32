"""For a model whose head cannot be refitted: the tensors that its logits are proportional to, if any."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import torch
from torch import Tensor

from ic_tool.backends.batches import close
from ic_tool.backends.torch.activations import activate, logits_of
from ic_tool.backends.torch.layers import Layer, NoHeadError, is_layer, stored_origin
from ic_tool.backends.torch.operations import LAYERS, SCALE_PRESERVING
from ic_tool.backends.torch.probe import Probe
from ic_tool.backends.torch.readouts import OutputReadout
from ic_tool.backends.torch.trace import Call, Value, upstream
from ic_tool.core.head import Head

_MOST_TRIED = 8
_NEAR = 6  # calls before the last layer, in which a scale on its input is looked for


def scaled_layers(probe: Probe, layers: Mapping[Call, Layer], tail: list[Call]) -> OutputReadout:
    distinct = tuple(sorted(set(layers.values()), key=lambda layer: layer.weight))
    if len(distinct) > 1:
        limit = f"its output combines {len(distinct)} heads"
    elif bends := [call.name for call in tail if call.name in SCALE_PRESERVING]:
        limit = f"{bends[0]} stands between its head and its output"
    else:
        limit = "its output is not a plain linear map of one feature vector"
    readout = OutputReadout(distinct, probe.layout.outputs, limit)
    start = {name: each for call, layer in layers.items() for name, each in probe.random_tensors(call, layer).items()}
    if not _is_proportional(probe, readout, start):
        raise NoHeadError("its output is not proportional to that of its last layer")
    return readout


def stored_scale(probe: Probe, logits: Value, limit: str) -> OutputReadout | None:
    """A cosine head's scale, or the lengths of a weight-normed one."""
    live, calls = probe.runner.model.live_tensors(), upstream(logits, stop=is_layer)
    last = [call for call in calls if is_layer(call)]
    near = [each for call in last for source in call.sources for each in upstream(source)[:_NEAR] if not is_layer(each)]
    operands = (each for call in (*calls, *near) for each in call.operands if not each.varies)
    names = dict.fromkeys(name for each in operands for name in _origins(each) if live[name].is_floating_point())
    biases = [stored_origin(each)[0] for call in last if (each := _bias_of(call))]
    scales = [name for name in names if live[name].numel() in (1, probe.layout.outputs) and name not in biases]
    for name in scales[:_MOST_TRIED]:
        trials = [OutputReadout((Layer(name, bias),), probe.layout.outputs, limit) for bias in (*biases[:1], None)]
        for readout in (*trials, OutputReadout(trials[-1].layers, probe.layout.outputs, limit, logarithmic=True)):
            with suppress(NoHeadError):
                for changed in readout.layers[0].tensor_names:
                    probe.require_own(changed, len(last))
                if _is_proportional(probe, readout, {}):
                    return readout
    return None


def _is_proportional(probe: Probe, readout: OutputReadout, start: Mapping[str, Tensor]) -> bool:
    """Logits are shrunk and not stretched, so that no activation saturates."""
    tensors, ones = {**probe.runner.model.live_tensors(), **start}, torch.ones(1, dtype=torch.float64)
    whole, half = (probe.outputs_with(readout.changes(Head(ones * each, None), tensors)) for each in (0.5, 0.25))
    logits = logits_of(whole, probe.activation)
    return close(half, activate(logits / 2, probe.activation)) and not close(half, whole)


def _bias_of(call: Call) -> Value | None:
    return None if (place := LAYERS[call.name][2]) is None else call.argument(place)


def _origins(value: Value) -> Iterator[str]:
    """The checkpoint's tensors that a constant was computed from."""
    if value.stored_as:
        yield value.stored_as
    for operand in value.maker.operands if value.maker else ():
        yield from _origins(operand)
