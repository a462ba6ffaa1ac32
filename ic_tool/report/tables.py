"""A report's tables as text, so that the terminal, Markdown and HTML all show the same figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ic_tool.metrics.catalogue import (
    AT_THRESHOLD,
    BY_CLASS,
    DETECTION,
    INTERVALS,
    METRICS,
    RANKING,
    RATES,
    Better,
    Metric,
)
from ic_tool.metrics.numbers import figure_text, interval_text
from ic_tool.metrics.positive_class import USUAL_THRESHOLD
from ic_tool.metrics.results import main_places
from ic_tool.metrics.values import Measurement
from ic_tool.report.record import CalibrationSummary, Record
from ic_tool.rules.table import RULES

_MOST_CATEGORIES = 20  # the JSON has them all


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""
    tone: Literal["", "better", "worse"] = ""  # set only where the paired interval excludes 0


@dataclass(frozen=True)
class Row:
    label: str
    cells: tuple[Cell, ...]
    kind: Literal["plain", "main", "change"] = "plain"


@dataclass(frozen=True)
class ReportTable:
    title: str
    columns: tuple[str, ...]  # the labels' column first
    rows: tuple[Row, ...]
    words_last: bool = False  # the last column holds prose


def summary_table(report: Record) -> ReportTable:
    return _results_table("Results", report, headline(report))


def class_tables(report: Record) -> list[ReportTable]:
    """Of the positive class, or of each class of pixels or tokens."""
    threshold, metrics = report.reference.threshold, _metrics(report)
    decisions = [*AT_THRESHOLD[:2], AT_THRESHOLD[2] if threshold else METRICS["accuracy"], RANKING[0]]
    at = "at the threshold" if threshold else f"at a probability of {USUAL_THRESHOLD}"
    decision = report.subjects[-1].decision
    rule = RULES[decision.rule] if decision and decision.thresholds else None
    titles = {
        f'Deciding on "{report.positive_class}" {at}': decisions * bool(report.positive_class and not rule),
        f"Deciding by {decision}": [METRICS[name] for name in rule.metrics] if rule else [],
        "Over the classes": list(BY_CLASS),
    }
    shown = {title: [each for each in wanted if each in metrics] for title, wanted in titles.items()}
    tables = [_results_table(title, report, each) for title, each in shown.items() if each]
    if report.has_boxes:
        return [_results_table("Finding objects", report, DETECTION), *tables, _per_category_table(report)]
    return [*tables, _per_class_table(report)] if report.positions else tables


def _per_class_table(report: Record) -> ReportTable:
    """The last main's figures, after the reference's where there is one."""
    results, rows = list({id(each): each for each in (report.reference, report.subjects[-1])}.values()), []
    for figures in zip(*(each.per_class for each in results), strict=True):
        columns = zip(BY_CLASS, zip(*((each.iou, each.dice, each.ece) for each in figures), strict=True), strict=True)
        cells = [Cell(" → ".join(figure_text(metric, each) for each in values)) for metric, values in columns]
        rows.append(Row(figures[0].name, (Cell(f"{figures[0].share:.2%}"), *cells)))
    title = f"Each class: {' → '.join(each.name for each in results)}"
    return ReportTable(title, ("", "Share", "IoU", "Dice", "ECE"), tuple(rows))


def _per_category_table(report: Record) -> ReportTable:
    """As for pixels, with the commonest class first."""
    results, rows = list({id(each): each for each in (report.reference, report.subjects[-1])}.values()), []
    metrics = [METRICS[name] for name in ("ap", "nll", "ece")]
    for own in sorted(zip(*(each.per_category for each in results), strict=True), key=lambda each: -each[0].objects):
        cells = [
            Cell(" → ".join(figure_text(metric, getattr(each, metric.name)) for each in own)) for metric in metrics
        ]
        rows.append(Row(own[0].name, (Cell(f"{own[0].objects:,}"), *cells)))
    shown = f"The {_MOST_CATEGORIES} commonest classes of {len(rows):,}" if rows[_MOST_CATEGORIES:] else "Each class"
    title = f"{shown}: {' → '.join(each.name for each in results)}"
    return ReportTable(title, ("", "Objects", *(each.label for each in metrics)), tuple(rows[:_MOST_CATEGORIES]))


def further_table(report: Record) -> ReportTable:
    shown = {column for table in (summary_table(report), *class_tables(report)) for column in table.columns}
    metrics = [each for each in _metrics(report) if each.label not in shown]
    return _results_table("Further figures", report, metrics)


def candidates_table(summary: CalibrationSummary) -> ReportTable:
    rows = tuple(
        Row(
            each.name,
            (
                Cell(each.fitted_on or "-"),
                Cell("-" if each.penalty is None else f"{each.penalty:.2g}"),
                Cell("-" if each.loss is None else f"{each.loss:,.4f}" if each.loss >= 0.01 else f"{each.loss:.3g}"),
                Cell(f"weight {each.weight:.2f}" if each.weight else each.verdict),
            ),
        )
        for each in summary.candidates
    )
    return ReportTable("Candidates", ("", "Fitted on", "Penalty", "Held-out loss", "Verdict"), rows, words_last=True)


def _results_table(title: str, report: Record, metrics: Sequence[Metric]) -> ReportTable:
    rows, places, scale = [], main_places([result.role for result in report.results]), report.reference
    for place, result in enumerate(report.results):
        main = place in places
        figures = tuple(figure_cell(metric, result, scale) for metric in metrics)
        rows.append(Row(result.name, figures, "main" if main else "plain"))
        if main and result.comparison:
            rows.append(Row("change", tuple(change_cell(metric, result, scale) for metric in metrics), "change"))
    return ReportTable(title, ("", *(metric.label for metric in metrics)), tuple(rows))


def _metrics(report: Record) -> list[Metric]:
    return [METRICS[name] for name in report.reference.metrics]


def headline(report: Record) -> list[Metric]:
    """The loss, and the task's main figures."""
    loss, *others = _metrics(report)
    if RATES[0] in others:
        return [loss, METRICS["ece"], *RATES[:2]]
    others = [each for each in others if each.name != "coverage" or report.is_quantity]
    return [loss, *(each for each in others if each.headline and (each in INTERVALS) == (loss in INTERVALS))]


def figure_cell(metric: Metric, measurement: Measurement, scale: Measurement) -> Cell:
    like, interval = _size(scale), measurement.intervals.get(metric.name)
    text = figure_text(metric, measurement.metrics[metric.name], like=like)
    return Cell(text, "" if interval is None else interval_text(metric, interval, like=like))


def change_cell(metric: Metric, measurement: Measurement, scale: Measurement) -> Cell:
    assert measurement.comparison is not None
    like, interval = _size(scale), measurement.comparison.intervals.get(metric.name)
    text = figure_text(metric, measurement.comparison.differences[metric.name], signed=True, like=like)
    if interval is None:
        return Cell(text)
    shown = interval_text(metric, interval, signed=True, like=like)
    if metric.better is Better.NEITHER or not (interval.low > 0 or interval.high < 0):
        return Cell(text, shown)
    return Cell(text, shown, "better" if (interval.low > 0) == (metric.better is Better.HIGHER) else "worse")


def _size(measurement: Measurement) -> float | None:
    """A regression's figures all take the precision of its RMSE."""
    return measurement.metrics.get("rmse")
