"""Writing so that a final name holds a whole output or nothing new."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ic_tool.core.errors import InputError


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yield a path to write a file or a folder to. It replaces `destination` only if the block succeeds."""
    # A folder of its own lets the draft keep its name, on which some readers and writers depend.
    workshop = destination.parent / f".ictool-{secrets.token_hex(6)}.partial"
    draft = workshop / destination.name
    try:
        workshop.mkdir(parents=True)
        yield draft
        _flush(draft)
        _move_into_place(draft, destination)
    except OSError as error:
        raise InputError(
            f"{destination}: cannot be written ({error.strerror or error}). Check the folder and the free space."
        ) from error
    finally:
        shutil.rmtree(workshop, ignore_errors=True)


def _flush(draft: Path) -> None:
    for path in (draft, *(draft.rglob("*") if draft.is_dir() else ())):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())


def _move_into_place(draft: Path, destination: Path) -> None:
    if not (draft.is_dir() and destination.is_dir()):
        draft.replace(destination)
        return
    former = destination.rename(draft.with_name(f"{draft.name}.former"))
    try:
        draft.rename(destination)
    except BaseException:
        former.rename(destination)
        raise
