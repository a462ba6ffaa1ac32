"""The reviewer's tables."""

import math
from collections.abc import Iterator

from ic_tool.metrics.review import Confusions, Review
from ic_tool.report.record import Record
from ic_tool.report.tables import Cell, ReportTable, Row

_MOST_CLASSES = 20  # of a matrix; and the rows shown where there are more
_MOST_RECALLS = 100


def reviewed_names(report: Record) -> list[str]:
    return [each.name for each in {id(each): each for each in (report.reference, report.subjects[-1])}.values()]


def review_tables(report: Record) -> Iterator[ReportTable]:
    review, names = report.review, reviewed_names(report)
    if review is None or not review.results:
        return
    for name, confusions in zip(names, review.results, strict=True):
        if confusions.cells:
            yield (_matrix if len(review.classes) <= _MOST_CLASSES else _commonest)(name, review, confusions)
    yield _recalls(names, review)


def worst_table(review: Review) -> ReportTable:
    has_labels = any(each.actual or each.predicted for each in review.worst)
    rows = (
        Row(
            f"{each.key} ({each.place})" if each.key else each.place,
            (Cell(f"{each.loss:.3g}"), *(Cell(each.actual), Cell(each.predicted)) * has_labels),
        )
        for each in review.worst
    )
    return ReportTable("The worst rows", ("Row", "Loss", *("Actual", "Predicted") * has_labels), tuple(rows))


def splits_table(report: Record) -> ReportTable:
    uses = {"train": "Fitting", "validation": "Fitting and selecting", "threshold": "Setting the threshold"}
    rows = (Row(uses.get(name, "These figures"), (Cell(f"{count:,}"),)) for name, count in report.splits.items())
    return ReportTable("The rows", ("Used for", "Rows"), tuple(rows))


def _matrix(name: str, review: Review, confusions: Confusions) -> ReportTable:
    counts, places = (
        {(actual, decided): count for actual, decided, count in confusions.cells},
        range(len(review.classes)),
    )
    rows = (
        Row(review.classes[actual], tuple(Cell(f"{counts.get((actual, each), 0):,.0f}") for each in places))
        for actual in places
    )
    return ReportTable(f"Confusion matrix: {name}", ("Actual, and decided as", *review.classes), tuple(rows))


def _commonest(name: str, review: Review, confusions: Confusions) -> ReportTable:
    cells = sorted((each for each in confusions.cells if each[0] != each[1]), key=lambda each: -each[2])
    rows = (
        Row(review.classes[actual], (Cell(review.classes[decided]), Cell(f"{count:,.0f}")))
        for actual, decided, count in cells[:_MOST_CLASSES]
    )
    return ReportTable(f"The commonest confusions: {name}", ("Actual", "Decided as", "Count"), tuple(rows))


def _recalls(names: list[str], review: Review) -> ReportTable:
    """The class that loses most comes first."""
    first, last = review.results[0].recalls, review.results[-1].recalls
    present = [place for place, recall in enumerate(last) if not math.isnan(recall)]
    present.sort(key=lambda place: (last[place] - first[place], last[place]))
    rows = []
    for place in present[:_MOST_RECALLS]:
        cells = [Cell(f"{review.counts[place]:,.0f}"), *(Cell(f"{each.recalls[place]:.1%}") for each in review.results)]
        cells += [Cell(f"{100 * (last[place] - first[place]):+.1f} points")] * bool(names[1:])
        rows.append(Row(review.classes[place], tuple(cells)))
    title = "Each class's recall" + f", the worst {len(rows)} of {len(present):,}" * (len(present) > len(rows))
    return ReportTable(title, ("Class", "Count", *names, *["Change"] * bool(names[1:])), tuple(rows))
