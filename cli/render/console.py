"""The two streams: standard output for results, and standard error for progress, doubts and errors."""

import os
import sys
from typing import Literal

from rich.console import Console
from rich.text import Text

from ic_tool.report.text import visible


def output(width: int | None = None, *, stderr: bool = False) -> Console:
    """Text is never read as markup, and long lines are left for the terminal to fold, so that they can be copied."""
    colours: Literal["auto"] | None = None if os.environ.get("NO_COLOR") else "auto"  # rich would keep bold and dim
    return Console(
        stderr=stderr, width=width, color_system=colours, markup=False, emoji=False, highlight=False, soft_wrap=True
    )


def print_prose(text: str = "", style: str = "") -> None:
    output().print(Text(safe(text), style))


def print_error(text: str) -> None:
    _print_message("Error:", "bold red", text)


def print_doubt(text: str) -> None:
    _print_message("Doubt:", "bold yellow", text)


def safe(text: str, *, stderr: bool = False) -> str:
    """With no control characters, and nothing that the terminal's encoding lacks."""
    encoding = getattr(sys.stderr if stderr else sys.stdout, "encoding", None) or "utf-8"
    return visible(text).encode(encoding, errors="backslashreplace").decode(encoding)


def _print_message(label: str, style: str, text: str) -> None:
    lines = (safe(line, stderr=True) for line in text.split("\n"))
    output(stderr=True).print(Text.assemble((label, style), " ", "\n  ".join(lines)))
