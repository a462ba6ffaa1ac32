"""What the graph tells of a value that onnxruntime computes: its activation, its layout, and why it has no head."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from ic_tool.backends.onnx.operators import LAYERS, RESHAPES
from ic_tool.backends.onnx.plan import is_known
from ic_tool.backends.onnx.session import SAVE_SCORES
from ic_tool.backends.torch.foreign import Foreign
from ic_tool.checkpoints.onnx_graph import Graph, attributes_of, every_node, is_mirrored, subgraphs, values_read
from ic_tool.core.choices import Activation

_QUANTISED = re.compile(r"Q[A-Z]|[qQ]uantize|Integer|NBits|Bnb4")
_LAYER = re.compile(r"Conv|MatMul|Gemm|Einsum|Classifier|Regressor|TreeEnsemble")
_ACTIVATIONS = {"Softmax": Activation.SOFTMAX, "LogSoftmax": Activation.LOG_SOFTMAX, "Sigmoid": Activation.SIGMOID}
_COPIES = ("Identity", "Cast", "QuantizeLinear", "DequantizeLinear")
# What these make of probabilities are probabilities.
_KEEPING = (
    *(*RESHAPES, *_COPIES, "CastLike", "Transpose", "Dropout", "Clip", "Round", "Resize", "Upsample", "ReorderOutput"),
    *("Slice", "Gather", "GatherND", "ArrayFeatureExtractor", "ReduceMean"),
)


def describe(graph: Graph, name: str, stored: Collection[str], limit: str | None = None) -> Foreign:
    """`limit` is the reason that it has no head, where that is known already."""
    way = list(_way_back(graph, name))
    limit = limit or _limit(graph, way, stored)
    return Foreign(limit, _activation(graph.makers, name), *_layout(graph, way))


def quantised_operator(graph: Graph) -> str | None:
    return next((each.op_type for each in every_node(graph.nodes) if _QUANTISED.search(each.op_type)), None)


def is_embedding(graph: Graph, name: str, outputs: Collection[str]) -> bool:
    """Whether it is a copy of a value from which the last layer of one of those outputs is reached."""
    while (node := graph.makers.get(name)) is not None and node.op_type in _COPIES:
        name = node.input[0]
    lasts = (node for each in outputs for node in _way_back(graph, each) if _LAYER.search(node.op_type))
    return any(name in graph.upstream(each) for node in lasts for each in node.input)


def _way_back(graph: Graph, name: str) -> Iterator[Any]:
    """From a value to the nearest layer, by each node's first operand that varies."""
    while (node := graph.makers.get(name)) is not None:
        yield node
        if _LAYER.search(node.op_type):
            return
        name = next((each for each in values_read(node) if each in graph.varying), "")


def _limit(graph: Graph, way: list[Any], stored: Collection[str]) -> str:
    weight = way[-1].input[1] if way and way[-1].op_type in LAYERS and len(way[-1].input) > 1 else None
    makers = [graph.makers[each] for each in (graph.upstream(weight) if weight else ()) if each in graph.makers]
    if weight in graph.varying:
        makers = []
    if quantised := [each.op_type for each in (*reversed(way), *makers) if _QUANTISED.search(each.op_type)]:
        return f"its head is quantised ({quantised[0]}). Calibrate the model before it is quantised"
    if any(each.domain == "com.microsoft.nchwc" for each in way):
        return (
            "its head is packed for one kind of processor (ReorderOutput). Calibrate the model before it is optimised"
        )
    if (node := next((each for each in way if not is_known(each)), None)) is not None or weight is None:
        operator = (node or way[-1]).op_type if way else "no node"
        return f"its scores come from {operator}, through which ictool can change no layer. {SAVE_SCORES}"
    if weight in graph.varying:
        return f"both operands of its last {way[-1].op_type} depend on the input. {SAVE_SCORES}"
    if weight in stored:
        return f"ictool cannot repeat the steps after its last {way[-1].op_type}. {SAVE_SCORES}"
    if not graph.sparse.isdisjoint(graph.upstream(weight)):
        return f"its head's weight, {weight}, is a sparse initializer. Store it as a dense one"
    maker = graph.makers.get(weight)
    if maker is not None and maker.op_type == "Constant" and maker.attribute[0].name == "value":
        return "its head's weight is a Constant inside a function. Inline the functions first, with onnx.inliner"
    origin = f"comes from {maker.op_type}" if maker is not None else "is not stored as floats"
    return f"its head's weight {origin}. Export it with the weight as an initializer of floats"


def _activation(makers: dict[str, Any], name: str) -> Activation:
    while (node := makers.get(name)) is not None and node.op_type in _KEEPING:
        name = node.input[0]
    if node is None:
        return Activation.NONE
    if node.op_type == "If":
        place, found = list(node.output).index(name), set()
        for branch in subgraphs(node):
            inner = {output: each for each in branch.node for output in each.output}
            found.add(_activation(makers | inner, branch.output[place].name))
        return found.pop() if len(found) == 1 else Activation.NONE
    facts = attributes_of(node)
    if facts.get("post_transform") == b"LOGISTIC":
        is_pair = any(len(each) == 2 for key, each in facts.items() if key.startswith("classlabels"))
        return Activation.NONE if is_pair and not is_mirrored(node) else Activation.SIGMOID  # the values then tell
    fused = facts.get("activation", b"").decode()
    return _ACTIVATIONS.get(fused or node.op_type.removeprefix("QLinear"), Activation.NONE)


def _layout(graph: Graph, way: list[Any]) -> tuple[int | None, int | None]:
    """The last layer's number of outputs, and their axis."""
    if not way or not re.search("Conv|MatMul", layer := way[-1].op_type) or any(e.op_type == "Concat" for e in way):
        return None, None
    axis = 1 if "Conv" in layer and not any(attributes_of(each).get("channels_last") for each in way) else -1
    for order in (attributes_of(each).get("perm") for each in reversed(way) if each.op_type == "Transpose"):
        axis = order.index(axis % len(order)) if order else axis
    fixed = (name for each in way[-1].input if each not in graph.varying for name in sorted(graph.upstream(each)))
    weight = next((each.dims for name in fixed if (each := graph.constants.get(name)) and len(each.dims) > 1), None)
    # A packed weight has another shape than the layer's.
    is_plain = weight and way[-1].domain != "com.microsoft.nchwc" and not re.search("NBits|Bnb4|Fused", layer)
    place = -1 if "MatMul" in layer else int("Transpose" in layer)
    return weight[place] if weight and is_plain else None, 1 if axis == 1 else -1
