"""Names and values, in two columns."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from .console import output, safe


def print_facts(pairs: Sequence[tuple[str, str]]) -> None:
    """A value may hold several lines. None is wrapped: many are paths and commands."""
    console = output()
    names = [safe(console, name) for name, _ in pairs]
    width = max(map(cell_len, names), default=0) + 2
    for name, (_, value) in zip(names, pairs, strict=True):
        lines = ("\n" + " " * width).join(safe(console, line) for line in value.split("\n"))
        console.print(Text.assemble((name, "bold"), " " * (width - cell_len(name)), lines))
