"""A source's labels as it holds them, before any model says what they mean."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.errors import InputError
from ic_tool.core.hashing import Hashes, hash_numbers, hash_texts, hash_words

MOST_MEMBERSHIPS = 2**31
NO_LABEL = (-1, -100, 255)  # what training code writes where an entry has none
NO_CLASS_LABEL = -1  # what `datasets` writes in a ClassLabel
NO_WORD = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?")  # how a missing one is written
YES_AND_NO = {"false": 0, "no": 0, "true": 1, "yes": 1}


def fold(word: str) -> str:
    """The form in which names and labels are compared: letter case and stray spaces do not count."""
    return " ".join(unicodedata.normalize("NFKC", word).casefold().split())


def tidy(word: str) -> str:
    """Without the differences that cannot be seen."""
    return " ".join(unicodedata.normalize("NFC", word).split())


def sum_to_one(rows: NDArray[Any]) -> NDArray[np.bool_]:
    """Which rows are probabilities, but for rounding."""
    return np.asarray((np.abs(rows.sum(axis=1, dtype=np.float64) - 1) <= 0.02) & (rows >= 0).all(axis=1))


def as_number(word: str) -> float:
    """NaN if it is none."""
    try:
        return float(YES_AND_NO.get(fold(word), word))
    except ValueError:
        return np.nan


def name_key(name: str) -> str:
    """The form in which column names are compared: "Total Rooms" is total_rooms."""
    return fold(re.sub(r"[_\-\u200b\ufeff]", " ", name))


def spell(number: float) -> str:
    return str(int(number)) if float(number).is_integer() and abs(number) < 1e16 else repr(float(number))


@dataclass(frozen=True, eq=False)
class Labels:
    values: NDArray[Any]  # (rows, columns): numbers, or with `words`, places in them
    words: tuple[str, ...] = ()  # each spelling once, in the default order of the classes
    numbered: bool = False  # the places are the data's own class numbers, and the words only name them
    columns: tuple[str, ...] = ()  # the columns' names, where they have any
    ordered: bool = False  # the file itself gives the words' order
    sets: bool = False  # each row names any number of classes: `values` has a 0/1 column for each word
    per_position: bool = False  # each row has a mask or tags, and `values` has only a digest of them
    none: tuple[int, ...] = ()  # numbers that the file's own format keeps for a row with no label
    set_names: tuple[str, ...] = ()  # of the classes, where `sets` are of their numbers

    @staticmethod
    def of_digests(digests: Hashes) -> "Labels":
        return Labels((digests >> np.uint64(11)).astype(np.int64)[:, None], per_position=True)

    @staticmethod
    def blank(rows: int) -> "Labels":
        """For rows that have none."""
        return Labels(np.zeros((rows, 1), dtype=np.int64))

    @staticmethod
    def of_words(row_words: Sequence[str], order: Sequence[str] = ()) -> "Labels":
        words = tuple(dict.fromkeys([*map(tidy, order), *spellings(row_words)]))
        places = {word: place for place, word in enumerate(words)}
        codes = {word: places[tidy(word)] for word in set(row_words)}
        return Labels(
            np.array([codes[word] for word in row_words], dtype=np.int64)[:, None], words, ordered=bool(order)
        )

    @staticmethod
    def of_sets(place: str, row_sets: Sequence[Sequence[str]]) -> "Labels":
        words = spellings([word for each in row_sets for word in each])
        if len(row_sets) * len(words) > MOST_MEMBERSHIPS:
            raise InputError(
                f"{place}: {len(row_sets):,} rows of {len(words):,} different labels are past the limit of "
                f"{MOST_MEMBERSHIPS:,} pairs. Check that the target names the right column."
            )
        places = {word: column for column, word in enumerate(words)}
        present = np.zeros((len(row_sets), len(words)), dtype=np.uint8)
        for row, each in enumerate(row_sets):
            present[row, [places[tidy(word)] for word in each]] = 1
        return Labels(present, words, sets=True)

    @cached_property
    def has_fractions(self) -> bool:
        return not self.words and self.values.dtype.kind == "f" and bool(((self.values > 0) & (self.values < 1)).any())

    def are_named(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """Among numbered labels, some may stand for none."""
        return np.asarray((values >= 0) & (values < len(self.words)))

    def word_counts(self) -> dict[str, int]:
        if self.sets:
            counts = self.values.sum(axis=0)
        else:
            counts = np.bincount(self.values[self.are_named(self.values)], minlength=len(self.words))
        return dict(zip(self.words, counts.tolist(), strict=True))

    def hashes(self, rows: NDArray[np.int64] | slice = slice(None)) -> Hashes:
        values = self.values[rows]
        if not self.words or (self.numbered and not self.sets):
            return hash_words(hash_numbers(values))
        words = hash_texts(map(fold, self.words))
        return np.asarray(np.einsum("ij,j->i", values, words) if self.sets else words[values[:, 0]], dtype=np.uint64)


class Labelled(Protocol):
    """A source of rows, as far as its labels go."""

    name: str

    @property
    def labels(self) -> Labels: ...

    def place(self, position: int) -> str: ...


def spellings(words: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({tidy(word) for word in set(words)}))


def distinct(words: Sequence[str] | Mapping[str, int]) -> tuple[str, ...]:
    """Each word once, in its commonest spelling, sorted as torchvision and scikit-learn sort them."""
    counts = Counter[str]()
    for word, count in Counter(words).items():
        counts[tidy(word)] += count
    commonest: dict[str, str] = {}
    for word, _ in counts.most_common():
        commonest.setdefault(fold(word), word)
    # Where letter case varies by accident, it must not decide the order.
    return tuple(sorted(commonest.values(), key=fold if len(commonest) < len(counts) else None))
