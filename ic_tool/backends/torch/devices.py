"""Where the forward pass runs: on which device, and under torchrun with which other ranks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as distributed

from ic_tool.core.errors import InputError, first_line

# A rank waits while the others finish a forward pass. torchrun itself notices one that dies.
_PATIENCE = timedelta(hours=24)


def choose_device(name: str) -> torch.device:
    """`auto` is CUDA, then MPS, then the CPU. Under torchrun the ranks take the GPUs in turn."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if name == "cuda":
        name = f"cuda:{int(os.environ.get('LOCAL_RANK', '0')) % max(1, torch.cuda.device_count())}"
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except Exception as error:  # torch raises several types, AssertionError among them
        raise InputError(f'--device {name}: cannot be used ({first_line(error)}). Try "auto" or "cpu".') from error
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.allow_tf32 = False  # its ten bits of precision would show in reported figures
    return device


@contextmanager
def fast_convolutions() -> Iterator[None]:
    """For training on CUDA, where rounding matters less than the noise of a batch."""
    cudnn = torch.backends.cudnn
    before = cudnn.allow_tf32, cudnn.benchmark
    cudnn.allow_tf32 = cudnn.benchmark = True
    try:
        yield
    finally:
        cudnn.allow_tf32, cudnn.benchmark = before


def is_out_of_memory(error: BaseException) -> bool:
    text = str(error)
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        "out of memory" in text or "can't allocate memory" in text
    )


@contextmanager
def joined_job(device: str) -> Iterator[None]:
    """NCCL refuses ranks that share a GPU, so those talk through gloo, as CPUs do."""
    launched = int(os.environ.get("WORLD_SIZE", "1")) > 1 and "TORCHELASTIC_RUN_ID" in os.environ
    if not launched or distributed.is_initialized():
        yield
        return
    has_own_gpu = (
        device in ("auto", "cuda") and int(os.environ.get("LOCAL_WORLD_SIZE", "1")) <= torch.cuda.device_count()
    )
    distributed.init_process_group("nccl" if has_own_gpu else "gloo", timeout=_PATIENCE)
    try:
        yield
    finally:
        distributed.destroy_process_group()
