"""Saying what a file is, when it is not what it should be."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ic_tool.core.errors import InputError, first_line

_UNPACK = "Unpack it, and give the checkpoint inside."
_CONVERT = "Give the PyTorch checkpoint that it was made from."
_SIGNATURES = (
    (b"version https://git-lfs", "a Git LFS pointer, not the file that it points to. Fetch that: git lfs pull"),
    (b"/annex/objects/", "a git-annex pointer, not the file that it points to. Fetch that: git annex get"),
    (b"\x1f\x8b", f"a gzip archive. {_UNPACK}"),
    (b"\xfd7zXZ", f"an xz archive. {_UNPACK}"),
    (b"\x28\xb5\x2f\xfd", f"a Zstandard archive. {_UNPACK}"),
    (b"\x89HDF", f"an HDF5 file, as Keras writes. {_CONVERT}"),
    (b"GGUF", f"a GGUF file. {_CONVERT}"),
    (b"\x93NUMPY", "a NumPy array. Rows go after --data."),
)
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
    return InputError(f"{path}: is {_identify(path, start) or f'not {expected}'}")


def _identify(path: Path, start: bytes) -> str | None:
    if not start:
        return "empty. Copy or download it again."
    for signature, description in _SIGNATURES:
        if start.startswith(signature):
            return description
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if text.startswith((b"<!doctype html", b"<html", b"<head", b"<body", b"<!--")):
        return "an HTML page, as a download that failed or needs a login leaves. Download the raw file."
    if text.startswith(b"<?xml"):
        return "an XML page, as a download that was denied leaves. Download it again."
    if start[257:262] == b"ustar":
        return f"a tar archive. {_UNPACK}"
    if path.suffix == ".onnx" or (start[:1] == b"\x08" and start[2:11] == b"\x12\x07pytorch"):
        return f"an ONNX model. {_CONVERT}"
    if not any(start):
        return "filled with zeros, as an interrupted download leaves it. Copy or download it again."
    if len(start) < 9 and (b"\0" in start or b"PK\x03\x04".startswith(start)):
        return f"cut off after {len(start)} bytes. Copy or download it again."
    return None


def _is_cut_off(error: Exception) -> bool:
    if isinstance(error, zipfile.BadZipFile):
        return "not a zip file" in str(error)  # it starts as one, and the directory at its end is missing
    return isinstance(error, EOFError) or (
        type(error) is ValueError and "claims" not in str(error) and any(s in str(error) for s in _CUT_OFF_SIGNS)
    )
