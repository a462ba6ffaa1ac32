"""No file that a run reads is replaced: neither one that it names, nor one that the user's code turns out to open."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from ic_tool.checkpoints.folder_files import described_by
from ic_tool.commands.destinations import refuse_overwriting
from ic_tool.data.sources.image_folder import is_image

_WATCHING: list["Reads"] = []


class Reads:
    def __init__(self) -> None:
        self.paths: list[Path] = []
        self._destinations: list[Path] = []
        self._occupied: list[Path] = []
        self._files: list[os.stat_result] | None = None  # of those, if none is a folder

    def add(self, inputs: Iterable[Path] = (), destinations: Iterable[Path] = ()) -> None:
        """And refuse, if some destination is now known to be read."""
        self.paths += inputs
        self._destinations += destinations
        self._occupied = [each.resolve() for each in self._destinations if os.path.exists(each)]  # noqa: PTH110 (never raises)
        self._files = None if any(map(Path.is_dir, self._occupied)) else [each.stat() for each in self._occupied]
        for destination in (each for each in self._destinations if os.path.exists(each)):  # noqa: PTH110
            around = [each for each in self.paths if each.is_dir() and each.resolve() in destination.resolve().parents]
            is_data = around and (is_image(destination.name) or destination.name.lower() == "metadata.csv")
            described = (file for folder in around for file in described_by(folder))
            refuse_overwriting(destination, [*self.paths, *described, *[destination] * bool(is_data)])

    def opened(self, path: str | bytes | os.PathLike[str]) -> None:
        if self._occupied:
            with suppress(OSError, ValueError):
                # Resolving a path is slow, and every image is opened.
                if self._files is not None and not any(os.path.samestat(os.stat(path), each) for each in self._files):  # noqa: PTH116
                    return
                real = Path(os.fsdecode(path)).resolve()
                if any(real.is_relative_to(each) for each in self._occupied) and real.is_file():
                    self.paths.append(Path(os.fsdecode(path)))


@contextmanager
def watching_reads(destinations: Iterable[Path]) -> Iterator[Reads]:
    _listen()
    (reads := Reads()).add(destinations=destinations)
    _WATCHING.append(reads)
    try:
        yield reads
    finally:
        _WATCHING.remove(reads)


@cache
def _listen() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int) and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            for each in _WATCHING:
                each.opened(arguments[0])

    sys.addaudithook(hook)
