"""BatchNorm's means and variances, estimated afresh with everything else in eval mode."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ic_tool.backends.batches import count_rows
from ic_tool.backends.torch.interception import identity, is_plain, operation_name
from ic_tool.backends.torch.internals import Interception, Operation
from ic_tool.backends.torch.model import Model
from ic_tool.backends.torch.network import Network
from ic_tool.backends.torch.operations import BATCH_NORMS
from ic_tool.core.preprocessing import Inputs
from ic_tool.core.progress import Advance

_MEAN, _VARIANCE = 3, 4  # among the arguments of each kind of batch norm


@dataclass(frozen=True)
class _Moments:
    count: int
    mean: Tensor
    variance: Tensor

    @staticmethod
    def of(values: Tensor) -> "_Moments":
        variance, mean = torch.var_mean(values, [0, *range(2, values.ndim)], correction=0)
        return _Moments(values.numel() // len(mean), mean.cpu().double(), variance.cpu().double())

    def pooled(self, other: "_Moments") -> "_Moments":
        share = other.count / (self.count + other.count)
        between = share * (1 - share) * (other.mean - self.mean).square()
        variance = self.variance.lerp(other.variance, share) + between
        return _Moments(self.count + other.count, self.mean.lerp(other.mean, share), variance)


class _Estimation(Interception):
    """Each layer normalises by all the values that it has seen so far, so the size of a batch hardly matters."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        live, stored = model.live_tensors(), model.checkpoint.tensors
        self._names = {identity(each): name for name, each in live.items() if is_plain(each) and name in stored}
        self.moments: dict[tuple[str, str], _Moments] = {}  # by the names of the mean and the variance

    def handle(self, operation: Operation, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if operation_name(operation) in BATCH_NORMS:
            old = arguments[_MEAN : _VARIANCE + 1]
            mean, variance = (self._names.get(identity(each)) if is_plain(each) else None for each in old)
            if mean and variance:
                seen, new = self.moments.get((mean, variance)), _Moments.of(arguments[0])
                self.moments[mean, variance] = new = seen.pooled(new) if seen else new
                fresh = new.mean.to(old[0]), new.variance.to(old[1])
                arguments = (*arguments[:_MEAN], *fresh, *arguments[_VARIANCE + 1 :])
        return operation(*arguments, **keywords)


def estimate_statistics(network: Network, batches: Iterable[Inputs], advance: Advance) -> dict[str, Tensor]:
    """By their names in the checkpoint, and as it stores them. Empty if no layer runs on statistics that it stores."""
    estimation, stored = _Estimation(network.model), network.model.checkpoint.tensors
    for batch in batches:
        network.outputs(batch, estimation)
        if not estimation.moments:
            break
        advance(count_rows(batch))
    return {
        name: values.reshape(stored[name].shape).to(stored[name].dtype)
        for names, each in estimation.moments.items()
        for name, values in zip(names, (each.mean, each.variance * each.count / max(each.count - 1, 1)), strict=True)
    }
