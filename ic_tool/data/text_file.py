"""Reading a user's file of text."""

import re
from dataclasses import dataclass
from pathlib import Path

from bs4.dammit import UnicodeDammit

from ic_tool.core.errors import InputError
from ic_tool.core.file_types import identify

NAME_THE_ENCODING = 'Save it as UTF-8, or name its encoding as "file_encoding" under "table" in the spec.'
_UTF_8, _ASSUMED = "utf-8", "windows-1252"
# Any bytes are Latin-1, so the library stops here, and never asks whichever guesser is installed.
_NONE_FITS = "latin-1"


@dataclass(frozen=True)
class TextFile:
    path: Path
    text: str  # with "\n" for every kind of line end
    assumption: str | None = None  # a sentence, if nothing says that the encoding which was used is the file's


def read_text_file(path: Path, limit: tuple[int, str], encoding: str | None = None) -> TextFile:
    """By its byte-order mark, else in `encoding`, else as UTF-8 or Windows-1252.

    `limit` is the most bytes, and how to tell the user.
    """
    try:
        if path.stat().st_size > limit[0]:
            raise InputError(f"{path}: is past the limit of {limit[1]}.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    if not content.strip(b"\xef\xbb\xbf\xfe\xff"):
        return TextFile(path, "")
    if other := identify(content[:512]):
        raise InputError(f"{path}: is not the text expected, but {other}")
    decoded = UnicodeDammit(content, user_encodings=[*([encoding] if encoding else [_UTF_8, _ASSUMED]), _NONE_FITS])
    used, stated = decoded.original_encoding, decoded.detector.sniffed_encoding or encoding
    text = _plain_line_ends(decoded.unicode_markup or "")
    if used not in ((stated,) if stated else (_UTF_8, _ASSUMED)):
        raise InputError(
            f"{path}, line {_first_bad_line(content, stated or _UTF_8)}: is not {(stated or _UTF_8).upper()}. If a "
            f"character there is cut off or damaged, fix it. Otherwise the file has another encoding. "
            f"{NAME_THE_ENCODING}"
        )
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{path}, line {line}: is not text in UTF-8, or in UTF-16 with a byte-order mark. {NAME_THE_ENCODING}"
        )
    if stated or used == _UTF_8:
        return TextFile(path, text)
    line = _first_bad_line(content, _UTF_8)
    return TextFile(path, text, f"{path}: line {line} is not UTF-8, so the whole file is read as Windows-1252.")


def _plain_line_ends(text: str) -> str:
    return re.sub(r"\r\r\n|\r\n?", "\n", text).lstrip("\ufeff").rstrip("\x1a")


def _first_bad_line(content: bytes, encoding: str) -> int:
    """For a message."""
    return _plain_line_ends(content.decode(encoding, "replace").partition("\ufffd")[0]).count("\n") + 1
