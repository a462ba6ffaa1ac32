"""Turning dropout on, with everything else in eval mode."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from ic_tool.backends.torch.interception import operation_name
from ic_tool.backends.torch.internals import Interception, Operation
from ic_tool.backends.torch.operations import dropout_arguments
from ic_tool.backends.torch.runner import Runner
from ic_tool.core.errors import InputError
from ic_tool.models.concrete_dropout import ConcreteDropout


class DropoutOn(Interception):
    switched = False

    def handle(self, operation: Operation, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        name = operation_name(operation)
        if (places := dropout_arguments(name, arguments)) and arguments[places[0]] > 0:
            arguments = (*arguments[: places[1]], True, *arguments[places[1] + 1 :])
            self.switched = True
        elif name == "scaled_dot_product_attention" and len(arguments) > 4 and arguments[4] > 0:
            self.switched = True
        return operation(*arguments, **keywords)


def require_dropout(runner: Runner, switch: DropoutOn) -> None:
    """After a pass."""
    if switch.switched or _concrete_layers(runner):
        return
    remedy = (
        "It needs a model trained with Dropout at a rate above 0."
        if runner.model.kind == "eager" and not runner.model.cpu_only
        else "Freezing, decomposing or converting a model removes its Dropout: if it had any, use the state dict."
    )
    raise InputError(f"{runner.name}: has no active dropout, so every --mc-dropout pass would be the same. {remedy}")


def _concrete_layers(runner: Runner) -> list[nn.Module]:
    return [
        layer
        for _, layer in runner.model.module.named_modules()
        if getattr(layer, "original_name", type(layer).__name__) == ConcreteDropout.__name__
        and hasattr(layer, "sampling")
    ]


@contextmanager
def sampling(runner: Runner, seed: int) -> Iterator[DropoutOn]:
    device, switch = runner.device, DropoutOn()
    layers: list[Any] = _concrete_layers(runner)
    attention = [layer for _, layer in runner.model.module.named_modules() if isinstance(layer, nn.MultiheadAttention)]
    fast_path = torch.backends.mha.get_fastpath_enabled()
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        torch.manual_seed(seed)
        torch.backends.mha.set_fastpath_enabled(False)  # a fused transformer layer makes no dropout call
        for layer in layers:
            layer.sampling = True
        for layer in attention:
            layer.training = True  # or it passes on a rate of 0
        try:
            yield switch
        finally:
            torch.backends.mha.set_fastpath_enabled(fast_path)
            for layer in layers:
                layer.sampling = False
            for layer in attention:
                layer.training = False
