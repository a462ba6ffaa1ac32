"""How long work tells its caller where it stands."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeAlias

Advance: TypeAlias = Callable[[int], None]
# `with progress("Reading", total) as advance:`; the total is None where it is unknown.
Progress: TypeAlias = Callable[[str, int | None], AbstractContextManager[Advance]]


@contextmanager
def silent(description: str, total: int | None) -> Iterator[Advance]:
    yield lambda steps: None
