"""A table's columns of words, and of their tags."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.errors import InputError
from ic_tool.core.hashing import hash_texts
from ic_tool.data.row_columns import distinct_cells
from ic_tool.data.tables.table import DataTable, holds_lists
from ic_tool.tasks.labels import NO_CLASS_LABEL, Labels, fold, tidy
from ic_tool.tasks.tag_schemes import NO_TAG

USUAL_WORDS, USUAL_TAGS = ("tokens", "words"), ("ner tags", "tags", "ner", "pos tags", "upos")


def read_words(table: DataTable, name: str) -> list[list[str]]:
    rows = table.cells(name).to_pylist()
    for row, words in enumerate(rows):
        if not words or not isinstance(words, list) or not all(isinstance(word, str) for word in words):
            raise InputError(f'{table.place(row)}: "{name}" is not a list of words. Fill it in, or remove the row.')
    return list(rows)


@dataclass(frozen=True, eq=False)
class Tags:
    numbers: NDArray[Any]  # of all rows, one after another: as they are stored, or places among the `names`
    names: tuple[str, ...]  # if the tags have any
    starts: NDArray[np.int64]
    none: tuple[int, ...]  # beside names, the numbers of a word with no tag

    @staticmethod
    def read(table: DataTable, name: str, words: list[list[str]], ignored: tuple[int, ...]) -> "Tags":
        tags, starts = _flattened(table, name, words), np.cumsum([0, *map(len, words)])
        if not isinstance(tags[0], str):
            numbers, names = (
                np.array(tags, dtype=np.int64 if isinstance(tags[0], int) else None),
                table.named_classes(name),
            )
            none = (NO_CLASS_LABEL, *ignored)
            if names and (strays := ~np.isin(numbers, (*range(len(names)), *none))).any():
                row, value = int(np.searchsorted(starts, strays.argmax(), "right")) - 1, numbers[strays][0]
                raise InputError(
                    f"{table.place(row)}: tag {value} is not one of the data's own (0 to {len(names) - 1}). If it "
                    f"marks a word with no tag, pass --ignore {value}."
                )
            return Tags(numbers.astype(np.int64) if names else numbers, names, starts, none)
        distinct, codes = distinct_cells(np.array(tags, dtype=object))
        written = [tidy(each) for each in distinct]
        if all(re.fullmatch(r"-?\d{1,9}", each) for each in written):
            return Tags(np.array([*map(int, written)], dtype=np.int64)[codes], (), starts, ())
        no_tag = {"", *map(str, ignored)}
        places = {word: place for place, word in enumerate(sorted({*written} - no_tag))}
        return Tags(np.array([places.get(each, -1) for each in written])[codes], (*places,), starts, (-1,))

    def of_row(self, row: int) -> NDArray[Any]:
        numbers = self.numbers[self.starts[row] : self.starts[row + 1]]
        if not self.names:
            return numbers
        return np.array([NO_TAG if each in self.none else self.names[each] for each in numbers.tolist()])

    def named(self, *, ordered: bool) -> Labels | None:
        """As the labels of so many rows."""
        if not self.names:
            return None
        return Labels(self.numbers[~np.isin(self.numbers, self.none), None], self.names, ordered=ordered)

    def digests(self) -> Labels:
        """Row ids rest on these, so they stay as they are: by name only if every number has one."""
        is_named = bool(self.names) and 0 <= self.numbers.min() <= self.numbers.max() < len(self.names)
        spelt = self.names.__getitem__ if is_named else str
        rows = (row.tolist() for row in np.split(self.numbers, self.starts[1:-1]))
        return Labels.of_digests(hash_texts(fold(" ".join(map(spelt, tags))) for tags in rows))


def _flattened(table: DataTable, name: str, words: list[list[str]]) -> list[Any]:
    rows = table.cells(name).to_pylist()
    if not holds_lists(table.cells(name)):
        kinds = [isinstance(each, str) and each.startswith("[") for each in rows]
        raise InputError(
            f'{table.place([*kinds, False].index(False) % len(kinds))}: "{name}" is not a list with a tag for each '
            "word. Give every row one, all of words or all of numbers; for one label a row, join the words."
        )
    for row, (tags, own) in enumerate(zip(rows, words, strict=True)):
        if (count := sum(tag is not None for tag in tags or ())) != len(own) or len(tags) != count:
            raise InputError(f"{table.place(row)}: has {len(own)} words and {count} tags. Give each word one tag.")
        if not isinstance(tags[0], str | int | float):
            raise InputError(f'{table.place(row)}: "{name}" is not a plain list. Give each word one name or number.')
    return [tag for tags in rows for tag in tags]
