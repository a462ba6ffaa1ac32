"""The one channel for notes and doubts.

A note says what was done. A doubt is a sign that the written model may be worse in production, or a figure wrong.
It stays open until the data is fixed, a setting states the missing fact, or the user accepts it by its name.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from ic_tool.core.choices import StrEnum


class Doubt(StrEnum):
    COLUMNS = "columns"
    INPUTS = "inputs"
    LABELS = "labels"
    RETRAINING = "retraining"
    PREPROCESSING = "preprocessing"
    SHARES = "shares"
    UNSEEN = "unseen"
    WORSE = "worse"
    MODEL = "model"
    DRIFT = "drift"
    LEAK = "leak"
    ROWS = "rows"
    SETTINGS = "settings"


_ANSWERS = {
    Doubt.SHARES: "Pass --prior with production's shares, or --prior rows if these rows have them.",
    Doubt.UNSEEN: "If the model was never trained on them, name their split in a spec, or pass --accept unseen.",
    Doubt.WORSE: "To go on all the same, pass --accept worse.",
}


@dataclass(frozen=True)
class Message:
    text: str
    doubt: Doubt | None = None


def note(text: str) -> Message:
    return Message(text)


def doubt(name: Doubt, text: str) -> Message:
    """`text` gives the sign and its likely cause. How to accept it is added."""
    return Message(text, name)


class Messages:
    """Those of one run, each once, in the order in which they arose."""

    def __init__(self, messages: Iterable[Message] = (), accepted: Iterable[str] = ()) -> None:
        self._messages = dict.fromkeys(messages)
        self._accepted = set(accepted)

    def add(self, *messages: Message) -> None:
        self._messages.update(dict.fromkeys(messages))

    def note(self, text: str) -> None:
        self.add(note(text))

    def doubt(self, name: Doubt, text: str) -> None:
        self.add(doubt(name, text))

    def accept(self, names: Iterable[str]) -> None:
        self._accepted.update(names)

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(
            f"Accepted ({each.doubt}): {each.text}" if each.doubt else each.text
            for each in self._messages
            if not each.doubt or each.doubt in self._accepted
        )

    @property
    def warnings(self) -> tuple[str, ...]:
        """The text of each open doubt."""
        return tuple(
            f"{text} {_ANSWERS.get(name, f'If all is as it should be, pass --accept {name}.')}"
            for name, text in self._raised(accepted=False)
        )

    @property
    def doubts(self) -> tuple[str, ...]:
        """The names of those that are open."""
        return tuple(dict.fromkeys(name.value for name, _ in self._raised(accepted=False)))

    @property
    def accepted(self) -> frozenset[str]:
        """The names of those that arose, and were accepted."""
        return frozenset(name.value for name, _ in self._raised(accepted=True))

    def _raised(self, *, accepted: bool) -> list[tuple[Doubt, str]]:
        doubts = ((each.doubt, each.text) for each in self._messages if each.doubt)
        return [(name, text) for name, text in doubts if (name in self._accepted) == accepted]
