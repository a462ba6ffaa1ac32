"""Our figures beside the papers', as Markdown."""

from collections.abc import Iterator, Mapping, Sequence

from reproduce.experiments import Row
from reproduce.published import TABLES, Table

HEADINGS = {
    "rmse": "RMSE",
    "e_avg": "e_avg",
    "nll": "Loss",
    "accuracy": "Accuracy %",
    "mean_confidence": "Confidence %",
    "ece": "ECE",
}
PERCENTAGES = ("accuracy", "mean_confidence")


def markdown(measured: Mapping[str, Sequence[Row]], labels: Mapping[str, str]) -> str:
    tables = [table for table in TABLES if table.figures.keys() & measured.keys()]
    return "\n\n".join("\n".join(_lines(table, measured, labels)) for table in tables) + "\n"


def _lines(table: Table, measured: Mapping[str, Sequence[Row]], labels: Mapping[str, str]) -> Iterator[str]:
    yield f"### {table.title}\n"
    yield _line(["Model", "Method", *(cell for metric in table.metrics for cell in (HEADINGS[metric], "paper"))])
    yield _line(["---", "---", *["---:"] * 2 * len(table.metrics)])
    for experiment, published in table.figures.items():
        for index, row in enumerate(measured.get(experiment, ())):
            cells = ["" if index else labels[experiment], f"{row.method}: {row.chosen}" if row.chosen else row.method]
            for column, metric in enumerate(table.metrics):
                theirs = _number(metric, published[row.method][column]) if row.method in published else ""
                cells += [_number(metric, row.result["metrics"][metric]), theirs and f"*{theirs}*"]
            yield _line(cells)


def _number(metric: str, value: float) -> str:
    if metric in PERCENTAGES:
        return f"{100 * value:.1f}"
    return f"{value:,.0f}" if abs(value) >= 20 else f"{value:.3f}"


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
