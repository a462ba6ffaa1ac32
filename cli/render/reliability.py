"""The reliability diagram in a terminal: a bar for each bin, and a mark where a calibrated model's would end."""

from rich.console import Console
from rich.text import Text

from ic_tool.metrics.numbers import quantity_text
from ic_tool.metrics.results import Result
from ic_tool.metrics.values import Bin
from ic_tool.report.report import Report

from .console import output, print_prose
from .report import print_report

_WIDTH = 80


def print_reliability(report: Report) -> None:
    """Each result's diagram, then the table of their figures."""
    console = output()
    for result in report.results:
        print_prose(result.name, "bold")
        _print_diagram(console, report, result)
        print_prose()
    full, short, over = _glyphs(console)
    actual, predicted = ("mean target", "prediction") if report.is_quantity else ("accuracy", "confidence")
    if report.reference.positive_reliability:
        actual, predicted = 'rate of "{}"'.format(report.positive_class or "yes"), "its probability"
    if report.reference.coverage_curve:
        actual, predicted = "targets below the quantile", "its level"
    print_prose(f"{full} {actual}   | {predicted}   {short} falls short   {over} exceeds it", "dim")
    print_prose()
    print_report(report, verbose=False)


def _print_diagram(console: Console, report: Report, result: Result) -> None:
    bins = [each for each in result.reliability if each.rows]
    cells: list[tuple[str, ...]]
    if result.coverage_curve:
        bins = [
            Bin(each.level, each.level, report.rows, each.level, each.share, each.interval)
            for each in result.coverage_curve
        ]
        span, cells = (0.0, 1.0), [("Level", "Below"), *((f"{b.predicted:.1%}", f"{b.actual:.1%}") for b in bins)]
    elif result.positive_reliability:
        bins, every = list(result.positive_reliability), [b for one in report.results for b in one.positive_reliability]
        span = 0.0, max(max(b.predicted, b.actual) for b in every) or 1.0
        cells = [
            ("Rows", "Probability", "Rate"),
            *((f"{b.rows:,}", f"{b.predicted:.2%}", f"{b.actual:.2%}") for b in bins),
        ]
    elif report.is_quantity:
        values = [end for one in report.results for each in one.reliability for end in (each.predicted, each.actual)]
        spread = max(values) - min(values) or 1.0
        span = min(values) - spread / 20, max(values)
        cells = [("Rows", "Predicted", "Actual")]
        cells += [(f"{b.rows:,}", quantity_text(b.predicted, spread), quantity_text(b.actual, spread)) for b in bins]
    else:
        span, digits = (0.0, 1.0), 1 if 10 % report.bins == 0 else 2 if report.bins <= 100 else 3
        cells = [("Bin", "Rows", "Confidence", "Accuracy")]
        cells += [
            (f"{b.low:.{digits}f}-{b.high:.{digits}f}", f"{b.rows:,}", f"{b.predicted:.1%}", f"{b.actual:.1%}")
            for b in bins
        ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    header, *lines = ("".join(f"{t:>{w}}  " for t, w in zip(line, widths, strict=True)) for line in cells)
    length = max(min(console.width, _WIDTH) - len(header) - 1, 10)
    console.print(Text(header.rstrip(), "dim"))
    for line, each in zip(lines, bins, strict=True):
        console.print(Text(line) + _bar(console, each, span, length))


def _bar(console: Console, shown: Bin, span: tuple[float, float], length: int) -> Text:
    full, short, over = _glyphs(console)
    actual, predicted = (round(length * (v - span[0]) / (span[1] - span[0])) for v in (shown.actual, shown.predicted))
    # A gap is coloured only where the bin's own interval says that it is real.
    gap = "red" if shown.predicted < shown.interval.low or shown.predicted > shown.interval.high else "dim"
    return Text.assemble(
        (full * min(actual, predicted), "blue"),
        (short * (predicted - actual), gap),
        ("|", "bold"),
        (over * (actual - predicted), gap),
    )


def _glyphs(console: Console) -> tuple[str, str, str]:
    return ("#", ".", "+") if console.options.ascii_only else ("█", "░", "▓")
