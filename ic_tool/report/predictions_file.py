"""Each row's output, as a table with one line for each model and row."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ic_tool.core.choices import Task
from ic_tool.core.predictions import Labelling
from ic_tool.report.build import Entry
from ic_tool.report.text import visible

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
        is_soft, labels = entry.predictions.is_soft, entry.predictions.targets
        if labelling.task is Task.MULTILABEL:
            labels = labels if is_soft else labels.long()
        else:
            labels = entry.predictions.hardened().targets
        for start in range(0, len(entry.predictions), step):
            block = slice(start, start + step)
            outputs, targets = entry.predictions.outputs[block].double(), labels[block]
            columns = {
                "model": pa.repeat(spell(entry.name), len(outputs)),
                "role": pa.repeat(entry.role, len(outputs)),
                "row": pa.array([spell(places[row]) for row in range(start, start + len(outputs))]),
            }
            yield pa.table(columns | _figures(labelling.task, outputs, targets, classes, suffixes))


def _figures(task: Task, outputs: Tensor, targets: Tensor, classes: pa.Array, suffixes: list[str]) -> dict[str, object]:
    def each(prefix: str, values: Tensor) -> dict[str, object]:
        columns = np.ascontiguousarray(values.numpy().T)
        return {f"{prefix}_{suffix}": column for suffix, column in zip(suffixes, columns, strict=True)}

    if task is Task.REGRESSION:
        return each("actual", targets) | each("predicted", outputs)
    if task is Task.MULTILABEL:
        return each("actual", targets) | each("probability", outputs.sigmoid())
    logits = torch.nn.functional.pad(outputs, (1, 0)) if task is Task.BINARY else outputs
    probabilities = logits.softmax(dim=1)
    decisions = {
        "actual": classes.take(targets.flatten().long().numpy()),
        "predicted": classes.take(logits.argmax(dim=1).numpy()),
        "confidence": probabilities.amax(dim=1).numpy(),
    }
    return decisions | each("probability", probabilities)


def _exact(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _inert(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, quoted or not; an apostrophe keeps it text."""
    text = visible(text)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
