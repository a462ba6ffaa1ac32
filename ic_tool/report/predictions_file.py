"""Each row's output, as a table with one line for each model and row."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from ic_tool.core.predictions import Labelling
from ic_tool.metrics.position_sums import PositionSums
from ic_tool.pipeline.measure import Entry
from ic_tool.report.text import visible
from ic_tool.tasks.table import task_of

_BLOCK_CELLS = 2**22
_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")


def write_rows(entries: Sequence[Entry], labelling: Labelling, places: Sequence[str], path: Path) -> None:
    parquet = path.suffix.lower() == ".parquet"
    tables = _tables(entries, labelling, places, _exact if parquet else _inert)
    first = next(tables)
    if parquet:
        from pyarrow.parquet import ParquetWriter as Writer
    else:
        from pyarrow.csv import CSVWriter as Writer
    with path.open("wb") as file, Writer(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _tables(
    entries: Sequence[Entry], labelling: Labelling, places: Sequence[str], spell: Callable[[str], str]
) -> Iterator[pa.Table]:
    classes = pa.array([spell(name) for name in labelling.names])
    repeats = Counter(labelling.names)
    suffixes = [visible(name) + (f"_{i}" if repeats[name] > 1 else "") for i, name in enumerate(labelling.names)]
    step = max(1, _BLOCK_CELLS // max(len(classes), 16))
    for entry in entries:
        for start in range(0, len(places), step):
            block = slice(start, start + step)
            rows = [spell(place) for place in places[block]]
            columns = {
                "model": pa.repeat(spell(entry.name), len(rows)),
                "role": pa.repeat(entry.role, len(rows)),
                "row": rows,
            }
            if entry.sums:
                yield pa.table(columns | _row_figures(entry.sums, block))
                continue
            for name, values in task_of(labelling).columns(entry.predictions, block).items():
                if values.ndim > 1:
                    columns |= zip(
                        (f"{name}_{suffix}" for suffix in suffixes), values.T.contiguous().numpy(), strict=True
                    )
                else:
                    columns[name] = values.numpy() if values.is_floating_point() else classes.take(values.numpy())
            yield pa.table(columns)


def _row_figures(sums: PositionSums, rows: slice) -> dict[str, pa.Array]:
    """With an output for each position, a row's figures stand in for its outputs."""
    size, confidence, right = sums.bins[rows].sum(axis=(1, 2)).T
    totals = {"nll": sums.losses[rows, 0], "accuracy": right, "mean_confidence": confidence}
    means = {name: pa.array(each / size.clip(min=1), mask=size == 0) for name, each in totals.items()}
    return {"positions": pa.array(size.astype(int)), **means}


def _exact(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _inert(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, quoted or not; an apostrophe keeps it text."""
    text = visible(text)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
