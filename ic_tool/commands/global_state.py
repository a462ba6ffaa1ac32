"""Leaving the calling program as it was found."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def keeping_global_state() -> Iterator[None]:
    """A user's Dataset or model may draw from any generator, and a run on CUDA sets the device."""
    on_cuda = torch.cuda.is_initialized()
    python, numpy = random.getstate(), np.random.get_state()
    current = torch.cuda.current_device() if on_cuda else -1
    with torch.random.fork_rng(range(torch.cuda.device_count() * on_cuda)), torch.cuda.device(current):
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
