"""The one channel for notes and warnings.

A note says what was done. A warning says that a figure or the output may be wrong, and what to do about it.
A sound run has no warning.
"""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Message:
    text: str
    is_warning: bool


def note(text: str) -> Message:
    return Message(text, is_warning=False)


def warning(text: str) -> Message:
    return Message(text, is_warning=True)


class Messages:
    """Those of one run, each once, in the order in which they arose."""

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self._messages = dict.fromkeys(messages)

    def add(self, *messages: Message) -> None:
        self._messages.update(dict.fromkeys(messages))

    def note(self, text: str) -> None:
        self.add(note(text))

    def warn(self, text: str) -> None:
        self.add(warning(text))

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(each.text for each in self._messages if not each.is_warning)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(each.text for each in self._messages if each.is_warning)
