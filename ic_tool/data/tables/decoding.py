"""From a file's bytes to its text."""

import codecs
from contextlib import suppress
from pathlib import Path

from ic_tool.core.errors import InputError
from ic_tool.core.messages import Messages
from ic_tool.data.tables.table import MOST_BYTES

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive or an Excel workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"\x1f\x8b": "compressed. Unpack it",
    b"PAR1\x15": "a Parquet file. Rename it to end in .parquet",
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
    b"<!doctype html": "a web page. Download the raw file",
    b"<html": "a web page. Download the raw file",
}


def read_text(path: Path, encoding: str | None, messages: Messages) -> str:
    """With "\\n" for every kind of line end."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path}: is past the limit of 4 GiB for a table. Save its numbers as an .npz file.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    for start, what in _OTHER_FILES.items():
        if content[:256].lstrip().lower().startswith(start.lower()):
            raise InputError(f"{path}: is not a table of text, but {what}.")
    text = _decode(path, content, encoding or _marked_encoding(content), messages)
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")
    if (nul := text.find("\0")) >= 0:
        raise InputError(
            f"{path}, line {text.count(chr(10), 0, nul) + 1}: holds a zero byte, so this is not text. "
            'Save it as UTF-8, or set "file_encoding" under "table" in the spec.'
        )
    return text


def _marked_encoding(content: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return encoding
    start = content[:1024]
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) // 8 and min(even, odd) * 8 < max(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _decode(path: Path, content: bytes, encoding: str | None, messages: Messages) -> str:
    try:
        return content.decode(encoding or "utf-8")
    except UnicodeError as error:
        start = getattr(error, "start", 0)
    # A file that is UTF-8 up to a bad byte is damaged, and Windows-1252 would garble the rest of it.
    if encoding is None and content.decode(errors="ignore").isascii():
        with suppress(UnicodeError):
            text = content.decode("cp1252")
            messages.warn(
                f'{path}: is not UTF-8, and was read as Windows-1252. Set "file_encoding" to pin or change that.'
            )
            return text
    line = content.count(b"\n", 0, start) + 1
    raise InputError(
        f'{path}, line {line}: is not valid {encoding or "UTF-8"}. Save it as UTF-8, or set "file_encoding" under '
        '"table" in the spec.'
    )
