"""Joining a torchrun job, and dividing rows among its ranks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch.distributed as distributed

from ic_tool.backends.torch.devices import each_rank_has_a_gpu
from ic_tool.core import ranks

# A rank waits while the others finish a forward pass. torchrun itself notices one that dies.
_PATIENCE = timedelta(hours=24)


@contextmanager
def joined_job(device: str) -> Iterator[None]:
    """NCCL refuses ranks that share a GPU, so those talk through gloo, as CPUs do."""
    launched = int(os.environ.get("WORLD_SIZE", "1")) > 1 and "TORCHELASTIC_RUN_ID" in os.environ
    if not launched or distributed.is_initialized():
        yield
        return
    distributed.init_process_group("nccl" if each_rank_has_a_gpu(device) else "gloo", timeout=_PATIENCE)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def shard(rows: int, rank: int) -> range:
    """Consecutive rows; the shards differ in size by one at most, and hold each row once."""
    return range(rows * rank // ranks.count(), rows * (rank + 1) // ranks.count())
