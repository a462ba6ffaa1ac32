"""MC Dropout: the mean prediction over passes with dropout on and everything else in eval mode."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch._ops import OpOverload

from ic_tool.backends.torch.interception import Interception, operation_name
from ic_tool.backends.torch.network import Network
from ic_tool.backends.torch.operations import dropout_arguments
from ic_tool.core import ranks
from ic_tool.core.choices import Task
from ic_tool.core.errors import InputError
from ic_tool.data.rows import Rows
from ic_tool.features.capture import Capturer, refuse_non_finite
from ic_tool.features.job import shard
from ic_tool.models.concrete_dropout import ConcreteDropout
from ic_tool.pipeline.mixtures import Mixture


def sample_dropout(capturer: Capturer, rows: Rows, task: Task, passes: Sequence[int], seed: int) -> dict[int, Tensor]:
    """The mixture's outputs after each number of passes. Each count extends the one before."""
    network = capturer.network
    mine = shard(len(rows), ranks.index())
    own = rows.take(torch.arange(mine.start, mine.stop))
    parts: dict[int, list[Tensor]] = {count: [] for count in passes}
    switch = _DropoutOn()
    with (
        _sampling(network, seed + 1_000_003 * ranks.index()),
        capturer.progress(f"MC Dropout, {max(passes)} passes", len(own)) as advance,
    ):
        for batch in capturer.batches(own):
            mixture = Mixture(task)
            while mixture.count < max(passes):
                mixture.add(logits := network.logits(batch, switch))
                if not switch.switched and not _concrete_layers(network):
                    raise _no_dropout(network)
                if mixture.count in parts:
                    parts[mixture.count].append(mixture.outputs())
            advance(len(logits))
    outputs = {count: torch.cat([part for own in ranks.gather(parts[count]) for part in own]) for count in passes}
    refuse_non_finite(network.name, outputs[max(passes)], rows)
    return outputs


class _DropoutOn(Interception):
    switched = False

    def handle(self, operation: OpOverload, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        name = operation_name(operation)
        if (places := dropout_arguments(name, arguments)) and arguments[places[0]] > 0:
            arguments = (*arguments[: places[1]], True, *arguments[places[1] + 1 :])
            self.switched = True
        elif name == "scaled_dot_product_attention" and len(arguments) > 4 and arguments[4] > 0:
            self.switched = True
        return operation(*arguments, **keywords)


def _no_dropout(network: Network) -> InputError:
    remedy = (
        "It needs a model trained with Dropout at a rate above 0."
        if network.model.kind == "eager"
        else "Freezing or decomposing a model removes its Dropout: if it had any, use the state dict."
    )
    return InputError(f"{network.name}: has no active dropout, so every --mc-dropout pass would be the same. {remedy}")


def _concrete_layers(network: Network) -> list[nn.Module]:
    return [
        layer
        for layer in network.model.module.modules()
        if getattr(layer, "original_name", type(layer).__name__) == ConcreteDropout.__name__
        and hasattr(layer, "sampling")
    ]


@contextmanager
def _sampling(network: Network, seed: int) -> Iterator[None]:
    device = network.runner.device
    layers: list[Any] = _concrete_layers(network)
    attention = [layer for layer in network.model.module.modules() if isinstance(layer, nn.MultiheadAttention)]
    fast_path = torch.backends.mha.get_fastpath_enabled()
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        torch.manual_seed(seed)
        torch.backends.mha.set_fastpath_enabled(False)  # a fused transformer layer makes no dropout call
        for layer in layers:
            layer.sampling = True
        for layer in attention:
            layer.training = True  # or it passes on a rate of 0
        try:
            yield
        finally:
            torch.backends.mha.set_fastpath_enabled(fast_path)
            for layer in layers:
                layer.sampling = False
            for layer in attention:
                layer.training = False
