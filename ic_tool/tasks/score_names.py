"""The classes that columns of scores are named after, as in p_dog, dog_prob or P(dog)."""

import os
import re
from collections.abc import Iterator, Sequence

from ic_tool.tasks.class_names import class_places
from ic_tool.tasks.labels import fold

_EDGE = re.compile(r"(?<=[\W_])|(?=[\W_])|(?<=\D)(?=\d)|(?<=\d)(?=\D)|(?<=[a-z])(?=[A-Z])")


def words_of(name: str) -> list[str]:
    return [fold(word) for word in _EDGE.split(name) if word.isalnum()]


def stems(columns: Sequence[str]) -> tuple[str, ...]:
    """Without the whole words that all of them start or end with."""
    return next(_shortenings(columns, whole_words=True))


def classes_named_by(columns: Sequence[str], classes: tuple[str, ...]) -> tuple[str, ...] | None:
    """One for each column, if each of `classes` is among them. A lone column names the second of two."""
    if len(columns) == 1 and len(classes) == 2:
        named = [each for each in classes if f" {' '.join(words_of(each))} " in f" {' '.join(words_of(columns[0]))} "]
        named = [each for each in named if len(each) == max(map(len, named))]  # p_not_spam names no "spam"
        return (*(each for each in classes if each != named[0]), named[0]) if len(named) == 1 else None
    for whole_words in (True, False) if classes and len(columns) > 1 else ():
        for names in _shortenings(columns, whole_words):
            if (class_places(classes, names) >= 0).all():
                return names
    return None


def _shortenings(columns: Sequence[str], whole_words: bool) -> Iterator[tuple[str, ...]]:
    """The shortest first."""
    start, end = (
        len(os.path.commonprefix([name[::step] for name in columns]))  # noqa: RUF071 (these are no paths)
        for step in (1, -1)
    )
    shortest = min(map(len, columns))
    for before in range(min(start, shortest - 1), -1, -1):
        for after in range(min(end, shortest - before - 1), -1, -1):
            if not whole_words or all(_is_edge(name, before) and _is_edge(name, len(name) - after) for name in columns):
                yield tuple(name[before : len(name) - after] for name in columns)


def _is_edge(name: str, place: int) -> bool:
    return place in (0, len(name)) or _EDGE.match(name, place) is not None
