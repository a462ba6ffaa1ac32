"""Settings of the whole process that save time. They belong to the command: a library may not impose them."""

import ctypes
import gc
import os
import sys
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_process() -> None:
    # Importing torch makes half a million lasting objects, which the collector would walk again and again.
    gc.set_threshold(200_000, 10, 10)
    # OpenBLAS's idle threads would spin after each of scipy's steps, on the cores that torch needs for the next.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    if sys.platform == "linux":
        # glibc returns each batch's activations to the kernel, and faults them in again for the next.
        with suppress(OSError, AttributeError):
            libc = ctypes.CDLL(None)
            libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
            libc.mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)


def skip_last_collection() -> None:
    """The interpreter would otherwise walk every object once more as it exits."""
    gc.freeze()
