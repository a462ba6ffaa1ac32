"""An ONNX model as a torch module.

onnxruntime runs the whole graph. torch repeats the nodes from the last layers on, so that the head is found, proved
and refitted as any other is. `reference.py` holds the result to that of the untouched file.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ic_tool.backends.onnx.operators import OPERATORS, Node
from ic_tool.backends.onnx.origins import describe, is_embedding, quantised_operator
from ic_tool.backends.onnx.plan import Plan
from ic_tool.backends.onnx.scores import scores_of
from ic_tool.backends.onnx.session import Session, Tap, inputs_of
from ic_tool.backends.torch.foreign import marked
from ic_tool.checkpoints.onnx_file import OnnxCheckpoint
from ic_tool.checkpoints.onnx_graph import attributes_of

_SEGMENTS = "token_type_ids"


class OnnxModule(nn.Module):
    def __init__(self, checkpoint: OnnxCheckpoint, limit: str | None = None) -> None:
        """With a `limit`, which says why, torch repeats nothing and onnxruntime runs the untouched file."""
        super().__init__()
        graph, stored = checkpoint.graph, checkpoint.tensors
        self.inputs, self.scores, self._opset = inputs_of(checkpoint), scores_of(checkpoint), graph.opset or 1
        self.quantised = quantised_operator(graph)
        plan = Plan(graph, stored, self.scores)
        self.steps = {} if limit else plan.steps
        self.attributes = {name: f"tensor_{place}" for place, name in enumerate(plan.stored if self.steps else ())}
        for name, buffer in self.attributes.items():
            self.register_buffer(buffer, _as_tensor(stored[name].numpy()))
        self._fetched = plan.fetched if self.steps else [each.source for each in self.scores]
        self._foreign = {
            name: describe(graph, name, stored, limit or _obstacle(plan, graph.upstream(name)))
            for name in self._fetched
            if name in graph.varying or not self.steps
        }
        sources = [each.source for each in self.scores]
        for name in self._foreign.keys() & sources:
            self._foreign[name] = replace(self._foreign[name], is_embedding=is_embedding(graph, name, sources))
        self._upstream = {name: graph.upstream(name) - {name} for name in (*self._fetched, *self.steps)}
        # Each after those that it depends on, so that a trace sees what feeds what.
        self._order = sorted(self._upstream, key=lambda name: len(self._upstream[name]))
        self._facts = {name: attributes_of(step.node) for name, step in self.steps.items()}
        self._taps = [*map(Tap, self._fetched), *(Tap(name, only_shape=True) for name in self.steps)]
        self._session = Session(checkpoint, self._taps if self.steps else ())

    def forward(self, *in_order: Tensor, **by_name: Tensor) -> Tensor | dict[str, Tensor]:
        given = dict(zip((each.name for each in self.inputs), in_order, strict=False)) | by_name
        first = next(iter(given.values()))
        feeds = {each.name: each.array(given[each.name]) for each in self.inputs if each.name in given}
        for each in self.inputs:
            if each.name == _SEGMENTS and not (each.name in given or each.is_optional):  # if the signature allows that
                feeds[each.name] = each.array(torch.zeros_like(first))
        outputs = (self._repeated if self.steps else self._returned)(feeds, list(given.values()))
        if len(first) == 1 and next(iter(feeds.values())).ndim < first.ndim:  # it takes a row, and no batch
            outputs = [each if each.shape[:1] == (1,) else each[None] for each in outputs]
        names = [each.name for each in self.scores]
        return outputs[0] if len(outputs) == 1 else dict(zip(names, outputs, strict=True))

    def _returned(self, feeds: Mapping[str, NDArray[Any]], given: Sequence[Tensor]) -> list[Tensor]:
        found = self._session.run(list(dict.fromkeys(each.output for each in self.scores)), feeds)
        return [
            marked(_as_tensor(each.read(found[each.output])), self._foreign[each.source], given) for each in self.scores
        ]

    def _repeated(self, feeds: Mapping[str, NDArray[Any]], given: Sequence[Tensor]) -> list[Tensor]:
        found = self._session.run(self._taps, feeds)
        values = {name: self.get_buffer(buffer) for name, buffer in self.attributes.items()}
        for name in self._order:
            if step := self.steps.get(name):
                shape = tuple(found[Tap(name, only_shape=True)].tolist())
                facts = Node(self._facts[name], shape, self._opset, list(step.node.output).index(name))
                values[name] = OPERATORS[step.operator](facts, *map(values.get, step.inputs))
            elif name in self._foreign:
                sources = [*given, *(value for each, value in values.items() if each in self._upstream[name])]
                values[name] = marked(_as_tensor(found[Tap(name)]), self._foreign[name], sources)
            else:
                values[name] = _as_tensor(found[Tap(name)])
        return [values[each.source] for each in self.scores]


def _obstacle(plan: Plan, names: set[str]) -> str | None:
    return next((why for name, why in plan.obstacles.items() if name in names), None)


def _as_tensor(array: NDArray[Any]) -> Tensor:
    tensor = torch.tensor(array)
    return tensor.float() if tensor.dtype == torch.float16 else tensor
