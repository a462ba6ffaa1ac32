"""Which nodes torch repeats: those from a graph's last layers to its scores. onnxruntime gives it all else."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ic_tool.backends.onnx.operators import LAYERS, MERGES, OPERATORS, RESHAPES, UNARY
from ic_tool.backends.onnx.scores import Scores
from ic_tool.checkpoints.onnx_file import FLOATS
from ic_tool.checkpoints.onnx_graph import LINEAR_MODELS, Graph, attributes_of, is_mirrored, linear_weights, subgraphs

_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")
_MOST_STEPS = 64  # from an output back to a layer


@dataclass(frozen=True)
class Step:
    operator: str
    inputs: tuple[str, ...]  # "" for one that is left out
    node: Any


class Plan:
    def __init__(self, graph: Graph, stored: Collection[str], scores: Sequence[Scores]) -> None:
        self._graph, self._stored, self._sources = graph, stored, [each.source for each in scores]
        self._repeats: dict[str, bool] = {}
        self.steps: dict[str, Step] = {}
        self.obstacles: dict[str, str] = {}  # why a node of a known operator is left to onnxruntime
        for name in self._sources:
            self._add(name)
        read = dict.fromkeys([*self._sources, *(name for step in self.steps.values() for name in step.inputs if name)])
        self.stored = [name for name in read if name in stored]
        self.fetched = [name for name in read if name not in stored and name not in self.steps]

    def _add(self, name: str) -> None:
        if name not in self.steps and self._is_repeated(name, _MOST_STEPS) and (step := self._step(name)):
            for each in step.inputs[step.operator in LAYERS and not self._has_scaled_input(step) :]:
                self._add(each)
            self.steps[name] = step

    def _has_scaled_input(self, layer: Step) -> bool:
        """A cosine head's weight is normalised, so a temperature can go only into the scale of its features."""
        makers = [self._graph.makers.get(name) for name in (layer.inputs[0], *self._tail(layer.inputs[1]))]
        operators = [None if each is None else each.op_type for each in makers]
        return operators[0] == "Mul" and "Div" in operators

    def _is_repeated(self, name: str, depth: int) -> bool:
        if name not in self._repeats:
            step = self._step(name) if depth else None
            self._repeats[name] = step is not None and self._is_worth_repeating(name, step, depth - 1)
        return self._repeats[name]

    def _is_worth_repeating(self, name: str, step: Step, depth: int) -> bool:
        """It is a layer, or follows one, or it may scale the logits."""
        varying, is_repeated = self._graph.varying, partial(self._is_repeated, depth=depth)
        weights = [each for each in step.inputs if each not in varying and (each in self._stored or is_repeated(each))]
        if step.operator in LAYERS:
            return step.inputs[0] in varying and step.inputs[1] in weights
        values = step.inputs if step.operator in MERGES else step.inputs[:1]
        if name not in varying:
            return any(each in weights for each in values)
        if not any(is_repeated(each) for each in values if each in varying):
            return step.operator in ("Mul", "Div") and bool(weights)
        for places in set(step.inputs[len(values) :]) & varying:
            if any(map(self._is_layer, self._graph.upstream(places) & self._tail(values[0]))):
                self.obstacles[name] = f"{step.operator} picks from its last layer's outputs by their own values"
                return False
        return True

    def _tail(self, name: str) -> set[str]:
        step = self._step(name) if self._repeats.get(name) else None
        return {name}.union(*map(self._tail, step.inputs if step and step.operator not in LAYERS else ()))

    def _is_layer(self, name: str) -> bool:
        return name in self._graph.makers and self._graph.makers[name].op_type in LAYERS

    def _step(self, name: str) -> Step | None:
        node = self._graph.makers.get(name)
        if node is None or name in self._stored or not is_known(node):
            return None
        if node.op_type == "If":
            return Step("Reshape", (str(_reshaped_by(node)),), node)
        if node.op_type in LINEAR_MODELS:
            # Of a mirrored pair only the second is repeated, so nothing else may count on the first.
            is_whole = name == node.output[-1] and (not is_mirrored(node) or name in self._sources)
            weights = [each for each in linear_weights(node) if each in self._stored]
            return Step(node.op_type, (node.input[0], *weights), node) if is_whole and weights else None
        if name != node.output[0] and node.op_type != "Split":
            return None
        return Step(node.op_type, tuple(node.input[: 1 if node.op_type in UNARY else None]), node)


def is_known(node: Any) -> bool:
    """Whether torch has an operation for it."""
    if node.op_type == "If":
        return _reshaped_by(node) is not None
    rounds = node.op_type == "Cast" and attributes_of(node)["to"] not in FLOATS
    return node.op_type in OPERATORS and node.domain in _DOMAINS and not rounds


def _reshaped_by(node: Any) -> str | None:
    """The value of which either branch of an If only changes the shape, as in torch's export of `squeeze`."""
    origins = set()
    for branch in subgraphs(node):
        makers = {each.output[0]: each for each in branch.node}
        name: str | None = branch.output[0].name if len(branch.output) == 1 else None
        while name in makers:
            step = makers[name]
            name = _reshaped_by(step) if step.op_type == "If" else step.input[0] if step.op_type in RESHAPES else None
        origins.add(name)
    return origins.pop() if len(origins) == 1 else None
