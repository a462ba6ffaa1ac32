"""What is declared of a setting. Its flag, its key in `ictool.yaml` and its variable all follow from this."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ic_tool.core.errors import InputError, suggestion


@dataclass(frozen=True)
class Setting:
    text: str
    value: str | Iterable[str] = ""  # what --help calls it, or the choices
    parse: Callable[[Any], Any] | None = None
    bounds: tuple[float, float] = (-math.inf, math.inf)
    commands: str = ""  # that take it, with spaces between them
    panel: str = ""  # of --help

    def checked(self, flag: str, value: Any) -> Any:
        """With a choice in its own spelling."""
        if not isinstance(self.value, str):
            if found := [each for each in self.value if each.lower() == str(value).strip().lower()]:
                return found[0]
            raise InputError(f'{flag} "{value}": is not known. {suggestion(str(value), self.value)}')
        number, (least, most) = self.parse(value) if self.parse else value, self.bounds
        if isinstance(number, int | float) and not least <= number <= most:
            bound = f"at most {most:,}" if number > most else "above 0" if 0 < least < 1 else f"at least {least}"
            raise InputError(f"{flag} {value}: must be {bound}.")
        return value


def setting(default: Any, *declared: Any, **more: Any) -> Any:
    return field(default=default, metadata={"setting": Setting(*declared, **more)})


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"
