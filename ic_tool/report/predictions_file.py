"""Each row's output, as a table with one line for each model and row."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import torch

from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.pipeline.measure import Entry
from ic_tool.report.cells import write_tables
from ic_tool.report.text import visible
from ic_tool.tasks.table import task_of

_BLOCK_CELLS = 2**22


def write_rows(entries: Sequence[Entry], labelling: Labelling, places: Sequence[str], path: Path) -> None:
    write_tables(_tables(entries, labelling, places, _exact if path.suffix.lower() == ".parquet" else visible), path)


def _tables(
    entries: Sequence[Entry], labelling: Labelling, places: Sequence[str], spell: Callable[[str], str]
) -> Iterator[pa.Table]:
    classes = pa.array([spell(name) for name in labelling.names])
    suffixes = column_suffixes(labelling.names)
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
            if entry.predictions.owners is not None:
                yield pa.table(columns | _row_figures(entry.predictions, range(start, start + len(rows))))
                continue
            for name, values in task_of(labelling).columns(entry.predictions, block).items():
                if values.ndim > 1:
                    columns |= zip(
                        (f"{name}_{suffix}" for suffix in suffixes), values.T.contiguous().numpy(), strict=True
                    )
                else:
                    columns[name] = values.numpy() if values.is_floating_point() else classes.take(values.numpy())
            yield pa.table(columns)


def column_suffixes(names: Sequence[str]) -> list[str]:
    repeats = Counter(names)
    return [visible(name) + (f"_{place}" if repeats[name] > 1 else "") for place, name in enumerate(names)]


def _row_figures(decisions: Predictions, rows: range) -> dict[str, pa.Array]:
    """With many decisions in a row, its figures stand in for its outputs."""
    assert decisions.owners is not None
    ends, task = (
        torch.searchsorted(decisions.owners, torch.arange(rows.start, rows.stop + 1)).tolist(),
        task_of(decisions),
    )
    parts = [decisions.take(slice(*span)) for span in pairwise(ends)]
    figures = [task.headline(each, 10) if len(each) else {} for each in parts]
    names = [name for name in task.headline(decisions.take(slice(1)), 10) if name != "ece"]
    columns = {name: pa.array([each.get(name) for each in figures], pa.float64()) for name in names}
    return {"positions": pa.array([each.decisions for each in parts]), **columns}


def _exact(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
