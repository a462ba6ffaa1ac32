"""The two streams. Text goes in as `Text`, never as markup, and a line is broken only where that is safe."""

import os
import re
import textwrap
from typing import Literal

from rich.console import Console
from rich.text import Text

from ic_tool.core.progress import Progress, silent
from ic_tool.report.text import visible

# A path or a command must survive being copied, so its line is left for the terminal to fold.
_COPYABLE = re.compile(r"[/\\`]|--\w|\bictool |\bpip ")


def output() -> Console:
    """Standard output, for results."""
    return _console(stderr=False)


def messages() -> Console:
    """Standard error, for progress, warnings and errors."""
    return _console(stderr=True)


def print_error(text: str) -> None:
    _print_message("Error:", "bold red", text)


def print_warning(text: str) -> None:
    _print_message("Warning:", "bold yellow", text)


def print_note(text: str) -> None:
    print_prose(output(), text, "dim")


def print_failure(text: str) -> None:
    print_prose(output(), text, "bold red")


def progress_bars(quiet: bool) -> Progress:
    if quiet:
        return silent
    from .progress import Bars, Lines

    console = messages()
    return Bars(console) if console.color_system and console.is_interactive else Lines(console)


def safe(console: Console, text: str) -> str:
    """With no control characters, and nothing that the stream's encoding lacks."""
    return visible(text).encode(console.encoding, errors="backslashreplace").decode(console.encoding)


def print_prose(console: Console, text: str, style: str = "", *, indent: str = "") -> None:
    console.print(Text(_wrapped(console, indent + safe(console, text), indent), style))


def _print_message(label: str, style: str, text: str) -> None:
    console = messages()
    first, *others = (safe(console, line) for line in text.split("\n"))
    message = Text("\n  ".join(_wrapped(console, line, "  ") for line in (f"{label} {first}", *others)))
    message.stylize(style, 0, len(label))
    console.print(message)


def _wrapped(console: Console, line: str, indent: str) -> str:
    if not console.is_terminal or _COPYABLE.search(line):
        return line
    width = max(min(console.width, 120) - 2, 20)
    return textwrap.fill(line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def _console(*, stderr: bool) -> Console:
    # Left to itself, rich keeps bold and dim under NO_COLOR.
    colours: Literal["auto"] | None = None if os.environ.get("NO_COLOR") else "auto"
    return Console(stderr=stderr, color_system=colours, markup=False, emoji=False, highlight=False, soft_wrap=True)
