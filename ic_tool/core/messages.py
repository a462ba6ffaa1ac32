"""The one channel for notes and doubts.

A note says what was done. A doubt is a sign that the written model may be worse in production, or a figure wrong.
It stays open until the data is fixed, a setting states the missing fact, or the user accepts it by its name.
"""

from collections.abc import Callable, Iterable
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


@dataclass(frozen=True)
class Message:
    text: str
    doubt: Doubt | None = None
    about: str = ""  # the setting that answers it, which the command puts into words


def note(text: str, about: str = "") -> Message:
    return Message(text, None, about)


def doubt(name: Doubt, text: str, about: str = "") -> Message:
    """`text` gives the sign and its likely cause. How to accept it is added."""
    return Message(text, name, about)


class Messages:
    """Those of one run, each once, in the order in which they arose."""

    def __init__(
        self,
        messages: Iterable[Message] = (),
        accepted: Iterable[str] = (),
        remedy: Callable[[Message], str] = lambda _: "",
    ) -> None:
        self._messages, self._remedy = dict.fromkeys(messages), remedy
        self._accepted = set(accepted)
        self._aside: set[Doubt | Message | None] = set()
        self.shown: tuple[str, ...] = ()

    def add(self, *messages: Message) -> None:
        self._messages.update(dict.fromkeys(each for each in messages if not {each, each.doubt} & self._aside))

    def set_aside(self, *kinds: Doubt | Message) -> None:
        """Those that do not apply to this model."""
        self._aside.update(kinds)

    def show(self, text: str) -> None:
        """In the terminal alone, since it quotes a row, and a report holds none."""
        self.shown = (*dict.fromkeys([*self.shown, text]),)

    def note(self, text: str, about: str = "") -> None:
        self.add(note(text, about))

    def doubt(self, name: Doubt, text: str, about: str = "") -> None:
        self.add(doubt(name, text, about))

    def accept(self, names: Iterable[str]) -> None:
        self._accepted.update(names)

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(
            f"Accepted ({each.doubt}): {each.text}" if each.doubt else f"{each.text} {self._remedy(each)}".strip()
            for each in self._messages
            if not each.doubt or each.doubt in self._accepted
        )

    @property
    def warnings(self) -> tuple[str, ...]:
        """The text of each open doubt."""
        return tuple(f"{each.text} {self._remedy(each)}".strip() for each in self._raised(accepted=False))

    @property
    def doubts(self) -> tuple[str, ...]:
        """The names of those that are open."""
        return tuple(dict.fromkeys(str(each.doubt) for each in self._raised(accepted=False)))

    @property
    def accepted(self) -> frozenset[str]:
        """The names of those that arose, and were accepted."""
        return frozenset(str(each.doubt) for each in self._raised(accepted=True))

    def _raised(self, *, accepted: bool) -> list[Message]:
        return [each for each in self._messages if each.doubt and (each.doubt in self._accepted) == accepted]
