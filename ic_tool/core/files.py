"""Writing a command's outputs so that they appear together and whole, or not at all."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ic_tool.core.drafts import Draft, clear_abandoned_drafts, locked, undone_on_failure
from ic_tool.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Output:
    destination: Path
    write: Callable[[Path], object] | None  # fills a draft, file or folder; None removes the destination
    may_replace: bool = True
    private_as: Sequence[Path] = ()  # it gets no permission that one of these lacks


@dataclass(frozen=True)
class Addition:
    """Bytes for the end of a file that others write to as well."""

    destination: Path
    content: Callable[[], bytes]


def write_together(outputs: Sequence[Output | Addition], when_drafted: Callable[[], object] = lambda: None) -> None:
    """They are renamed in the order given, and drafted in the reverse, so that one can describe those after it.

    `when_drafted` can still call it all off, by raising.
    """
    drafts = {Draft(each.destination): each for each in _nested([each for each in outputs if isinstance(each, Output)])}
    with ExitStack() as held:
        # One order for all runs, so that two cannot wait for each other.
        for draft in sorted(drafts, key=lambda draft: draft.folder.resolve()):
            with _naming(draft.destination):
                clear_abandoned_drafts(draft.destination.parent)
                held.enter_context(locked(draft.folder, wait=True))
        for draft, output in reversed(drafts.items()):
            _fill(draft, output)
        additions = [(each.destination, each.content()) for each in outputs if isinstance(each, Addition)]
        when_drafted()
        with _naming(*(draft.destination for draft in drafts)), undone_on_failure([*drafts]), ExitStack() as added:
            for draft in drafts:
                with _naming(draft.destination):
                    draft.move_into_place()
            for addition in additions:
                added.enter_context(_appended(*addition))


def write_file(destination: Path, content: bytes | memoryview) -> None:
    write_together([Output(destination, lambda draft: draft.write_bytes(content))])


def _fill(draft: Draft, output: Output) -> None:
    if not output.may_replace and os.path.lexists(output.destination):
        raise InputError(
            f"{output.destination}: was written by another run while this one worked, so this one wrote nothing. "
            "Choose another -o, or pass --force to replace it."
        )
    if output.write is None:
        return
    with _naming(output.destination):
        draft.path.parent.mkdir()
        output.write(draft.path)
        for path in (draft.path, *(draft.path.rglob("*") if draft.path.is_dir() else ())):
            if path.is_file():
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
            _restrict(path, path.relative_to(draft.path), [*output.private_as, output.destination])


def _restrict(path: Path, place: Path, others: Sequence[Path]) -> None:
    """A file in a folder goes by the one in the same `place` in the others."""
    mode = path.stat().st_mode
    for other in others:
        with suppress(OSError):
            mode &= (other / place).stat().st_mode | (0o700 if path.is_dir() else 0)
    path.chmod(mode & 0o777)


def _nested(outputs: Sequence[Output]) -> list[Output]:
    """An output that lies in another, as a report in a model's folder does, is drafted and renamed with it."""
    places = {each: each.destination.resolve() for each in outputs}

    def write(outer: Output, inner: Sequence[Output], draft: Path) -> None:
        for each in (outer, *inner):
            assert each.write is not None
            (path := draft / places[each].relative_to(places[outer])).parent.mkdir(parents=True, exist_ok=True)
            each.write(path)

    held = {outer: [each for each in outputs if places[outer] in places[each].parents] for outer in outputs}
    return [
        replace(outer, write=partial(write, outer, inner)) if inner else outer
        for outer, inner in held.items()
        if not any(outer in others for others in held.values())
    ]


@contextmanager
def _appended(path: Path, content: bytes) -> Iterator[None]:
    size = path.stat().st_size if path.exists() else None
    try:
        with _naming(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.write(content)
        yield
    except BaseException:
        with suppress(OSError):  # a terminal or a pipe takes nothing back
            path.unlink() if size is None else os.truncate(path, size)
        raise


@contextmanager
def _naming(*destinations: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{', '.join(map(str, destinations))}: cannot be written ({error.strerror or error}), so nothing was "
            "written or replaced. Check the folder and the free space."
        ) from error
