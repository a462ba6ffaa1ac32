"""Finding a label among a model's classes: by name, by one of its synonyms, by ImageNet's wnid, or by number."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from ic_tool.tasks.labels import fold, tidy

UNKNOWN, AMBIGUOUS = -1, -2
IMAGENET_CLASSES = 1000
_FEWEST_LETTERS = 3
_WNID = re.compile(r"n\d{8}\b")


@lru_cache(maxsize=16)
def class_places(words: tuple[str, ...], names: tuple[str, ...]) -> NDArray[np.int64]:
    """Where each word stands among the names. The closest kind of match decides, so "a" is never taken for "A"."""
    places = np.full(len(words), UNKNOWN)
    synonyms = [[_loose(part) for part in name.split(",")] for name in names]
    _match(places, words, tidy, ([tidy(name)] for name in names))
    _match(places, words, fold, ([fold(name)] for name in names))
    _match(places, words, _loose, ([_loose(name)] for name in names))
    _match(places, words, _loose, (each[:1] for each in synonyms))
    _match(places, words, _loose, synonyms)
    if (places == UNKNOWN).any() and _in_imagenet_order(names):
        _match(
            places,
            words,
            _wnid_or_name,
            ([wnid, _loose(", ".join(rest)), *map(_loose, rest)] for wnid, *rest in _imagenet()),
        )
    if (places == UNKNOWN).all() and are_numbers(words, len(names)) and not all(name.isdecimal() for name in names):
        places[:] = [int(word) for word in words]
    places.flags.writeable = False
    return places


def numbered_places(words: tuple[str, ...], names: tuple[str, ...]) -> NDArray[np.int64] | None:
    """For data that numbers and names its classes: where each stands among a model's. None: at its own number.

    Numbers decide only where no name says otherwise.
    """
    places = class_places(words, names)
    is_found = places >= 0
    is_partial = len(np.unique(places[is_found])) < len(words) == len(names)
    is_in_place = (places == np.arange(len(words)))[is_found].all()
    if is_partial and (is_in_place or all(map(_in_imagenet_order, (words, names)))):
        return None
    return places if is_found.any() else None


def abbreviated_places(words: Sequence[str], names: Sequence[str]) -> dict[int, int]:
    """By a word's place, that of the one name which starts like it, as NEGATIVE does like neg."""
    starts = defaultdict(list)
    for place, name in enumerate(map(_loose, names)):
        starts[name[:_FEWEST_LETTERS]].append((place, name))
    found = {}
    for index, word in enumerate(map(_loose, words)):
        alike = [at for at, name in starts[word[:_FEWEST_LETTERS]] if name.startswith(word) or word.startswith(name)]
        if len(alike) == 1 and len(word) >= _FEWEST_LETTERS:
            found[index] = alike[0]
    return found


def are_numbers(words: Iterable[str], count: int) -> bool:
    """Whether each is the place of one of so many classes."""
    return all(word.isdecimal() and len(word) < 10 and int(word) < count for word in words)


def imagenet_names() -> tuple[str, ...]:
    return tuple(first for _, first, *_ in _imagenet())


def _match(
    places: NDArray[np.int64], words: Sequence[str], key: Callable[[str], str], keys_of_classes: Iterable[Iterable[str]]
) -> None:
    """Fill in the places that are still unknown."""
    if not (places == UNKNOWN).any():
        return
    found = defaultdict(set)
    for place, keys in enumerate(keys_of_classes):
        for each in keys:
            found[each].add(place)
    for index in np.flatnonzero(places == UNKNOWN).tolist():
        if matches := found.get(key(words[index])):
            places[index] = min(matches) if len(matches) == 1 else AMBIGUOUS


def _loose(word: str) -> str:
    """As folders are named: golf_ball is "golf ball", and 007 is 7."""
    plain = fold(re.sub(r"(?<=\w)[_-](?=\w)", " ", word))
    return plain.lstrip("0") or "0" if plain.isdecimal() else plain


def _wnid_or_name(word: str) -> str:
    return wnid[0] if (wnid := _WNID.match(_loose(word))) else _loose(word)


def _in_imagenet_order(names: Sequence[str]) -> bool:
    """Libraries spell a few of the names in their own way, and give two classes the name "crane"."""
    if len(names) != IMAGENET_CLASSES:
        return False
    firsts = (_loose(name.split(",")[0]) for name in names)
    alike = sum(own in map(_loose, theirs) for own, theirs in zip(firsts, _imagenet(), strict=True))
    return alike >= 0.9 * IMAGENET_CLASSES


@cache
def _imagenet() -> list[list[str]]:
    """Each class's wnid, then its names."""
    lines = files(__package__).joinpath("imagenet_classes.txt").read_text("utf-8").splitlines()
    return [line.split(", ") for line in lines if not line.startswith("#")]
