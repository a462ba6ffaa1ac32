"""The ONNX operators that may end a model, in torch. Each takes its node's facts, then its inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ic_tool.checkpoints.onnx_graph import LINEAR_MODELS

_DOUBLE = 11  # among ONNX's types


@dataclass(frozen=True)
class Node:
    attributes: Mapping[str, Any]
    shape: tuple[int, ...]  # of its output, as onnxruntime found it
    opset: int
    place: int  # of that output, among the node's


def _gemm(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    x, weight = x.T if node.attributes.get("transA") else x, weight if node.attributes.get("transB") else weight.T
    alpha, beta = node.attributes.get("alpha", 1.0), node.attributes.get("beta", 1.0)
    if bias is not None and alpha == beta == 1 and bias.numel() == len(weight):
        return F.linear(x, weight, bias)
    output = F.linear(x, weight)
    if bias is None or not beta:
        return output if alpha == 1 else output * float(alpha)
    return output + bias if alpha == beta == 1 else (output * float(alpha / beta) + bias) * float(beta)


def _fused_product(node: Node, x: Tensor, weight: Tensor) -> Tensor:
    x, weight = x.mT if node.attributes.get("transA") else x, weight.mT if node.attributes.get("transB") else weight
    return x @ weight * float(node.attributes.get("alpha", 1.0))


def _then_activation(layer: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """As onnxruntime's optimiser fuses them. One that torch spells otherwise is no activation of logits."""

    def apply(node: Node, *inputs: Tensor) -> Tensor:
        output = layer(node, *inputs[:3]) + inputs[3] if len(inputs) > 3 else layer(node, *inputs)
        activated: Tensor = getattr(output, node.attributes.get("activation", b"clone").decode().lower())()
        return activated

    return apply


