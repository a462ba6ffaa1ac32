"""Saying what a file is, when it is not what it should be."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ic_tool.core.errors import InputError, first_line
from ic_tool.core.file_types import identify

_CUT_OFF_SIGNS = ("exhausted before", "but only", "not enough data", "no newline found")  # pickletools' wording


@contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    """Open a file to parse it. Whatever a parser raises in the block becomes a refusal that says what is wrong."""
    if not path.exists():
        raise InputError(f"{path}: {'is a broken link' if path.is_symlink() else 'no such file'}. Check the path.")
    if not path.is_file():
        raise InputError(f"{path}: is not a regular file. Give the path of one.")
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check its permissions.") from error
    with file:
        try:
            yield file
        except InputError:
            raise
        except Exception as error:
            fault = f"is cut off after {path.stat().st_size:,} bytes"
            if not _is_cut_off(error):
                fault = f"is damaged ({first_line(error)})"
            raise InputError(f"{path}: {fault}. Copy or download it again.") from error


def unknown_file(path: Path, start: bytes, expected: str) -> InputError:
    """The refusal of a file whose first bytes are those of no format that was expected."""
    what = identify(start)
    if what is None and len(start) < 9 and (b"\0" in start or b"PK\x03\x04".startswith(start)):
        what = f"cut off after {len(start)} bytes. Copy or download it again."
    return InputError(f"{path}: is {what or f'not {expected}'}")


def _is_cut_off(error: Exception) -> bool:
    if isinstance(error, zipfile.BadZipFile):
        return "not a zip file" in str(error)  # it starts as one, and the directory at its end is missing
    return isinstance(error, EOFError) or (
        type(error) is ValueError and "claims" not in str(error) and any(s in str(error) for s in _CUT_OFF_SIGNS)
    )
