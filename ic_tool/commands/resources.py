"""The memory, disk and threads that a run may use."""

import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from ic_tool.commands.notation import parse_bytes
from ic_tool.commands.settings import Settings
from ic_tool.core.errors import InputError
from ic_tool.features.cache import Cache

_LEAST_MEMORY = 2**20
_USUAL_MEMORY = 8 * 2**30


def feature_cache(settings: Settings) -> Cache:
    directory = settings.cache_dir or os.environ.get("ICTOOL_CACHE_DIR") or user_cache_path("ictool")
    return Cache(Path(directory).expanduser(), parse_bytes("--cache-size", settings.cache_size))


def memory_share(settings: Settings) -> int:
    """For features, and as much again for a fit's working copies. The rest is for rows and predictions."""
    return int(_memory_budget(settings) * 0.3)


def _memory_budget(settings: Settings) -> int:
    """By default a rank's share of half the machine, or of half the container."""
    if settings.max_memory is not None:
        if (budget := parse_bytes("--max-memory", settings.max_memory)) < _LEAST_MEMORY:
            raise InputError(f'--max-memory "{settings.max_memory}": is too little. Give a unit, as in 512MiB or 4GiB.')
        return budget
    limits = [2 * _USUAL_MEMORY]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(ValueError, OSError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_bytes()))
    return min(limits) // 2 // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def decoding_workers(settings: Settings, device_type: str) -> int:
    if settings.workers is not None:
        return settings.workers
    cores = os.cpu_count() or 1
    return min(8, cores // 4 if device_type == "cpu" else cores)
