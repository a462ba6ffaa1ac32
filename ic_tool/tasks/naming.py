"""Naming a model's outputs: its classes on this data, in its own order."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ic_tool.core.choices import Task
from ic_tool.core.errors import InputError, listing
from ic_tool.core.messages import Doubt, Messages
from ic_tool.tasks.class_names import (
    IMAGENET_CLASSES,
    UNKNOWN,
    are_numbers,
    class_places,
    imagenet_names,
    numbered_places,
)
from ic_tool.tasks.labels import NO_WORD, Labelled, Labels, as_number, distinct, fold, spell, spellings
from ic_tool.tasks.pairing import describe_columns, describe_numbers, is_reordering
from ic_tool.tasks.tag_schemes import schemes_of

MOST_CLASSES = 1_000_000


@dataclass(frozen=True)
class ClassNamer:
    place: str
    sources: Sequence[Labelled]  # in the order of the labels
    spec_classes: tuple[str, ...] | None
    model_classes: tuple[str, ...] | None
    messages: Messages

    def names(self, labels: Sequence[Labels], task: Task, outputs: int | None) -> tuple[str, ...]:
        count = 2 if task is Task.BINARY else outputs
        known = self.model_classes if self.model_classes and count in (None, len(self.model_classes)) else None
        first = labels[0]
        if task is Task.REGRESSION:
            if known and len(first.columns) > 1:
                self.messages.add(*describe_columns(self.place, first.columns, known))
            is_named = known and (not first.columns or is_reordering(first.columns, known))
            return known if known and is_named else _column_names(first, count, "target ")
        names = self._classes(labels, task, known, count)
        own = first.set_names if first.sets else first.words
        if first.numbered and own and numbered_places(own, names) is None:
            self.messages.add(*describe_numbers(self.place, own, names))
        elif first.words and not (first.numbered and first.sets):
            self._describe_matches(labels, names)
        elif len(first.columns) > 1:
            self.messages.add(*describe_columns(self.place, first.columns, names))
        return names

    def _classes(
        self, labels: Sequence[Labels], task: Task, known: tuple[str, ...] | None, count: int | None
    ) -> tuple[str, ...]:
        if self.spec_classes:
            return self._from_spec(self.spec_classes, known, count)
        first = labels[0]
        if first.words and not (first.numbered and first.sets):
            return self._from_words(labels, known, count)
        if first.set_names and not known and count in (None, len(first.set_names)):
            self._describe_order(first, first.set_names)
            return first.set_names
        if first.values.shape[1] > 1 and not first.sets and task is not Task.BINARY:
            return known or _column_names(first, count, "")
        return known or tuple(map(str, range(count or self._count_numbered(labels))))

    def _from_spec(self, classes: tuple[str, ...], known: tuple[str, ...] | None, count: int | None) -> tuple[str, ...]:
        if count not in (None, len(classes)):
            raise InputError(
                f'{self.place}: "classes" lists {len(classes):,}, but the model tells {count:,} apart. '
                "List every class of the model, in its order."
            )
        twice = {name for name, times in Counter(classes).items() if times > 1}
        if twice and np.isfinite([*map(as_number, classes)]).all():
            raise InputError(
                f'{self.place}: "classes" lists {min(twice)} twice, so that label would name two outputs. List it once.'
            )
        for place, (name, theirs) in enumerate(zip(classes, class_places(classes, known or ()), strict=True)):
            if 0 <= theirs != place and name not in twice and (name in (known or ()) or not name.isdecimal()):
                raise InputError(
                    f'{self.place}: "classes" has "{name}" as class {place}, but the model has it as class '
                    f'{theirs}. Use the model\'s order ({listing(known or ())}), or remove "classes".'
                )
        return classes

    def _from_words(
        self, labels: Sequence[Labels], known: tuple[str, ...] | None, count: int | None
    ) -> tuple[str, ...]:
        words = all_words(labels, count)
        if names := self._subset_of_the_model(words, known, count):
            return names
        if labels[0].numbered and known and len(known) == len(words) and not are_numbers(known, len(known)):
            self.messages.add(*describe_numbers(self.place, words, known))
            return words
        if labels[0].numbered and count not in (None, len(words)):
            self.messages.doubt(
                Doubt.LABELS,
                f"{self.place}: names {len(words):,} classes ({listing(words, 4)}), but the model tells {count:,} "
                "apart, so its labels are taken as the model's own numbers. To match them by name, list the model's "
                "with --classes.",
            )
            return known or tuple(map(str, range(count or 0)))
        if labels[0].numbered:
            self._describe_order(labels[0], words)
            return words
        self._check_missing_marks(labels, words, count)
        spelt = Counter(map(fold, words))
        if twins := [word for word in words if spelt[fold(word)] > 1]:
            self._doubt_guessed_class(
                f"{listing(twins, 4)} differ only in letter case, and are read as several classes"
            )
        if count is not None and len(words) > count:
            self._refuse_stray_label(labels, words, count)
        if count not in (None, len(words)):
            raise InputError(
                f"{self.place}: has {len(words):,} class{'es' * (len(words) != 1)} ({listing(words)}), but the model "
                f"tells {count:,} apart. Check that this is the model's data; if some classes have no rows, list them "
                "all with --classes, in the model's order."
            )
        if known and known != tuple(map(str, range(len(known)))):
            self.messages.doubt(
                Doubt.LABELS,
                f"The data's classes ({listing(words, 4)}) are not named like the model's ({listing(known, 4)}), so "
                "they are paired in that order. Pass --classes to confirm or change that.",
            )
        else:
            self._describe_order(labels[0], words)
        return words

    def _describe_order(self, labels: Labels, words: tuple[str, ...]) -> None:
        """Where the model has no names to match."""
        if words in (tuple(map(str, range(len(words)))), ("false", "true")):
            return
        order, remedy = listing(words, 4), "If the model has another order, pass --classes."
        if labels.ordered or labels.numbered:
            self.messages.note(f"The classes are in the order that the data stores ({order}). {remedy}")
        elif all(word.isdecimal() for word in words) and list(words) != sorted(words, key=int):
            self.messages.note(
                f"The classes are in text order ({order}), as torchvision sorts folders. If the model counts them as "
                "numbers, pass --classes."
            )
        else:
            capitals = " with capital letters first" * (list(words) != sorted(words, key=fold))
            self.messages.note(
                f"The classes are sorted{capitals} ({order}), as torchvision and scikit-learn sort them. {remedy}"
            )

    def _subset_of_the_model(
        self, words: tuple[str, ...], known: tuple[str, ...] | None, count: int | None
    ) -> tuple[str, ...] | None:
        """The model's classes, if the words can be found among them."""
        if known and (class_places(words, known) != UNKNOWN).any():
            return known
        if known or count is None or len(words) >= count:
            return None
        if are_numbers(words, count):
            return tuple(map(str, range(count)))
        if count == IMAGENET_CLASSES and 2 * (class_places(words, imagenet_names()) != UNKNOWN).sum() > len(words):
            self.messages.note(
                "The model has 1,000 outputs, which are taken to be ImageNet's classes in the usual order."
            )
            return imagenet_names()
        return None

    def _describe_matches(self, labels: Sequence[Labels], names: tuple[str, ...]) -> None:
        words = spellings(word for each in labels for word in each.words)
        classes = defaultdict(list)
        for word, place in zip(words, class_places(words, names).tolist(), strict=True):
            if place >= 0:
                classes[place].append(word)
        if merged := [" and ".join(f'"{word}"' for word in each) for each in classes.values() if len(each) > 1]:
            self.messages.note(f"{self.place}: these spellings are read as one class each: {listing(merged, 4)}.")
        are_spans = bool(schemes_of(names))  # their tags differ from scheme to scheme
        if len(classes) < len(names) and not are_spans and sum(map(len, classes.values())) == len(words):
            pairs = [f'"{each[0]}" is output {place}' for place, each in classes.items()]
            self.messages.note(
                f"{self.place}: has {len(classes):,} of the model's {len(names):,} classes ({listing(pairs, 5)}). "
                "The model still chooses among all of them."
            )

    def _check_missing_marks(self, labels: Sequence[Labels], words: Sequence[str], count: int | None) -> None:
        """A word such as NA is a class if the model has an output for it."""
        for word in (word for word in words if fold(word) in NO_WORD):
            if count == len(words):
                self._doubt_guessed_class(f'"{word}" is read as a class, not as a missing label')
            elif place := self._first_row(labels, word):
                raise InputError(
                    f'{place}: the label is "{word}". If it is missing, fill it in or remove the row; if that is a '
                    "class, list all the model's with --classes."
                )

    def _doubt_guessed_class(self, guess: str) -> None:
        self.messages.doubt(
            Doubt.LABELS,
            f"{self.place}: {guess}, since that gives the model's number of classes. Confirm or change that by listing "
            "them with --classes.",
        )

    def _first_row(self, labels: Sequence[Labels], word: str) -> str | None:
        for source, each in zip(self.sources, labels, strict=False):
            codes = [code for code, other in enumerate(each.words) if fold(other) == fold(word)]
            if len(
                rows := np.flatnonzero(each.values[:, codes].any(axis=1) if each.sets else np.isin(each.values, codes))
            ):
                return source.place(int(rows[0]))
        return None

    def _refuse_stray_label(self, labels: Sequence[Labels], words: Sequence[str], count: int) -> None:
        """Where there are a few labels too many, the rarest is the likely slip."""
        if len(words) > 2 * count or any(each.sets or not each.words for each in labels):
            return
        counts = Counter[str]()
        for word, times in _word_counts(labels).items():
            counts[fold(word)] += times
        rarest = min(words, key=lambda word: counts[fold(word)])
        times = counts[fold(rarest)]
        raise InputError(
            f'{self._first_row(labels, rarest) or self.place}: label "{rarest}", on '
            f"{times:,} row{'s' * (times != 1)}, is the rarest of {len(words):,} classes ({listing(words)}), but the "
            f"model tells {count:,} apart. Fix the labels, or check that this is the model's data."
        )

    def _count_numbered(self, labels: Sequence[Labels]) -> int:
        numbers = [np.array([*map(as_number, each.words)]) if each.sets else each.values for each in labels]
        largest = max(float(each[np.isfinite(each)].max(initial=1)) for each in numbers)
        if largest >= MOST_CLASSES:
            raise InputError(
                f"{self.place}: label {spell(largest)} is past the limit of {MOST_CLASSES:,} classes. Number the "
                "classes from 0, or list them with --classes."
            )
        return int(largest) + 1


def all_words(labels: Sequence[Labels], count: int | None = None) -> tuple[str, ...]:
    """Spellings that differ in letter case are one class, unless the model has an output for each: `count` in all."""
    counts = _word_counts(labels)
    merged = distinct(counts)
    if all(each.words == labels[0].words for each in labels) and (
        labels[0].numbered or len(counts) in (len(merged), count)
    ):
        return labels[0].words
    if stored := next((each.words for each in labels if each.ordered and len(each.words) == len(merged)), None):
        return stored
    return spellings(counts) if len(counts) == count else merged


def _word_counts(labels: Sequence[Labels]) -> Counter[str]:
    counts = Counter[str]()
    for each in labels:
        counts.update(each.word_counts() if each.words else {})
    return counts


def _column_names(labels: Labels, count: int | None, prefix: str) -> tuple[str, ...]:
    count = count or labels.values.shape[1]
    if len(labels.columns) == count:
        return labels.columns
    return ("target",) if count == 1 else tuple(f"{prefix}{place}" for place in range(count))
