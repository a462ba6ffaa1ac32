"""Whether an ONNX file is laid out as Ultralytics' or YOLOX's exports are, and which convolutions score its classes.

Ultralytics gives (1, 4 + classes, cells), and YOLOX (1, cells, 4 + 1 + classes), each with its finest grid first.
Names tell little, so a convolution is known by its values: their sigmoids are a part of the output.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ic_tool.checkpoints.onnx_graph import Graph

_MOVES = ("Concat", "Reshape", "Flatten", "Transpose", "Split", "Slice", "Identity", "Cast", "Sigmoid")
_SLACK = 2e-3  # enough for half precision


@dataclass(frozen=True)
class Layout:
    classes: Sequence[str]  # the outputs of the convolutions, one for each level
    gates: Sequence[str] = ()  # YOLOX's objectness
    grid: Tensor | None = None  # (cells, 3): x, y and stride, if the file leaves decoding the boxes to its user

    def rows(self, output: Tensor) -> Tensor:
        return output[0] if self.gates else output[0].T

    def boxes(self, output: Tensor) -> Tensor:
        """(cells, 4): the centre and the size, in the input's pixels."""
        return self.rows(output)[:, :4] if self.grid is None else _decoded(self.rows(output)[:, :4], self.grid)


def last_convolutions(graph: Graph) -> dict[str, Any]:
    """By their outputs, those whose values reach the lone output with at most a sigmoid. Empty without one."""
    pending, seen = [each.name for each in graph.model.graph.output], dict[str, Any]()
    if len(pending) > 1:
        return {}
    while pending:
        if (name := pending.pop()) not in seen and name in graph.varying and (node := graph.makers.get(name)):
            seen[name] = node
            pending += node.input if node.op_type in _MOVES else ()
    has_sigmoid = any(each.op_type == "Sigmoid" for each in seen.values())
    return {name: node for name, node in seen.items() if node.op_type == "Conv" and has_sigmoid}


def find_layout(output: Tensor, values: Mapping[str, Tensor], height: int) -> Layout | None:
    """`values` are those of the last convolutions, on the same image."""
    levels = sorted({each.shape[2:] for each in values.values()}, key=lambda size: -size.numel())
    counts = [size.numel() for size in levels]
    if output.ndim != 3 or any(len(size) != 2 for size in levels):
        return None

    def giving(part: Tensor) -> list[str]:
        found = [
            [name for name, each in values.items() if _close(cells(each).sigmoid(), own)] for own in part.split(counts)
        ]
        return [names[0] for names in found] if all(len(names) == 1 for names in found) else []

    if output.shape[2] == sum(counts) and (classes := giving(output[0, 4:].T)):
        return Layout(classes)
    rows = output[0]
    if len(rows) != sum(counts) or not (classes := giving(rows[:, 5:])) or not (gates := giving(rows[:, 4:5])):
        return None
    grid = torch.cat([_grid(size, height / size[0]) for size in levels])
    moves = [cells(each) for name, each in values.items() if name not in (*classes, *gates)]
    moves = sorted(moves, key=lambda each: -len(each))
    if [each.shape for each in moves] != [(count, 4) for count in counts]:
        return None
    if _close(torch.cat(moves), rows[:, :4]):
        return Layout(classes, gates, grid)
    return Layout(classes, gates) if _close(_decoded(torch.cat(moves), grid), rows[:, :4]) else None


def cells(value: Tensor) -> Tensor:
    """(1, channels, height, width) to (cells, channels)."""
    return value[0].flatten(1).T


def _grid(size: Sequence[int], stride: float) -> Tensor:
    y, x = torch.meshgrid(torch.arange(size[0]), torch.arange(size[1]), indexing="ij")
    return torch.stack([x, y, torch.full(tuple(size), stride)], 2).flatten(0, 1)


def _decoded(moves: Tensor, grid: Tensor) -> Tensor:
    return torch.cat([moves[:, :2] + grid[:, :2], moves[:, 2:].exp()], 1) * grid[:, 2:]


def _close(ours: Tensor, theirs: Tensor) -> bool:
    return ours.shape == theirs.shape and torch.allclose(ours, theirs, rtol=10 * _SLACK, atol=_SLACK / 20)
