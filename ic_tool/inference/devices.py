"""Where the forward pass runs."""

import os

import torch

from ic_tool.core.errors import InputError, first_line


def choose_device(name: str) -> torch.device:
    """`auto` is CUDA, then MPS, then the CPU. Under torchrun each rank takes its own GPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except Exception as error:  # torch raises several types, AssertionError among them
        raise InputError(f'--device {name}: cannot be used ({first_line(error)}). Try "auto" or "cpu".') from error
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.allow_tf32 = False  # its ten bits of precision would show in reported figures
    return device


def is_out_of_memory(error: BaseException) -> bool:
    text = str(error)
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        "out of memory" in text or "can't allocate memory" in text
    )
