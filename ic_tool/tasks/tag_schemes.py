"""The schemes in which tags mark the spans of a sentence, such as IOB2 and BIOES, and converting between them.

Spans are read as conlleval reads them (Tjong Kim Sang and Buchholz, 2000), which needs no knowledge of their scheme.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ic_tool.tasks.labels import fold

NO_TAG = ""  # of a word that counts for nothing
# The letter of a span of one word, and those of the first, an inner and the last word of a longer one.
SCHEMES = {
    "IOB2": "BBII",
    "IOB1": "BBII",
    "BIOES": "SBIE",
    "BILOU": "UBIL",
    "BMES": "SBME",
    "IOE2": "EIIE",
    "IOE1": "EIIE",
    "IO": "IIII",
}
_SPARING = {"IOB1": -1, "IOE1": 1}  # these write I unless the span before, or after, touches it and is of its kind
_TAG = re.compile(r"([BIESLUM])([-_].+)?|O", re.IGNORECASE)


def letters_of(tags: Iterable[str]) -> set[str]:
    return {match[1].upper() for match in map(_TAG.fullmatch, tags) if match and match[1]}


def schemes_of(classes: Sequence[str]) -> list[str]:
    """Those that a model with these classes can have. IOB1 and IOB2 have the same tags, as IOE1 and IOE2 do."""
    spans = [name for name in classes if _TAG.fullmatch(name)]  # others may be for padding, or for pieces of words
    if 2 * len(spans) <= len(classes) or not any(len(name) > 1 or name in "Oo" for name in spans):
        return []
    return [name for name, letters in SCHEMES.items() if {*letters} == letters_of(spans)]


def in_scheme(tags: Sequence[str], scheme: str) -> list[str]:
    converted, (lone, first, inner, last) = list(tags), list(SCHEMES[scheme])
    places = [place for place, tag in enumerate(tags) if tag != NO_TAG]
    spans = _spans([tags[place] for place in places])
    for index, (start, end, kind) in enumerate(spans):
        letters = lone if end - start == 1 else first + inner * (end - start - 2) + last
        if side := _SPARING.get(scheme):
            other = spans[index + side] if 0 <= index + side < len(spans) else None
            if not other or fold(other[2]) != fold(kind) or (other[1] != start and other[0] != end):
                letters = "I" * len(letters)
        for place, letter in zip(places[start:end], letters, strict=True):
            converted[place] = letter + kind
    return converted


def converted(values: NDArray[Any], scheme: str | None) -> NDArray[Any]:
    """One row's labels. Numbers are the model's own already."""
    return np.array(in_scheme(values.tolist(), scheme)) if scheme and values.dtype.kind == "U" else values


def _spans(tags: Sequence[str]) -> list[tuple[int, int, str]]:
    """Each one's start, its end and its kind, such as -PER."""
    spans: list[tuple[int, int, str]] = []
    is_open = False
    for place, tag in enumerate(tags):
        if not (match := _TAG.fullmatch(tag)) or not match[1]:
            is_open = False
            continue
        letter, kind = match[1].upper(), match[2] or ""
        if is_open and letter in "IMEL" and fold(kind) == fold(spans[-1][2]):
            spans[-1] = spans[-1][0], place + 1, spans[-1][2]
        else:
            spans.append((place, place + 1, kind))
        is_open = letter in "BIM"
    return spans
