"""A table for each slicing."""

from collections.abc import Sequence
from itertools import groupby

from ic_tool.metrics.catalogue import METRICS
from ic_tool.metrics.gaps import Gap
from ic_tool.metrics.numbers import figure_text, interval_text
from ic_tool.metrics.results import Slice, main_places
from ic_tool.report.record import Record
from ic_tool.report.tables import Cell, ReportTable, Row, change_cell, figure_cell, headline
from ic_tool.rules.table import RULES


def slicings(report: Record) -> list[list[Slice]]:
    return [list(own) for _, own in groupby(report.slices, lambda each: each.by)]


def slice_tables(report: Record, most: int | None = None) -> list[ReportTable]:
    return [_table(report, each, most) for each in slicings(report)]


def slice_name(part: Slice) -> str:
    return part.name if part.name.strip() else "(empty)"


def gap_cells(report: Record, gap: Gap) -> tuple[Cell, Cell]:
    """The predicted, and the observed."""
    metric, like = METRICS["mae" if report.is_quantity else "accuracy"], report.reference.metrics.get("rmse")
    predicted, observed = (figure_text(metric, each, like=like) for each in gap[:2])
    return Cell(predicted), Cell(observed, interval_text(metric, gap.interval, like=like))


def _table(report: Record, slices: Sequence[Slice], most: int | None) -> ReportTable:
    """The last main's figures in each slice, with the change in its loss."""
    index = main_places([result.role for result in report.results])[-1]
    main, first = report.results[index], slices[0]
    promised = main.decision and (RULES[main.decision.rule].promised or "cost")
    metrics = headline(report)[: 1 if first.gap else None]
    metrics += [METRICS[promised]] if promised and promised in first.measurements[index].metrics else []
    changing, rows = metrics[:1] if main.comparison and not promised else [], []
    for part in slices[-most:] if most and first.is_period else slices[:most]:
        own = part.measurements[index]
        cells = [Cell(f"{part.rows:,}")]
        if part.gap:  # first, since a phone shows only a few columns
            predicted, observed = gap_cells(report, part.gap)
            verdict = Cell(part.gap.verdict, tone="worse" if part.gap.is_clear else "")
            cells += [verdict, predicted, Cell(observed.text), Cell(observed.interval)]
        cells += [figure_cell(metric, own, own) for metric in metrics]
        cells += [change_cell(metric, own, own) for metric in changing]
        rows.append(Row(slice_name(part), tuple(cells)))
    order, some = ("in order", "latest") if first.is_period else ("worst first", "worst")
    shown = order if len(rows) == len(slices) else f"the {some} {len(rows):,} of {len(slices):,}"
    labels = ["Verdict", "Predicted", "Observed", "95% CI"] * bool(first.gap)
    labels += [*(each.label for each in metrics), *(f"{each.label} change" for each in changing)]
    return ReportTable(f"{main.name} by {first.by}, {shown}", (first.by, "Rows", *labels), tuple(rows))
