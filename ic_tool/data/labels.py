"""A source's labels as it holds them, before any model says what they mean."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.errors import InputError
from ic_tool.data.hashing import Hashes, hash_numbers, hash_texts, hash_words

MOST_MEMBERSHIPS = 2**31
YES_AND_NO = {"false": 0, "no": 0, "true": 1, "yes": 1}


def fold(word: str) -> str:
    """The form in which names and labels are compared: letter case and stray spaces do not count."""
    return " ".join(unicodedata.normalize("NFKC", word).casefold().split())


def as_number(word: str) -> float:
    """NaN if it is none."""
    try:
        return float(YES_AND_NO.get(fold(word), word))
    except ValueError:
        return np.nan


def spell(number: float) -> str:
    return str(int(number)) if float(number).is_integer() and abs(number) < 1e16 else repr(float(number))


@dataclass(frozen=True, eq=False)
class Labels:
    values: NDArray[Any]  # (rows, columns): numbers, or with `words`, places in them
    words: tuple[str, ...] = ()  # in the default order of the classes
    numbered: bool = False  # the places are the data's own class numbers, and the words only name them
    columns: tuple[str, ...] = ()  # the columns' names, where they have any
    sets: bool = False  # each row names any number of classes: `values` has a 0/1 column for each word

    @staticmethod
    def of_words(row_words: Sequence[str]) -> "Labels":
        words = distinct(row_words)
        places = {fold(word): place for place, word in enumerate(words)}
        codes = {word: places[fold(word)] for word in set(row_words)}
        return Labels(np.array([codes[word] for word in row_words], dtype=np.int64)[:, None], words)

    @staticmethod
    def of_sets(place: str, row_sets: Sequence[Sequence[str]]) -> "Labels":
        words = distinct([word for each in row_sets for word in each])
        if len(row_sets) * len(words) > MOST_MEMBERSHIPS:
            raise InputError(
                f"{place}: {len(row_sets):,} rows of {len(words):,} different labels are past the limit of "
                f"{MOST_MEMBERSHIPS:,} pairs. Check that the target names the right column."
            )
        places = {fold(word): column for column, word in enumerate(words)}
        present = np.zeros((len(row_sets), len(words)), dtype=np.uint8)
        for row, each in enumerate(row_sets):
            present[row, [places[fold(word)] for word in each]] = 1
        return Labels(present, words, sets=True)

    def hashes(self, rows: NDArray[np.int64] | slice = slice(None)) -> Hashes:
        values = self.values[rows]
        if not self.words or (self.numbered and not self.sets):
            return hash_words(hash_numbers(values))
        words = hash_texts(map(fold, self.words))
        return np.asarray(np.einsum("ij,j->i", values, words) if self.sets else words[values[:, 0]], dtype=np.uint64)


def distinct(words: Sequence[str]) -> tuple[str, ...]:
    """Each word once, in its commonest spelling, sorted as torchvision and scikit-learn sort them."""
    counts = Counter[str]()
    for word, count in Counter(words).items():
        counts[" ".join(unicodedata.normalize("NFC", word).split())] += count
    spellings: dict[str, str] = {}
    for word, _ in counts.most_common():
        spellings.setdefault(fold(word), word)
    # Where letter case varies by accident, it must not decide the order.
    return tuple(sorted(spellings.values(), key=fold if len(spellings) < len(counts) else None))
