"""A few real rows that differ as much as may be, on which two ways of running a model are compared."""

from collections.abc import Iterator

from ic_tool.backends.batches import input_tensors
from ic_tool.core.preprocessing import Inputs, Preprocessing
from ic_tool.data.rows import Rows
from ic_tool.data.splits import sample

_CANDIDATES, _FURTHER_ROWS, _BATCH = 24, 256, 16


def unlike_rows(rows: Rows, preprocessing: Preprocessing) -> Iterator[Inputs]:
    """Of a sample, the smallest or shortest and the largest; of equal sizes, those with the least and largest values.

    Batches of further rows follow those two. Nothing is read until it is asked for.
    """

    def size(row: Inputs) -> tuple[int, float]:
        tensors = input_tensors(row)
        return sum(each.numel() for each in tensors), float(tensors[0].double().abs().max())

    extremes: list[Inputs] = []
    for row in sample(rows, _CANDIDATES, 0).batches(1, preprocessing):
        ordered = sorted([*extremes, row], key=size)
        extremes = [ordered[0], ordered[-1]]
    yield from extremes
    yield from sample(rows, _FURTHER_ROWS, 0).batches(_BATCH, preprocessing)
