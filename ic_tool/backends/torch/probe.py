"""A few rows, on which a guess about a model's head is put to the test."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from ic_tool.backends.torch.interception import Substitution
from ic_tool.backends.torch.layers import Layer, NoHeadError, count_uses
from ic_tool.backends.torch.operations import LAYERS
from ic_tool.backends.torch.output_layout import OutputLayout
from ic_tool.backends.torch.runner import Runner
from ic_tool.backends.torch.trace import Call, Trace
from ic_tool.core.choices import Activation
from ic_tool.core.errors import listing
from ic_tool.core.head import Head
from ic_tool.core.preprocessing import Inputs


@dataclass(frozen=True)
class Probe:
    runner: Runner
    inputs: Inputs
    trace: Trace
    output: str
    layout: OutputLayout
    activation: Activation

    def outputs_with(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """(vectors, outputs), had the model those tensors."""
        live = self.runner.model.live_tensors()
        substitution = Substitution([(live[name], value) for name, value in tensors.items()])
        outputs = self.runner.run(self.runner.place(self.inputs), substitution)
        return self.layout.probed(outputs[self.output], self.trace.rows)

    def require_own(self, name: str, uses: int) -> None:
        """Refuses a tensor that anything but those uses depends on."""
        if sharers := self.runner.model.sharers(name):
            raise NoHeadError(f"{name} is tied to {listing(sharers)}, which would change with it")
        if count_uses(self.trace, name) > uses:
            raise NoHeadError(
                f"{name} is used more than once in a forward pass: it is tied, or its layer also runs elsewhere"
            )

    def random_tensors(self, call: Call, layer: Layer, gain: float = 1.0) -> dict[str, Tensor]:
        """Logits are then near 1 in size, so that no activation saturates. A model's own head may be all zeros."""
        live, generator = self.runner.model.live_tensors(), torch.Generator().manual_seed(self.trace.calls.index(call))
        like, largest = layer.read(live), torch.finfo(input_of(call).dtype).max
        size = max(call.input_size or 1.0, 4 / largest**0.5)
        weight = torch.randn(like.weight.shape, generator=generator).double() / (size * like.width**0.5 * gain)
        bias = None if like.bias is None else torch.randn(like.bias.shape, generator=generator).double() / gain
        return layer.as_stored(Head(weight, bias), live)


def input_of(call: Call) -> Tensor:
    source: Tensor = call.arguments[LAYERS[call.name][0]].tensor
    return source
