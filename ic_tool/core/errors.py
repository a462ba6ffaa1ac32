"""The error that a user can fix, and wording that such errors share."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any


class InputError(Exception):
    """Bad input or usage. The message names the place, the cause and the remedy."""

    report: Any = None  # what the run found, if it was a doubt that stopped it

    def __init__(self, text: str, about: str = "") -> None:
        """`about` is as in Message."""
        super().__init__(text)
        self.about = about


class RowError(InputError):
    """About one row of a batch. Whoever knows where that came from puts its place before the text."""

    def __init__(self, row: int, text: str) -> None:
        super().__init__(text)
        self.row = row


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence offering the nearest known word, or else listing them."""
    words = list(known)
    by_lower_case = {each.lower(): each for each in words}
    nearest = get_close_matches(word.lower(), by_lower_case, n=1)
    if nearest:
        return f'Did you mean "{by_lower_case[nearest[0]]}"?'
    return f"Choose from: {listing(words, most=20)}."


def listing(words: Sequence[object], most: int = 8) -> str:
    """Comma-separated, and cut short where it would flood a message."""
    shown = ", ".join(str(word) for word in words[:most])
    return shown if len(words) <= most else f"{shown} and {len(words) - most:,} more"


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def stopped(report: Any) -> InputError:
    """For a run with a doubt open."""
    error = InputError("\n".join([report.conclusion, *report.warnings]))
    error.report = report
    return error
