"""A table's columns of words, and of their tags."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from ic_tool.core.errors import InputError
from ic_tool.core.hashing import hash_texts
from ic_tool.data.tables.table import DataTable, holds_lists
from ic_tool.tasks.labels import Labels, fold, tidy

USUAL_WORDS, USUAL_TAGS = ("tokens", "words"), ("ner tags", "tags", "ner", "pos tags", "upos")


def read_words(table: DataTable, name: str) -> list[list[str]]:
    rows = table.cells(name).to_pylist()
    for row, words in enumerate(rows):
        if not words or not all(isinstance(word, str) for word in words):
            raise InputError(f'{table.place(row)}: "{name}" is not a list of words. Fill it in, or remove the row.')
    return list(rows)


@dataclass(frozen=True, eq=False)
class Tags:
    values: NDArray[Any]  # of all rows, one after another: numbers or text
    starts: NDArray[np.int64]

    @staticmethod
    def read(table: DataTable, name: str, words: list[list[str]]) -> "Tags":
        column = table.cells(name)
        if not holds_lists(column):
            kinds = [isinstance(each, str) and each.startswith("[") for each in column.to_pylist()]
            raise InputError(
                f'{table.place([*kinds, False].index(False) % len(kinds))}: "{name}" is not a list with a tag for each '
                "word. Give every row one, all of words or all of numbers; for one label a row, join the words."
            )
        for row, (tags, own) in enumerate(zip(column.to_pylist(), words, strict=True)):
            if (count := sum(tag is not None for tag in tags or ())) != len(own) or len(tags) != count:
                raise InputError(f"{table.place(row)}: has {len(own)} words and {count} tags. Give each word one tag.")
        values = np.array(pc.list_flatten(column).to_pylist())
        if values.dtype.kind == "U":
            distinct, codes = np.unique(values, return_inverse=True)
            are_numbers = all(each.strip().removeprefix("-").isdecimal() and len(each) < 10 for each in distinct)
            values = np.array([int(each) if are_numbers else tidy(each) for each in distinct])[codes]
        elif (names := table.named_classes(name)) and values.min() >= 0 and values.max() < len(names):
            values = np.array(names)[values]
        return Tags(values, np.cumsum([0, *map(len, words)]))

    def of_row(self, row: int) -> NDArray[Any]:
        return self.values[self.starts[row] : self.starts[row + 1]]

    def digests(self) -> Labels:
        rows = (self.of_row(row).tolist() for row in range(len(self.starts) - 1))
        return Labels.of_digests(hash_texts(fold(" ".join(map(str, tags))) for tags in rows))
