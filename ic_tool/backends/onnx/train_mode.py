"""What a graph keeps of train mode, if it was exported without `eval()`."""

from collections.abc import Iterator

from ic_tool.checkpoints.onnx_graph import Graph, attributes_of, every_node
from ic_tool.core.messages import Doubt, Message, doubt, note

_AGAIN = "Call `model.eval()`, then export it again."


def random_operators(graph: Graph) -> list[str]:
    """Those that may draw random numbers."""
    found = {
        node.op_type
        for node in every_node(graph.nodes)
        if node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
        or (node.op_type == "Dropout" and any(node.input[2:]) and graph.small_constant(node.input[2]) != [False])
    }
    return sorted(found)


def train_mode_messages(graph: Graph, name: str) -> Iterator[Message]:
    if "Dropout" in random_operators(graph):
        yield note(
            f"{name}: has Dropout in train mode. onnxruntime removes that where it can, unless its optimisations are "
            f"off, but another runtime may not. {_AGAIN}"
        )
    batch_norms = (node for node in every_node(graph.nodes) if node.op_type == "BatchNormalization")
    if any(attributes_of(node).get("training_mode") or any(node.output[1:]) for node in batch_norms):
        yield doubt(
            Doubt.MODEL,
            f"{name}: has BatchNormalization in train mode, which uses each batch's own statistics. {_AGAIN}",
        )
