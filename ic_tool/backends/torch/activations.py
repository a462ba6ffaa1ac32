"""Whether an output holds logits or probabilities: read from the model's last operations."""

from collections.abc import Callable

import torch
from torch import Tensor

from ic_tool.backends.torch.layers import foreign_in
from ic_tool.backends.torch.operations import ACTIVATIONS, ARITHMETIC, MERGES, POOLS, REARRANGEMENTS, RESIZES
from ic_tool.backends.torch.trace import Call, Value, upstream
from ic_tool.core.choices import Activation

_BEFORE = {
    ("exp", Activation.LOG_SOFTMAX): Activation.SOFTMAX,
    ("log", Activation.SOFTMAX): Activation.LOG_SOFTMAX,
}


def find_activation(output: Value, by_class: Callable[[Tensor], Tensor]) -> tuple[Activation, Value | None]:
    """The activation, and the logits that went into it. Those are None where the output mixes or crops several.

    `by_class` gives some of an output's vectors, as (vectors, outputs).
    """
    call = _past_rearrangements(output)
    if call is None:
        return Activation.NONE, output
    if call.name in ("exp", "log"):
        inner, logits = find_activation(call.arguments[0], by_class)
        if (call.name, inner) in _BEFORE:
            return _BEFORE[call.name, inner], logits
    if call.name in ACTIVATIONS:
        logits = call.arguments[0]
        if call.name != "sigmoid" and output.tensor[0].numel() == 1:
            return Activation.SIGMOID, None  # one class's column of a softmax
        return ACTIVATIONS[call.name], logits
    if mixed := _averaged_activation(output, by_class) or _foreign_activation(output, call, by_class):
        return mixed, None
    return Activation.NONE, output


def activate(logits: Tensor, activation: Activation) -> Tensor:
    match activation:
        case Activation.SOFTMAX:
            return logits.softmax(-1)
        case Activation.LOG_SOFTMAX:
            return logits.log_softmax(-1)
        case Activation.SIGMOID:
            return logits.sigmoid()
    return logits


def logits_of(output: Tensor, activation: Activation, least: float | None = None) -> Tensor:
    """Undo the activation, down to the `least` probability or else the output's precision. In float64, on the CPU."""
    precision = torch.finfo(output.dtype)
    values = output.cpu().double()
    if activation is Activation.SOFTMAX:
        return values.clamp(min=least or precision.tiny).log()
    if activation is Activation.SIGMOID:
        return values.clamp(least or precision.tiny, 1 - (least or precision.eps / 2)).logit()
    return values


def sums_to_one(probabilities: Tensor, tolerance: float = 0.02) -> bool:
    """Rows that are not finite are passed over: they are refused later, by name."""
    totals = probabilities.float().reshape(len(probabilities), -1).sum(1)
    return not bool(((totals - 1).abs() > tolerance).any() or (probabilities < -1e-5).any())  # 1 - p may round below 0


def _past_rearrangements(value: Value) -> Call | None:
    while value.maker and value.maker.name in REARRANGEMENTS:
        value = value.maker.operands[0]
    return value.maker


def _averaged_activation(output: Value, by_class: Callable[[Tensor], Tensor]) -> Activation | None:
    """An ensemble inside one module, or test-time augmentation: a mean of probabilities is a probability."""
    averaging = REARRANGEMENTS | POOLS | ARITHMETIC | MERGES | RESIZES
    calls = upstream(output, stop=lambda call: call.name not in averaging)
    sources = {call.name for call in calls} - averaging
    if sources == {"softmax"} and (output.tensor.is_meta or sums_to_one(by_class(output.tensor))):
        return Activation.SOFTMAX
    is_mean = any(call.name in RESIZES | {"mean"} or (call.name == "add" and len(call.varying) > 1) for call in calls)
    if sources == {"sigmoid"} and is_mean and (output.tensor.is_meta or not (output.tensor > 1).any()):
        return Activation.SIGMOID
    return None


def _foreign_activation(output: Value, last: Call, by_class: Callable[[Tensor], Tensor]) -> Activation | None:
    """What the other runtime's graph says; else, as for a forest's votes, what the values show."""
    if not foreign_in(output) or output.tensor.is_meta:
        return None
    values = by_class(output.tensor)
    if last.foreign and (stated := last.foreign.activation) is not Activation.NONE:
        return Activation.SIGMOID if stated is Activation.SOFTMAX and values.shape[1] == 1 else stated
    return Activation.SOFTMAX if values.shape[1] > 1 and sums_to_one(values, 2e-3) else None
