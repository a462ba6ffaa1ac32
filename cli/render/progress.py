"""Progress on standard error: bars in a terminal, and now and then a line in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from ic_tool.core.progress import Advance

from .console import safe

_SECONDS_BETWEEN_LINES = 15


class Bars:
    """Tasks may nest. The bars vanish with the last one, and leave the screen to the results."""

    def __init__(self, console: Console) -> None:
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=28),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
        )

    @contextmanager
    def __call__(self, description: str, total: int | None) -> Iterator[Advance]:
        task = self._bars.add_task(safe(description), total=total)
        try:
            self._bars.start()
            yield lambda steps: self._bars.advance(task, steps)
        finally:
            self._bars.remove_task(task)
            if not self._bars.tasks:
                self._bars.stop()


class Lines:
    """Silent on short work."""

    def __init__(self, console: Console) -> None:
        self._console = console

    @contextmanager
    def __call__(self, description: str, total: int | None) -> Iterator[Advance]:
        done, spoke = 0, time.monotonic()

        def advance(steps: int) -> None:
            nonlocal done, spoke
            done += steps
            if time.monotonic() - spoke >= _SECONDS_BETWEEN_LINES:
                spoke = time.monotonic()
                self._console.print(f"{safe(description)}: {done:,}" + (f" of {total:,}" if total else ""))

        yield advance
