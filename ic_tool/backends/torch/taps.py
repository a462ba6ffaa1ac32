"""Ways to get the head's input out of a running model. Interception always works; the others cost nothing."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, fx, nn

from ic_tool.backends.batches import count_rows
from ic_tool.backends.torch.activations import activate
from ic_tool.backends.torch.interception import Substitution, operation_name
from ic_tool.backends.torch.internals import Operation, script_function
from ic_tool.backends.torch.layers import Layer
from ic_tool.backends.torch.operations import LAYERS
from ic_tool.backends.torch.output_layout import OutputLayout, probed
from ic_tool.backends.torch.readouts import LinearReadout
from ic_tool.backends.torch.runner import Runner
from ic_tool.backends.torch.tail import record_tail
from ic_tool.backends.torch.tail_readout import TailOutputs
from ic_tool.core.choices import Activation
from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import Inputs

Tap: TypeAlias = Callable[[Inputs], Tensor]  # a batch to its features, (rows, width)
# The axes of the head's input.
Layout: TypeAlias = Literal["rows, positions, width", "positions, rows, width", "rows, width, positions"]


@dataclass(frozen=True)
class Pooling:
    """How the head's inputs at several positions (pixels, tokens) become one for the row."""

    layout: Layout
    picks: bool  # one position, which only the model knows; else their mean

    def by_position(self, layer_input: Tensor, rows: int) -> Tensor:
        """(rows, positions, width)"""
        if self.layout == "positions, rows, width":
            return layer_input.reshape(-1, rows, layer_input.shape[-1]).transpose(0, 1)
        if self.layout == "rows, width, positions":
            return layer_input.reshape(rows, layer_input.shape[1], -1).transpose(1, 2)
        return layer_input.reshape(rows, -1, layer_input.shape[-1])

    def mean(self, layer_input: Tensor, rows: int) -> Tensor:
        positions = self.by_position(layer_input, rows)
        return positions[:, 0] if positions.shape[1] == 1 else positions.mean(1)


@dataclass(frozen=True)
class InterceptingTap:
    """Runs with a random head in place of the real one, whose logits tell a picked position beyond doubt."""

    runner: Runner
    readout: LinearReadout
    pooling: Pooling
    output: str
    activation: Activation
    operation: str
    calls_after: int  # of the same operation; counted from the end, since loops come before a head
    stand_in: Mapping[str, Tensor]

    def __call__(self, inputs: Inputs) -> Tensor:
        return self.features_and_output(inputs)[0]

    def features_and_output(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        seen: deque[Tensor] = deque(maxlen=self.calls_after + 1)

        def watch(operation: str, arguments: Sequence[Any]) -> None:
            if operation == self.operation:
                seen.append(arguments[LAYERS[operation][0]])

        live = self.runner.model.live_tensors()
        substitution = Substitution([(live[name], value) for name, value in self.stand_in.items()], watch)
        output = self.runner.run(self.runner.place(inputs), substitution)[self.output]
        rows = count_rows(inputs)
        if not self.pooling.picks:
            return self.pooling.mean(seen[0], rows), output
        positions = self.pooling.by_position(seen[0], rows).cpu()
        candidates = activate(self.readout.head(self.stand_in).logits(positions), self.activation)
        distances = (candidates - output.cpu().reshape(rows, 1, -1)).abs().sum(-1)
        return positions[torch.arange(rows), distances.argmin(1)], output

    def shortcuts(self, runner: Runner) -> Iterator[Tap]:
        """Guesses, to be checked against this tap."""
        return _direct_taps(runner, self.readout.layers[0], self.pooling, self.operation)


@dataclass(frozen=True, eq=False)
class TailTap:
    """Runs the head's tail again, on its inputs."""

    runner: Runner
    readout: LinearReadout
    widths: tuple[int, ...]
    base: Tensor
    output: str
    layout: OutputLayout

    def __call__(self, inputs: Inputs) -> Tensor:
        return self.outputs(inputs).features(probed)

    def outputs(self, inputs: Inputs) -> TailOutputs:
        tail = record_tail(self.runner, inputs, self.readout.layers, self.output, self.layout)
        return TailOutputs(tail, self.readout, self.widths, self.base)

    def shortcuts(self, runner: Runner) -> Iterator[Tap]:
        tap = replace(self, runner=runner)
        if not self.layout.position_axes:
            yield tap._mean_input
        yield tap

    def _mean_input(self, inputs: Inputs) -> Tensor:
        calls, layers = self.outputs(inputs).tail.calls, range(len(self.widths))
        return torch.cat(
            [torch.stack([c.input.flatten(1) for c in calls if c.layer == each]).mean(0) for each in layers], 1
        )


def _direct_taps(runner: Runner, head: Layer, pooling: Pooling, operation: str) -> Iterator[Tap]:
    module = runner.model.module
    if pooling.picks:
        return
    if runner.model.kind == "eager":
        weight = runner.model.live_tensors()[head.weight]
        for _, layer in module.named_modules():
            if any(parameter.data_ptr() == weight.data_ptr() for parameter in layer.parameters(recurse=False)):
                yield partial(_hooked, runner, head.name, pooling, layer)
    else:
        cut = _cut_script if runner.model.kind == "script" else _cut_exported
        yield partial(_cut_short, runner, pooling, cut(module, operation))


def _hooked(runner: Runner, name: str, pooling: Pooling, layer: nn.Module, inputs: Inputs) -> Tensor:
    seen: list[Tensor] = []
    with layer.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0])):
        runner.run(runner.place(inputs))
    if len(seen) != 1:
        raise InputError(
            f"{runner.name}: on some rows {name} runs {len(seen)} times, so its output cannot be "
            "told from its head. ictool needs a model that takes the same path to its output for every row."
        )
    return pooling.mean(seen[0], count_rows(inputs))


def _cut_short(runner: Runner, pooling: Pooling, forward: Callable[..., object], inputs: Inputs) -> Tensor:
    return pooling.mean(runner.run(runner.place(inputs), forward=forward)["output"], count_rows(inputs))


def _cut_script(module: Any, operation: str) -> Callable[..., object]:
    graph = module.inlined_graph.copy()
    last = [node for node in graph.nodes() if node.kind().removeprefix("aten::").strip("_") == operation][-1]
    graph.eraseOutput(0)
    graph.registerOutput(last.inputsAt(LAYERS[operation][0]))
    return script_function(module, graph)


def _cut_exported(module: Any, operation: str) -> Callable[..., object]:
    calls = [node for node in module.graph.nodes if isinstance(node.target, Operation)]
    last = [node for node in calls if operation_name(node.target) == operation][-1]
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    graph.graph_copy(module.graph, copies)
    graph.output(copies[last.args[LAYERS[operation][0]]])
    return fx.GraphModule(module, graph)
