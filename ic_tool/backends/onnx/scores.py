"""Which outputs of an ONNX graph hold scores, in tensors, sequences or maps, and which classes those are for."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ic_tool.backends.onnx.session import SAVE_SCORES, type_name
from ic_tool.checkpoints.onnx_file import FLOATS, OnnxCheckpoint
from ic_tool.checkpoints.onnx_graph import Graph, attributes_of, is_mirrored
from ic_tool.core.errors import InputError, listing

_LABEL_LISTS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")


@dataclass(frozen=True)
class Scores:
    output: str  # of the graph
    source: str  # the value in the graph that it shows
    item: int | None = None  # of a sequence of tensors
    keys: tuple[str | int, ...] = ()  # of a map for each row, in the order of the source's columns
    is_pair: bool = False  # its two columns are no and yes to one logit, and the source is the second

    @property
    def name(self) -> str:
        return self.output if self.item is None else f"{self.output}.{self.item}"

    def read(self, returned: Any) -> NDArray[Any]:
        values = returned if self.item is None else returned[self.item]
        values = np.array([[row[key] for key in self.keys] for row in values], np.float32) if self.keys else values
        return np.asarray(values[..., 1:] if self.is_pair else values)


def scores_of(checkpoint: OnnxCheckpoint) -> list[Scores]:
    graph = checkpoint.graph
    if found := [each for output in graph.model.graph.output for each in _scores_in(graph, output)]:
        return found
    kinds = [f'{type_name(each.type)} as "{each.name}"' for each in graph.model.graph.output]
    raise InputError(
        f"{checkpoint.file}: returns {listing(kinds)}, and no scores that ictool can read. Export it with its logits "
        f"or probabilities as an output of floats. Or: {SAVE_SCORES.lower()}."
    )


def unread_outputs(graph: Graph) -> list[str]:
    """Those that may hold scores: not the labels and indices."""
    outputs = (each for each in graph.model.graph.output if not each.type.HasField("tensor_type"))
    return [each.name for each in outputs if not any(_scores_in(graph, each))]


def classes_of(graph: Graph, scores: Scores) -> tuple[str, ...] | None:
    """As the map has them, or the classifier, or the table in which the label is looked up."""
    node = graph.makers.get(scores.source)
    while node is not None and node.op_type in ("Normalizer", "ArrayFeatureExtractor", "Identity", "Cast"):
        node = graph.makers.get(node.input[0])
    labels = list(scores.keys or (_labels(node) if node is not None else ()))
    if not labels:
        shared = graph.upstream(scores.source) & graph.varying
        lookups = [each for each in graph.nodes if each.op_type == "ArrayFeatureExtractor"]
        lookups = [each for each in lookups if _is_lookup(graph, each) and shared & graph.upstream(each.input[1])]
        labels = (graph.small_constant(lookups[0].input[0]) or []) if len(lookups) == 1 else []
    names = tuple(f"{each:g}" if isinstance(each, float) else str(each) for each in labels)
    return None if names == tuple(map(str, range(len(names)))) else names


def _is_lookup(graph: Graph, node: Any) -> bool:
    return node.input[0] in graph.constants and _maker(graph, node.input[1], "ArgMax") is not None


def _scores_in(graph: Graph, output: Any) -> Iterator[Scores]:
    if output.type.tensor_type.elem_type in FLOATS:
        yield _traced(graph, output.name, output.name)
    elif (node := _maker(graph, output.name, "ZipMap")) is not None:
        yield _traced(graph, output.name, node.input[0], keys=_labels(node))
    elif output.type.sequence_type.elem_type.tensor_type.elem_type in FLOATS:
        node = _maker(graph, output.name, "SequenceConstruct")
        for item, name in enumerate(() if node is None else node.input):
            yield _traced(graph, output.name, name, item)


def _traced(graph: Graph, output: str, name: str, item: int | None = None, keys: tuple[str | int, ...] = ()) -> Scores:
    """Back past what skl2onnx puts after a classifier's probabilities."""
    if (node := _maker(graph, name, "Normalizer")) is not None and attributes_of(node).get("norm") == b"L1":
        linear = _maker(graph, node.input[0], "LinearClassifier")
        after = linear and attributes_of(linear).get("post_transform")
        name = linear.output[1] if after == b"SOFTMAX" or (after == b"LOGISTIC" and is_mirrored(linear)) else name
    picker = _maker(graph, name, "ArrayFeatureExtractor")
    is_second = picker is not None and graph.small_constant(picker.input[1]) == [1]
    if (node := _maker(graph, picker.input[0] if is_second else name, "LinearClassifier")) and is_mirrored(node):
        return Scores(output, node.output[1], item, keys, is_pair=not is_second)
    if (node := _maker(graph, name, "Concat")) and len(node.input) == 2 and attributes_of(node)["axis"] in (1, -1):
        rest = _maker(graph, node.input[0], "Sub")
        if rest is not None and rest.input[1] == node.input[1] and graph.small_constant(rest.input[0]) == [1]:
            is_pair = _maker(graph, node.input[1], "Sigmoid") is not None
            return Scores(output, node.input[1] if is_pair else name, item, keys, is_pair)
    return Scores(output, name, item, keys)


def _maker(graph: Graph, name: str, operator: str) -> Any:
    """The node that makes this value or its original, if it is of that operator."""
    while (node := graph.makers.get(name)) is not None and node.op_type in ("Identity", "Cast"):
        name = node.input[0]
    return node if node is not None and node.op_type == operator else None


def _labels(node: Any) -> tuple[str | int, ...]:
    facts = attributes_of(node)
    labels = next((facts[name] for name in _LABEL_LISTS if facts.get(name)), ())
    return tuple(each.decode() if isinstance(each, bytes) else each for each in labels)
