"""The processes of a torchrun job. With one process, every function here is the identity."""

from typing import Any, TypeVar, cast

import torch.distributed as distributed
from torch import Tensor

Value = TypeVar("Value")


def count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def index() -> int:
    return distributed.get_rank() if count() > 1 else 0


def total(partial_sum: Tensor) -> Tensor:
    """The sum over all ranks, on every rank."""
    if count() == 1:
        return partial_sum
    device = "cuda" if distributed.get_backend() == "nccl" else "cpu"
    summed = partial_sum.to(device, copy=True).contiguous()
    distributed.all_reduce(summed)
    return summed.to(partial_sum.device)


def gather(value: Value) -> list[Value]:
    """Every rank's value, in rank order, on every rank."""
    if count() == 1:
        return [value]
    values: list[Any] = [None] * count()
    distributed.all_gather_object(values, value)
    return values


def agree(value: Value, source: int = 0) -> Value:
    """One rank's value on every rank, so that rounding cannot send them down different branches."""
    if count() == 1:
        return value
    box: list[Any] = [value if index() == source else None]
    distributed.broadcast_object_list(box, src=source)
    return cast(Value, box[0])


def share(rows: int) -> range:
    """This rank's consecutive rows. The shares differ in size by one at most."""
    return range(rows * index() // count(), rows * (index() + 1) // count())
