"""onnxruntime runs the whole graph. torch repeats the nodes from the last layers on, so that the head is found, proved
and refitted as any other is. What torch makes of them is checked against onnxruntime's own outputs.
"""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ic_tool.backends.batches import close
from ic_tool.backends.onnx.operators import LAYERS, OPERATORS, UNARY, Node
from ic_tool.backends.onnx.session import Session, inputs_of
from ic_tool.checkpoints.onnx_file import OnnxCheckpoint

_SHAPE = "ictool.shape."
_MOST_STEPS = 64  # from an output back to a layer
_FLOATS = (1, 10, 11)


class OnnxModule(nn.Module):
    def __init__(self, checkpoint: OnnxCheckpoint) -> None:
        from onnx.helper import get_attribute_value, make_node

        super().__init__()
        model, self._checkpoint = copy.deepcopy(checkpoint.model), checkpoint
        self._makers = {node.output[0]: node for node in checkpoint.model.graph.node if node.output}
        self._opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 1)
        self._outputs = [each.name for each in model.graph.output if each.type.tensor_type.elem_type in _FLOATS]
        self._varying = _varying(model.graph)
        self._steps: dict[str, Any] = {}  # in the order in which they run
        self._fetched: list[str] = []
        self.attributes: dict[str, str] = {}  # the buffer of each of the file's tensors that those use
        self.stopped_at: set[str] = set()  # the operators that lie between an output and any layer
        for name in self._outputs:
            self._plan(name, _MOST_STEPS)
        self._facts = {
            name: {each.name: get_attribute_value(each) for each in node.attribute}
            for name, node in self._steps.items()
        }
        self._wanted = list(dict.fromkeys([*self._outputs, *self._fetched, *(_SHAPE + name for name in self._steps)]))
        model.graph.node.extend(make_node("Shape", [name], [_SHAPE + name]) for name in self._steps)
        for name in {*self._wanted} - {each.name for each in model.graph.output}:
            model.graph.output.add(name=name)
        self.session, self._is_checked = Session(model, checkpoint.path), False

    def forward(self, *in_order: Tensor, **by_name: Tensor) -> Tensor | dict[str, Tensor]:
        inputs = dict(zip((each.name for each in self.session.inputs), in_order, strict=False)) | by_name
        found, first = self.session.run(self._wanted, inputs), next(iter(inputs.values()))
        outputs = self._repeat(found, first)
        if not self._is_checked:  # the first run is with the file's own weights
            self._is_checked = True
            for name, output in outputs.copy().items():
                if not close(torch.tensor(found[name]), output) or found[name].shape != output.shape:
                    self._stop_repeating(name)
                    outputs = self._repeat(found, first)
        return outputs[self._outputs[0]] if len(outputs) == 1 else outputs

    def _repeat(self, found: Mapping[str, NDArray[Any]], first: Tensor) -> dict[str, Tensor]:
        values = {name: self.get_buffer(buffer) for name, buffer in self.attributes.items()}
        for name in self._fetched:
            own = _widened(torch.tensor(found[name]))
            # Made from an input, so that a trace sees that it varies.
            values[name] = first.new_empty(own.shape, dtype=own.dtype).copy_(own) if name in self._varying else own
        for name, node in self._steps.items():
            facts = Node(self._facts[name], tuple(found[_SHAPE + name].tolist()), self._opset)
            values[name] = OPERATORS[node.op_type](facts, *(values[each] for each in _read_by(node)))
        return {name: values[name] for name in self._outputs}

    def _stop_repeating(self, name: str) -> None:
        if self._steps[name].op_type in ("Softmax", "LogSoftmax", "Sigmoid"):
            raise ValueError(
                f"ictool cannot repeat the operators before its {self._steps[name].op_type}. Export it without that"
            )
        del self._steps[name]
        self._fetched.append(name)

    def _plan(self, name: str, depth: int) -> None:
        if name in (*self._steps, *self._fetched, *self.attributes):
            return
        node = self._makers.get(name)
        if name in self._checkpoint.tensors:
            self.attributes[name] = f"tensor_{len(self.attributes)}"
            self.register_buffer(self.attributes[name], _widened(self._checkpoint.tensors[name]).clone())
        elif node is None or not depth or node.op_type not in OPERATORS or node.domain not in ("", "ai.onnx"):
            self._fetched.append(name)
            self.stopped_at |= {node.op_type} if node else set()
        else:
            for place, each in enumerate(_read_by(node)):
                is_features = place == 0 and node.op_type in LAYERS
                if not is_features:
                    self._plan(each, depth - 1)
                elif each not in (*self._steps, *self._fetched):
                    self._fetched.append(each)
            self._steps[name] = node


def _varying(graph: Any) -> set[str]:
    """The values that depend on the model's inputs, and not only on their shapes."""
    varying = {each.name for each in inputs_of(graph)}
    for node in graph.node:
        has_branches = any(each.HasField("g") for each in node.attribute)
        if has_branches or (node.op_type not in ("Shape", "Size") and not varying.isdisjoint(node.input)):
            varying.update(node.output)
    return varying


def _read_by(node: Any) -> list[str]:
    return [each for each in node.input[: 1 if node.op_type in UNARY else None] if each]


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype == torch.float16 else tensor
