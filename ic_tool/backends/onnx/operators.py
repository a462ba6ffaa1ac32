"""The ONNX operators that may end a model, in torch. Each takes its node's facts, then its inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class Node:
    attributes: Mapping[str, Any]
    shape: tuple[int, ...]  # of its output, as onnxruntime found it
    opset: int


def _gemm(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    x, weight = x.T if node.attributes.get("transA") else x, weight if node.attributes.get("transB") else weight.T
    alpha, beta = node.attributes.get("alpha", 1.0), node.attributes.get("beta", 1.0)
    if alpha == beta == 1 or bias is None:
        return F.linear(x, weight, bias) if alpha == 1 else F.linear(x, weight) * alpha
    return (F.linear(x, weight) * float(alpha / beta) + bias) * float(beta)


def _window(node: Node, weight: Tensor) -> tuple[list[int], list[int], list[int]]:
    axes = weight.ndim - 2
    strides, dilations = (node.attributes.get(name, [1] * axes) for name in ("strides", "dilations"))
    return strides, dilations, node.attributes.get("pads", [0] * 2 * axes)


def _convolution(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    (strides, dilations, pads), axes = _window(node, weight), weight.ndim - 2
    if (side := node.attributes.get("auto_pad")) in (b"SAME_UPPER", b"SAME_LOWER"):
        sizes = zip(node.shape[2:], strides, weight.shape[2:], dilations, x.shape[2:], strict=True)
        totals = [max(0, (out - 1) * stride + (kernel - 1) * gap + 1 - own) for out, stride, kernel, gap, own in sizes]
        before = [(each + (side == b"SAME_LOWER")) // 2 for each in totals]
        pads = [*before, *(total - each for total, each in zip(totals, before, strict=True))]
    if pads[:axes] != pads[axes:]:
        x, pads = F.pad(x, [each for axis in reversed(range(axes)) for each in pads[axis::axes]]), [0] * axes
    output: Tensor = getattr(F, f"conv{axes}d")(
        x, weight, bias, strides, pads[:axes], dilations, node.attributes.get("group", 1)
    )
    return output


def _transposed(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    (strides, dilations, pads), axes = _window(node, weight), weight.ndim - 2
    extra, groups = node.attributes.get("output_padding", [0] * axes), node.attributes.get("group", 1)
    output: Tensor = getattr(F, f"conv_transpose{axes}d")(
        x, weight, bias, strides, pads[:axes], extra, groups, dilations
    )
    return output


def _resize(node: Node, x: Tensor) -> Tensor:
    mode, corners = node.attributes.get("mode", b"nearest"), node.attributes.get("coordinate_transformation_mode")
    if mode == b"nearest":
        return F.interpolate(x, node.shape[2:], mode="nearest" if corners in (None, b"asymmetric") else "nearest-exact")
    name = "bicubic" if mode == b"cubic" else ("linear", "bilinear", "trilinear")[x.ndim - 3]
    return F.interpolate(x, node.shape[2:], mode=name, align_corners=corners == b"align_corners")


def _reshape(node: Node, x: Tensor) -> Tensor:
    return x if x.shape == node.shape else x.reshape(node.shape)


def _softmax(function: Callable[[Tensor, int], Tensor]) -> Callable[[Node, Tensor], Tensor]:
    def apply(node: Node, x: Tensor) -> Tensor:
        if node.opset >= 13:
            return function(x, node.attributes.get("axis", -1))
        return function(x.flatten(node.attributes.get("axis", 1)), -1).reshape(x.shape)

    return apply


def _mean(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    over: Sequence[int] = node.attributes.get("axes", []) if axes is None else axes.tolist()
    return x.mean(list(over), bool(node.attributes.get("keepdims", 1)))


def _slice(node: Node, x: Tensor, *bounds: Tensor) -> Tensor:
    given = [each.tolist() for each in bounds] or [
        node.attributes[name] for name in ("starts", "ends", "axes") if name in node.attributes
    ]
    starts, ends = given[:2]
    axes = given[2] if len(given) > 2 else range(len(starts))
    steps = given[3] if len(given) > 3 else [1] * len(starts)
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        x = x.index_select(axis, torch.tensor(range(x.shape[axis])[start:end:step]))
    return x


def _gather(node: Node, x: Tensor, places: Tensor) -> Tensor:
    axis = node.attributes.get("axis", 0)
    return x.index_select(axis, places.flatten() % x.shape[axis]).reshape(node.shape)


def _batch_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    return F.batch_norm(x, mean, variance, scale, bias, eps=node.attributes.get("epsilon", 1e-5))


LAYERS: Mapping[str, Callable[..., Tensor]] = {
    "Gemm": _gemm,
    "MatMul": lambda _, x, weight: x @ weight,
    "Conv": _convolution,
    "ConvTranspose": _transposed,
}
# Of these only the first input is read: the others say what shape results.
UNARY: Mapping[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("Identity", "Cast", "Dropout"), lambda _, x: x),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshape),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "Transpose": lambda node, x: x.permute(node.attributes.get("perm") or [*reversed(range(x.ndim))]),
    "GlobalAveragePool": lambda _, x: x.mean([*range(2, x.ndim)], keepdim=True),
    "Relu": lambda _, x: x.relu(),
    "Softmax": _softmax(torch.softmax),
    "LogSoftmax": _softmax(torch.log_softmax),
    "Sigmoid": lambda _, x: x.sigmoid(),
    "Exp": lambda _, x: x.exp(),
    "Log": lambda _, x: x.log(),
}
OPERATORS: Mapping[str, Callable[..., Tensor]] = {
    **LAYERS,
    **UNARY,
    "Add": lambda _, first, second: first + second,
    "Sub": lambda _, first, second: first - second,
    "Mul": lambda _, first, second: first * second,
    "Div": lambda _, first, second: first / second,
    "Concat": lambda node, *parts: torch.cat(parts, node.attributes["axis"]),
    "Slice": _slice,
    "Gather": _gather,
    "ReduceMean": _mean,
    "BatchNormalization": _batch_norm,
}
