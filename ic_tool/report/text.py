"""Users' text, made harmless before any format shows it."""

import re

# Controls, line and paragraph separators, direction overrides, surrogates, and the two characters that XML forbids.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(text: str) -> str:
    """Characters that would act on a terminal or break a file are spelt out, as Python would: \\x1b."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
