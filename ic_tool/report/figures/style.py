"""What all figures share."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec
from matplotlib.ticker import EngFormatter, Formatter, FuncFormatter, ScalarFormatter

from ic_tool.report.text import visible

# Okabe and Ito's palette, which colour-blind readers can tell apart.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
BLUE, RED = PALETTE[:2]
PALE_BLUE, INK, GREY = "#7fb3d8", "#1c2430", "#6b7480"
_PANEL_WIDTH = 3.1  # inches: two fill a page's width, and one a column's
_LONGEST_TITLE = 30
_SETTINGS = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "legend.handlelength": 1.4,
    "legend.handletextpad": 0.5,
    "legend.fontsize": 7.5,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "text.parse_math": False,  # a name with dollar signs is not a formula
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "ictool",
}
_NO_DATE = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


@contextmanager
def house_style() -> Iterator[None]:
    """Draw and encode inside this. It sets the user's matplotlibrc aside, so the same report gives the same bytes."""
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def panels(count: int, height: float, most_across: int = 4) -> tuple[Figure, list[SubplotSpec]]:
    """Room for `count` panels, in even rows."""
    rows = math.ceil(count / most_across)
    columns = math.ceil(count / rows)
    figure = Figure(figsize=(_PANEL_WIDTH * columns, height * rows), layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    return figure, [grid[divmod(index, columns)] for index in range(count)]


def short_name(name: str, longest: int = _LONGEST_TITLE) -> str:
    """Cut in the middle: paths differ at either end."""
    name = visible(name)
    return name if len(name) <= longest else f"{name[: longest // 3]}…{name[-(longest - longest // 3 - 1) :]}"


def annotate(axes: Axes, text: str) -> None:
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1.5}
    axes.text(0.04, 0.98, text, transform=axes.transAxes, va="top", fontsize=8, linespacing=1.4, bbox=box)


def tick_format(largest: float) -> Formatter:
    """200k rather than 200000, whose labels collide."""
    return EngFormatter(sep="") if largest >= 10_000 else ScalarFormatter()


def percent_ticks() -> Formatter:
    return FuncFormatter(lambda share, _: f"{100 * share:.5g}%")


def encode(figure: Figure, file_format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, dpi=200, metadata=_NO_DATE.get(file_format))
    return buffer.getvalue()
