"""What an ONNX graph stores, and what depends on what in it. Its nodes may come in any order."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

LINEAR_MODELS = ("LinearClassifier", "LinearRegressor")
_OF_SHAPE = ("Shape", "Size")
_COPIES = ("Identity", "Cast", "Transpose", "Reshape")


class Graph:
    """Functions are inlined, and a node with subgraphs counts as one that reads all that they do."""

    def __init__(self, model: Any) -> None:
        if model.functions:
            from onnx.inliner import inline_local_functions

            model = inline_local_functions(model)
        self.model, self.nodes = model, list(model.graph.node)
        self.opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), None)
        self.makers = {name: node for node in self.nodes for name in node.output if name}
        self.constants = constants_of(model.graph)
        self.sparse = {each.values.name for each in model.graph.sparse_initializer}
        # An initializer is an input's default. Older files list every weight so, but no weight has a free size.
        stored = {*self.constants, *self.sparse}
        inputs = sorted(model.graph.input, key=lambda each: each.name in stored)
        self.inputs = [each for each in inputs if each.name not in stored or _is_free(each)]
        self.users: dict[str, list[Any]] = {}
        for node in self.nodes:
            for name in values_read(node):
                self.users.setdefault(name, []).append(node)
        self.varying = self.downstream(each.name for each in self.inputs)

    def downstream(self, names: Iterable[str]) -> set[str]:
        """These, and all that depends on their values: not only on their shapes."""
        return _closure(names, lambda name: (each for user in self.users.get(name, ()) for each in user.output if each))

    def upstream(self, name: str) -> set[str]:
        return _closure([name], lambda each: values_read(self.makers[each]) if each in self.makers else ())

    def final_users(self, name: str) -> list[Any]:
        """Of a value, or of a copy of it."""
        return [
            each
            for node in self.users.get(name, ())
            for each in (self.final_users(node.output[0]) if node.op_type in _COPIES else [node])
        ]

    def small_constant(self, name: str) -> list[Any] | None:
        """Its values, unless it is computed or lies in a data file."""
        from onnx.numpy_helper import to_array

        stored = self.constants.get(name)
        return None if stored is None or place_of(stored) else list(to_array(stored).flatten().tolist())


@dataclass(frozen=True)
class ListedFloats:
    """Weights that lie in a node's attribute, and not in a tensor."""

    attribute: Any
    shape: tuple[int, ...]
    is_mirrored: bool = False  # the list holds their negatives first

    def read(self) -> NDArray[np.float32]:
        return np.array(np.reshape(self.attribute.floats, (-1, *self.shape))[-1], np.float32)

    def write(self, values: NDArray[Any]) -> None:
        self.attribute.floats[:] = np.stack([-values, values] if self.is_mirrored else [values]).flatten().tolist()


def listed_floats(graph: Any) -> dict[str, ListedFloats]:
    found = {}
    for node in graph.node:
        lists = {each.name: each for each in node.attribute if each.floats}
        if node.op_type == "Constant" and (values := lists.get("value_floats")):
            found[node.output[0]] = ListedFloats(values, (len(values.floats),))
        elif node.op_type in LINEAR_MODELS and "coefficients" in lists:
            weight, bias, mirrored = lists["coefficients"], lists.get("intercepts"), is_mirrored(node)
            rows = len(bias.floats) if bias else attributes_of(node).get("targets", 1)
            shape = (rows - mirrored, len(weight.floats) // rows)
            found[linear_weights(node)[0]] = ListedFloats(weight, shape, mirrored)
            found |= {linear_weights(node)[1]: ListedFloats(bias, shape[:1], mirrored)} if bias else {}
    return found


def linear_weights(node: Any) -> tuple[str, str]:
    """The names that ictool gives a linear model's coefficients and intercepts."""
    return f"{node.output[-1]}.weight", f"{node.output[-1]}.bias"


def is_mirrored(node: Any) -> bool:
    """skl2onnx stores the one logit z of two classes as the scores -z and z. They must stay each other's negative."""
    if node.op_type != "LinearClassifier" or (facts := attributes_of(node)).get("post_transform") == b"SOFTMAX":
        return False
    halves = (np.reshape(facts[name], (2, -1)) for name in ("coefficients", "intercepts"))
    return len(facts.get("intercepts", ())) == 2 and all((first == -second).all() for first, second in halves)


def attributes_of(node: Any) -> dict[str, Any]:
    from onnx.helper import get_attribute_value

    return {each.name: get_attribute_value(each) for each in node.attribute}


def constants_of(graph: Any) -> dict[str, Any]:
    nodes = (node for node in graph.node if node.op_type == "Constant" and node.attribute[0].name == "value")
    return {each.name: each for each in graph.initializer} | {node.output[0]: node.attribute[0].t for node in nodes}


def values_read(node: Any) -> list[str]:
    inner = (name for graph in subgraphs(node) for each in graph.node for name in values_read(each))
    return [] if node.op_type in _OF_SHAPE else [name for name in dict.fromkeys([*node.input, *inner]) if name]


def subgraphs(node: Any) -> list[Any]:
    return [graph for each in node.attribute for graph in (*each.graphs, *[each.g] * each.HasField("g"))]


def every_node(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        yield from every_node(each for graph in subgraphs(node) for each in graph.node)


def external_tensors(model: Any) -> list[Any]:
    """Wherever ONNX allows one: in subgraphs, functions, attributes and sparse tensors too."""
    graphs = [model.graph, *(graph for each in model.training_info for graph in (each.initialization, each.algorithm))]
    nodes = list(every_node(node for each in (*graphs, *model.functions) for node in each.node))
    graphs += [graph for node in nodes for graph in subgraphs(node)]
    attributes = [each for node in nodes for each in node.attribute]
    attributes += [each for function in model.functions for each in function.attribute_proto]
    sparse = [each for graph in graphs for each in graph.sparse_initializer]
    sparse += [each for attribute in attributes for each in (attribute.sparse_tensor, *attribute.sparse_tensors)]
    tensors = [each for graph in graphs for each in graph.initializer]
    tensors += [each for attribute in attributes for each in (attribute.t, *attribute.tensors)]
    tensors += [part for each in sparse for part in (each.values, each.indices)]
    return list(filter(place_of, tensors))


def place_of(tensor: Any) -> dict[str, str]:
    """Where in a data file it lies, if it does."""
    return {each.key: each.value for each in tensor.external_data} if tensor.data_location == tensor.EXTERNAL else {}


def move_to(tensor: Any, **place: object) -> None:
    entries = place_of(tensor) | place
    del tensor.external_data[:]
    for key, value in entries.items():
        if key != "checksum":  # of the bytes that it had
            tensor.external_data.add(key=key, value=str(value))


def _is_free(value: Any) -> bool:
    return any(not size.HasField("dim_value") for size in value.type.tensor_type.shape.dim)


def _closure(names: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    found = set(pending := list(names))
    while pending:
        new = set(neighbours(pending.pop())) - found
        found |= new
        pending += new
    return found
