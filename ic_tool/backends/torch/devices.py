"""Where the forward pass runs: on which device, and under torchrun with which other ranks."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as distributed

from ic_tool.core.errors import InputError, first_line

# A rank waits while the others finish a forward pass. It notices one that fails by its closed connection.
_PATIENCE = timedelta(hours=24)
# As torch, cuBLAS, cuDNN, Metal and onnxruntime word it. cuDNN finds no algorithm when none has room for its workspace.
_NO_MEMORY = re.compile(
    r"out of memory|(can't|cannot|failed to) allocate memory|not enough memory|bad_alloc|_ALLOC(ATION)?_FAILED|"
    r"CUBLAS_STATUS_NOT_INITIALIZED|unable to find (a valid cuDNN algorithm|an engine)|Invalid buffer size",
    re.IGNORECASE,
)


def choose_device(name: str) -> torch.device:
    """`auto` is the machine's accelerator, or else the CPU. Under torchrun the ranks take the GPUs in turn."""
    name = accelerator() if name == "auto" else name
    if name == "cuda":
        name = f"cuda:{int(os.environ.get('LOCAL_RANK', '0')) % max(1, torch.cuda.device_count())}"
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except Exception as error:  # torch raises several types, AssertionError among them
        raise InputError(f'--device {name}: cannot be used ({first_line(error)}). Try "auto" or "cpu".') from error
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def accelerator() -> str:
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def full_precision(device: torch.device) -> AbstractContextManager[None]:
    """TF32's ten bits would show in reported figures."""
    return nullcontext() if device.type == "cpu" else _with_tf32(False)


@contextmanager
def fast_convolutions() -> Iterator[None]:
    """For training on CUDA, where rounding matters less than the noise of a batch."""
    with _with_tf32(True), _set([torch.backends.cudnn], "benchmark", True):
        yield


def _with_tf32(allowed: bool) -> AbstractContextManager[None]:
    """Where torch has the newer switches, reading the older ones fails once a program has set those."""
    cudnn: Any = torch.backends.cudnn
    products = [torch.backends.cuda.matmul] * (not allowed)
    if hasattr(cudnn, "conv"):
        return _set([cudnn.conv, cudnn.rnn, *products], "fp32_precision", "tf32" if allowed else "ieee")
    return _set([cudnn, *products], "allow_tf32", allowed)


@contextmanager
def _set(owners: Sequence[object], name: str, value: object) -> Iterator[None]:
    with ExitStack() as restored:
        for owner in owners:
            restored.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or _NO_MEMORY.search(str(error)) is not None


@contextmanager
def joined_job() -> Iterator[None]:
    """Through gloo, even beside GPUs. Ranks exchange only small sums on the CPU, and unlike NCCL's, a gloo group can
    be closed after a failure, which frees the ranks that wait.
    """
    launched = int(os.environ.get("WORLD_SIZE", "1")) > 1 and "TORCHELASTIC_RUN_ID" in os.environ
    if not launched or distributed.is_initialized():
        yield
        return
    distributed.init_process_group("gloo", timeout=_PATIENCE)
    try:
        yield
    finally:
        if torch.__version__ < "2.7":  # gloo's threads need the GIL, which it holds while it joins them
            time.sleep(0.25)
        distributed.destroy_process_group()
