"""The hidden folder in which an output is drafted, and undoing the renames of a run that was killed.

Before its first rename, a run puts the same plan in the draft folder of each output, and after its last it removes
them. So the renames are unfinished exactly when every folder that a plan names still holds that plan.
"""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

_PATTERN = ".ictool-*.partial"
_PLAN, _LOCK = "plan.json", "lock"


@dataclass(frozen=True)
class Draft:
    destination: Path

    @property
    def folder(self) -> Path:
        """Named after the destination, so that two runs that write it meet at one lock."""
        digest = hashlib.sha256(os.fsencode(self.destination.name.casefold())).hexdigest()
        return self.destination.with_name(_PATTERN.replace("*", digest[:12]))

    @property
    def path(self) -> Path:
        """It keeps the destination's name, on which some readers and writers depend."""
        return self.folder / "new" / self.destination.name

    @property
    def former(self) -> Path:
        return self.folder / "former"

    def move_into_place(self) -> None:
        """With nothing drafted, this removes the destination."""
        if os.path.lexists(self.destination):
            self._keep_former()
        if self.path.exists():
            self.path.replace(self.destination)

    def _keep_former(self) -> None:
        if self.path.is_file() and not self.destination.is_symlink():
            with suppress(OSError):  # a second name leaves no moment at which a reader finds no file
                self.former.hardlink_to(self.destination)
                return
        self.destination.rename(self.former)

    def move_back(self, stamp: int | None) -> None:
        """`stamp` is the draft's time of change. A file with another was put there since, and stays."""
        if stamp is not None and not self.path.exists() and _stamp(self.destination) == stamp:
            self.destination.rename(self.path)
        if os.path.lexists(self.former) and not os.path.lexists(self.destination):
            self.former.rename(self.destination)


@contextmanager
def locked(folder: Path, *, wait: bool) -> Iterator[None]:
    """Hold a draft folder, empty, and remove it afterwards. Without `wait`, one that is held raises Timeout."""
    lock = FileLock(folder / _LOCK)
    while not lock.is_locked:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # its last holder has just removed it
            lock.acquire(blocking=wait)
    try:
        _empty(folder)
        yield
    finally:
        try:
            with suppress(OSError):  # the next run tries again
                _empty(folder)
                (folder / _LOCK).unlink()
        finally:
            lock.release()
        with suppress(OSError):
            folder.rmdir()


@contextmanager
def undone_on_failure(drafts: Sequence[Draft]) -> Iterator[None]:
    """Unless the block ends well, `locked` undoes its renames: in this run, or after a kill in the next."""
    stamps = {str(draft.destination.absolute()): _stamp(draft.path) for draft in drafts}
    plan = json.dumps({"run": secrets.token_hex(8), "stamps": stamps})
    for draft in drafts:
        (draft.folder / _PLAN).write_text(plan, "utf-8")
    yield
    for draft in drafts:
        (draft.folder / _PLAN).unlink()


def clear_abandoned_drafts(parent: Path) -> None:
    """Those that killed runs left in this folder."""
    for folder in sorted(parent.glob(_PATTERN)):
        if not folder.is_symlink():
            with suppress(Timeout, OSError), locked(folder, wait=False):
                pass


def stays_half_replaced(destination: Path) -> bool:
    """Undo a killed run's renames of it. That fails while the run lives, and in a folder that was moved since."""
    names = (_plan_in(Draft(destination).folder) or {}).get("stamps", {})
    if any(Path(name).resolve() == destination.resolve() for name in names):
        clear_abandoned_drafts(destination.parent)
    return any(Draft(destination.with_name(Path(name).name)).path.exists() for name in names)


def _empty(folder: Path) -> None:
    if (plan := _plan_in(folder)) is not None:
        stamps = {Draft(Path(name)): stamp for name, stamp in plan["stamps"].items()}
        if all(_plan_in(draft.folder) == plan for draft in stamps):
            for draft in reversed(stamps):
                draft.move_back(stamps[draft])
    for path in sorted(folder.iterdir(), key=lambda path: path.name != _PLAN):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        elif path.name != _LOCK:
            path.unlink(missing_ok=True)


def _plan_in(folder: Path) -> dict[str, dict[str, int | None]] | None:
    try:
        return dict(json.loads((folder / _PLAN).read_bytes()))
    except (OSError, ValueError):  # none, or one that a kill cut short
        return None


def _stamp(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None