def _linear_model(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    logits, after = F.linear(torch.atleast_2d(x).to(weight.dtype), weight, bias), node.attributes.get("post_transform")
    return logits.softmax(1) if after == b"SOFTMAX" else logits.sigmoid() if after == b"LOGISTIC" else logits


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


def _resize(node: Node, x: Tensor, *given: Tensor | None) -> Tensor:
    """Where scales are given, they and not the ratio of the sizes say where each value lies."""
    scales = given[0] if len(given) == 1 else given[1] if len(given) > 1 else None
    factors = scales.tolist()[2:] if scales is not None and len(scales) == x.ndim else None
    size = {"scale_factor": factors} if factors else {"size": node.shape[2:]}
    mode, corners = node.attributes.get("mode", b"nearest"), node.attributes.get("coordinate_transformation_mode")
    if mode == b"nearest":
        return F.interpolate(x, mode="nearest" if corners in (None, b"asymmetric") else "nearest-exact", **size)
    name = "bicubic" if mode == b"cubic" else ("linear", "bilinear", "trilinear")[x.ndim - 3]
    return F.interpolate(x, mode=name, align_corners=corners == b"align_corners", **size)


def _pool(kind: str) -> Callable[[Node, Tensor], Tensor]:
    def apply(node: Node, x: Tensor) -> Tensor:
        kernel, axes = node.attributes["kernel_shape"], x.ndim - 2
        strides, pads = node.attributes.get("strides", [1] * axes), node.attributes.get("pads", [0] * axes)[:axes]
        options = {"count_include_pad": bool(node.attributes.get("count_include_pad"))} if kind == "avg" else {}
        output: Tensor = getattr(F, f"{kind}_pool{axes}d")(
            x, kernel, strides, pads, ceil_mode=bool(node.attributes.get("ceil_mode")), **options
        )
        return output

    return apply


def _pad(node: Node, x: Tensor, pads: Tensor | None = None, value: Tensor | None = None) -> Tensor:
    sizes, mode = node.attributes["pads"] if pads is None else pads.tolist(), node.attributes.get("mode", b"constant")
    widths = [each for axis in reversed(range(x.ndim)) for each in sizes[axis :: x.ndim]]
    if not any(widths):
        return x
    if mode == b"constant":
        return F.pad(x, widths, value=node.attributes.get("value", 0.0) if value is None else float(value))
    return F.pad(x, widths[:-4], {b"edge": "replicate", b"wrap": "circular"}.get(mode, "reflect"))


def _reshape(node: Node, x: Tensor) -> Tensor:
    return x if x.shape == node.shape else x.reshape(node.shape)


def _softmax(function: Callable[[Tensor, int], Tensor]) -> Callable[[Node, Tensor], Tensor]:
    def apply(node: Node, x: Tensor) -> Tensor:
        if node.opset >= 13:
            return function(x, node.attributes.get("axis", -1))
        return function(x.flatten(node.attributes.get("axis", 1)), -1).reshape(x.shape)

    return apply


def _reduction(function: Callable[[Tensor, list[int], bool], Tensor]) -> Callable[..., Tensor]:
    def apply(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
        over: Sequence[int] = node.attributes.get("axes", []) if axes is None else axes.flatten().tolist()
        return function(x, list(over), bool(node.attributes.get("keepdims", 1)))

    return apply


def _slice(node: Node, x: Tensor, *bounds: Tensor | None) -> Tensor:
    given = zip(("starts", "ends", "axes", "steps"), bounds, strict=False)
    facts = {**node.attributes, **{name: each.tolist() for name, each in given if each is not None}}
    axes = facts.get("axes", range(len(facts["starts"])))
    for start, end, axis, step in zip(
        facts["starts"], facts["ends"], axes, facts.get("steps", [1] * len(axes)), strict=True
    ):
        x = x.index_select(axis, torch.tensor(range(x.shape[axis])[start:end:step]))
    return x


def _split(node: Node, x: Tensor, sizes: Tensor | None = None) -> Tensor:
    axis, earlier = node.attributes.get("axis", 0), node.attributes.get("split") if sizes is None else sizes.tolist()
    length = node.shape[axis]
    if earlier:
        return x.narrow(axis, sum(earlier[: node.place]), length)
    is_last = node.place + 1 == node.attributes.get("num_outputs")  # which may be the shortest
    return x.narrow(axis, x.shape[axis] - length if is_last else node.place * length, length)


def _gather(node: Node, x: Tensor, places: Tensor) -> Tensor:
    axis = node.attributes.get("axis", 0)
    return x.index_select(axis, places.flatten() % x.shape[axis]).reshape(node.shape)


def _gather_elements(node: Node, x: Tensor, places: Tensor) -> Tensor:
    axis = node.attributes.get("axis", 0)
    return x.gather(axis, places.long() % x.shape[axis])


def _gather_slices(node: Node, x: Tensor, places: Tensor) -> Tensor:
    shared = range(node.attributes.get("batch_dims", 0))
    rows = [torch.arange(x.shape[axis]).view(-1, *[1] * (places.ndim - 2 - axis)) for axis in shared]
    return x[(*rows, *places.unbind(-1))]


def _merge(function: Callable[[tuple[Tensor, ...], Node], Tensor]) -> Callable[..., Tensor]:
    return lambda node, *parts: function(parts, node)


def _batch_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    return F.batch_norm(x, mean, variance, scale, bias, eps=node.attributes.get("epsilon", 1e-5))


LAYERS: Mapping[str, Callable[..., Tensor]] = {
    "Gemm": _gemm,
    "MatMul": lambda _, x, weight: x @ weight,
    "Conv": _convolution,
    "ConvTranspose": _transposed,
    "FusedGemm": _then_activation(_gemm),
    "FusedConv": _then_activation(_convolution),
    "FusedMatMul": _fused_product,
    **dict.fromkeys(LINEAR_MODELS, _linear_model),
}
RESHAPES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
# Of these only the first input is read: the others say what shape results.
UNARY: Mapping[str, Callable[..., Tensor]] = {
    "Softmax": _softmax(torch.softmax),
    "LogSoftmax": _softmax(torch.log_softmax),
    "Sigmoid": lambda _, x: x.sigmoid(),
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(("Dropout", "CastLike"), lambda _, x: x),
    "Cast": lambda node, x: x.double() if node.attributes["to"] == _DOUBLE else x.float(),
    "Expand": lambda node, x: x.expand(node.shape),
    "Transpose": lambda node, x: x.permute(node.attributes.get("perm") or [*reversed(range(x.ndim))]),
    "AveragePool": _pool("avg"),
    "MaxPool": _pool("max"),
    "GlobalAveragePool": lambda _, x: x.mean([*range(2, x.ndim)], keepdim=True),
    "GlobalMaxPool": lambda _, x: x.amax([*range(2, x.ndim)], keepdim=True),
    "Relu": lambda _, x: x.relu(),
    "LeakyRelu": lambda node, x: F.leaky_relu(x, node.attributes.get("alpha", 0.01)),
    "Neg": lambda _, x: -x,
    "Exp": lambda _, x: x.exp(),
    "Log": lambda _, x: x.log(),
}
# The values of every input flow into these. Into all others, only those of the first.
MERGES: Mapping[str, Callable[..., Tensor]] = {
    "Add": lambda _, first, second: first + second,
    "Sub": lambda _, first, second: first - second,
    "Mul": lambda _, first, second: first * second,
    "Div": lambda _, first, second: first / second,
    "Sum": _merge(lambda parts, _: reduce(torch.add, parts)),
    "Mean": _merge(lambda parts, _: reduce(torch.add, parts) / len(parts)),
    "Max": _merge(lambda parts, _: reduce(torch.maximum, parts)),
    "Concat": _merge(lambda parts, node: torch.cat(parts, node.attributes["axis"])),
}
OPERATORS: Mapping[str, Callable[..., Tensor]] = {
    **LAYERS,
    **UNARY,
    **MERGES,
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "Pad": _pad,
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_slices,
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "ReduceMax": _reduction(torch.amax),
    "BatchNormalization": _batch_norm,
}
