"""Ways to get the head's input out of a running model. Interception always works; the others cost nothing."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor, fx, nn

from ic_tool.backends.batches import count_rows
from ic_tool.backends.torch.activations import activate
from ic_tool.backends.torch.interception import Substitution, operation_name
from ic_tool.backends.torch.operations import LAYERS
from ic_tool.backends.torch.readouts import LinearReadout
from ic_tool.backends.torch.runner import Runner
from ic_tool.core.choices import Activation
from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import Inputs

Tap: TypeAlias = Callable[[Inputs], Tensor]  # a batch to its features, (rows, width)


@dataclass(frozen=True)
class InterceptingTap:
    """Runs with a random head in place of the real one, whose logits tell a picked position beyond doubt."""

    runner: Runner
    readout: LinearReadout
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
        if self.readout.pooling != "pick":
            return self.readout.pooled(seen[0], rows), output
        positions = self.readout.by_position(seen[0], rows).cpu()
        candidates = activate(self.readout.head(self.stand_in).logits(positions), self.activation)
        distances = (candidates - output.cpu().reshape(rows, 1, -1)).abs().sum(-1)
        return positions[torch.arange(rows), distances.argmin(1)], output


def direct_taps(runner: Runner, readout: LinearReadout, operation: str) -> Iterator[Tap]:
    """Guesses, to be checked against the intercepting tap."""
    module = runner.model.module
    if readout.pooling == "pick":
        return
    if runner.model.kind == "eager":
        weight = runner.model.live_tensors()[readout.layer.weight]
        for layer in module.modules():
            if any(parameter.data_ptr() == weight.data_ptr() for parameter in layer.parameters(recurse=False)):
                yield partial(_hooked, runner, readout, layer)
    else:
        cut = _cut_script if runner.model.kind == "script" else _cut_exported
        yield partial(_cut_short, runner, readout, cut(module, operation))


def _hooked(runner: Runner, readout: LinearReadout, layer: nn.Module, inputs: Inputs) -> Tensor:
    seen: list[Tensor] = []
    with layer.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0])):
        runner.run(runner.place(inputs))
    if len(seen) != 1:
        raise InputError(
            f"{runner.name}: on some rows {readout.layer.name} runs {len(seen)} times, so its output cannot be "
            "told from its head. ictool needs a model that takes the same path to its output for every row."
        )
    return readout.pooled(seen[0], count_rows(inputs))


def _cut_short(runner: Runner, readout: LinearReadout, forward: Callable[..., object], inputs: Inputs) -> Tensor:
    return readout.pooled(runner.run(runner.place(inputs), forward=forward)["output"], count_rows(inputs))


def _cut_script(module: Any, operation: str) -> Callable[..., object]:
    graph = module.inlined_graph.copy()
    last = [node for node in graph.nodes() if node.kind().removeprefix("aten::").strip("_") == operation][-1]
    graph.eraseOutput(0)
    graph.registerOutput(last.inputsAt(LAYERS[operation][0]))
    return partial(torch._C._create_function_from_graph("features", graph), module._c)


def _cut_exported(module: Any, operation: str) -> Callable[..., object]:
    calls = [node for node in module.graph.nodes if isinstance(node.target, torch._ops.OpOverload)]
    last = [node for node in calls if operation_name(node.target) == operation][-1]
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    graph.graph_copy(module.graph, copies)
    graph.output(copies[last.args[LAYERS[operation][0]]])
    return fx.GraphModule(module, graph)
