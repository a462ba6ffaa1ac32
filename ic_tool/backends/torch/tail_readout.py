"""Reading a head through any affine tail: what the tail does to it, and the features that it is linear in."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from ic_tool.backends.batches import close
from ic_tool.backends.torch.interception import Substitution
from ic_tool.backends.torch.layers import Layer
from ic_tool.backends.torch.output_layout import probed
from ic_tool.backends.torch.readouts import LinearReadout
from ic_tool.backends.torch.tail import Step, Tail
from ic_tool.core.head import Head


@dataclass(frozen=True, eq=False)
class TailOutputs:
    """One batch."""

    tail: Tail
    readout: LinearReadout
    widths: Sequence[int]  # of each layer
    base: Tensor  # (outputs,): the logits where the layers give 0

    def logits(self, head: Head | None = None) -> Tensor:
        if head is None:
            return self.tail.run()
        parts = head.weight.split(list(self.widths), 1)
        weights = [part / scale[:, None] for part, scale in zip(parts, self.readout.scales, strict=True)]
        logits = self.tail.run(lambda call: call.with_weight(weights[call.layer or 0]))
        shift = -self.base if head.bias is None else head.bias - self.base
        return logits + shift.to(logits).view(-1, *[1] * (logits.ndim - 2)) if shift.any() else logits

    def features(self, pick: Callable[[Tensor], Tensor]) -> Tensor:
        """The tail takes as many channels as the head has outputs, so the features pass through it in groups."""
        parts, step = [], len(self.base)
        for layer, width in enumerate(self.widths):
            for start in range(0, width, step):
                group = range(start, min(start + step, width))
                picked = pick(self.tail.run(partial(self._select, layer, group)))
                parts.append((picked.cpu() - self.base.to(picked.dtype))[:, : len(group)])
        return torch.cat(parts, 1)

    def _select(self, layer: int, group: range, call: Step) -> Tensor:
        size, outputs = call.kernel.numel(), len(self.base)
        if call.layer != layer:
            return call.with_weight(torch.zeros(outputs, size))
        first, last = group.start // size, (group.stop - 1) // size
        weight = torch.zeros(outputs, (last + 1 - first) * size, dtype=torch.float64)
        weight.diagonal(group.start - first * size)[: len(group)] = 1 / self.readout.scales[layer, : len(group)]
        return call.with_weight(weight, first)


def measure_tail(
    tail: Tail, layers: Sequence[Layer], spare_biases: Sequence[str], live: Mapping[str, Tensor]
) -> tuple[LinearReadout, Tensor] | None:
    """The readout, and the logits where the layers give 0. None if those differ from place to place.

    A head with no bias of its own may borrow one of `spare_biases`, such as that of a BatchNorm after it.
    """
    outputs = tail.layout.outputs

    def response(layer: int | None, bias: float) -> Tensor:
        def output_of(call: Step) -> Tensor:
            return call.with_weight(torch.zeros(outputs, call.kernel.numel()), bias=bias * (call.layer == layer))

        values = tail.run(output_of).movedim(1, 0).flatten(1)
        is_constant = close(values.amin(1), values.amax(1))
        return values[:, 0].cpu().double() if is_constant else torch.full((outputs,), torch.nan).double()

    base = response(None, 0.0)
    large = 256 if tail.calls[0].input.itemsize > 2 else 4  # so that the base costs few of the scale's digits
    scales = torch.stack([(response(layer, large) - base) / large for layer in range(len(layers))])
    if not (scales.isfinite() & (scales != 0)).all():
        return None
    if any(layer.bias for layer in layers) or not (borrowed := next(_gains(tail, spare_biases, live), None)):
        storable = any(layer.bias for layer in layers) or not base.any()
        return (LinearReadout(tuple(layers), scales, scales, base), base) if storable else None
    name, gain = borrowed
    offset = base - gain * live[name].cpu().double().flatten()
    return LinearReadout((replace(layers[0], bias=name), *layers[1:]), scales, gain.expand_as(scales), offset), base


def _gains(tail: Tail, names: Sequence[str], live: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    """Of the tensors that move each logit by the same amount everywhere, that amount."""
    for name in names:
        with Substitution([(live[name], live[name] + 64)]):
            moved = tail.run()
        gains = (probed(moved).cpu().double() - probed(tail.run()).cpu().double()) / 64
        if gains.all() and close(gains, gains[:1].expand_as(gains)):
            yield name, gains.mean(0)
