"""Reading a user's file of text."""

import re
from pathlib import Path

from bs4.dammit import UnicodeDammit

from ic_tool.core.errors import InputError
from ic_tool.core.file_types import identify
from ic_tool.core.messages import Doubt, Messages


def read_text(path: Path, limit: tuple[int, str], encoding: str | None = None, messages: Messages | None = None) -> str:
    """With "\\n" for every kind of line end. `limit` is the most bytes, and how to tell the user."""
    try:
        if path.stat().st_size > limit[0]:
            raise InputError(f"{path}: is past the limit of {limit[1]}.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    if not content:
        return ""
    if other := identify(content[:512]):
        raise InputError(f"{path}: is not the text expected, but {other}")
    decoded = UnicodeDammit(content, [encoding] if encoding else [], user_encodings=["utf-8", "windows-1252"])
    text, remedy = decoded.unicode_markup or "", 'Save it as UTF-8, or set "file_encoding" under "table" in the spec.'
    if "\0" in text or decoded.contains_replacement_characters:
        line = re.split("[\0\ufffd]", text, maxsplit=1)[0].count("\n") + 1
        raise InputError(f"{path}, line {line}: is not text in UTF-8, or in UTF-16 with a byte-order mark. {remedy}")
    if messages and decoded.original_encoding == "windows-1252" != encoding:
        messages.doubt(Doubt.INPUTS, f"{path}: is not {encoding or 'UTF-8'}, and was read as Windows-1252. {remedy}")
    return re.sub(r"\r\r\n|\r\n?", "\n", text).lstrip("\ufeff").rstrip("\x1a")
