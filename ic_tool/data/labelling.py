"""What a model's outputs stand for on this data: the task, and the classes in the model's order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ic_tool.core.choices import Activation, Task
from ic_tool.core.errors import InputError, listing
from ic_tool.core.messages import Messages
from ic_tool.data.labels import Labels, as_number, distinct, fold, spell
from ic_tool.data.source import Source

MOST_CLASSES = 1_000_000
_MOST_CLASSES_GUESSED = 100  # with no model to ask, more whole numbers than this may be a quantity


def infer_task(place: str, labels: Sequence[Labels], outputs: int | None, activation: Activation) -> Task:
    """Where a few labels spoil the likely task, that task is given: encoding the targets then names their rows."""
    first = labels[0]
    if activation in (Activation.SOFTMAX, Activation.LOG_SOFTMAX):
        return Task.MULTICLASS
    if activation is Activation.SIGMOID:
        return Task.BINARY if outputs == 1 else Task.MULTILABEL
    if any(each.sets for each in labels):
        return Task.MULTILABEL
    if first.values.shape[1] > 1:
        return _task_of_columns(place, first)
    if outputs is not None and outputs > 1:
        return Task.MULTICLASS
    if first.words:
        return Task.BINARY if outputs == 1 else Task.MULTICLASS
    values = np.concatenate([each.values[np.isfinite(each.values)] for each in labels])
    if (values != np.round(values)).any():
        return Task.REGRESSION
    if outputs == 1:
        return Task.BINARY if len(np.unique(values)) == 2 or _mostly_zero_or_one(values) else Task.REGRESSION
    return Task.MULTICLASS if values.max(initial=0) <= _MOST_CLASSES_GUESSED else _ask(place, "classes or quantities")


def _task_of_columns(place: str, labels: Labels) -> Task:
    values = labels.values[np.isfinite(labels.values)]
    if (values != np.round(values)).any() or not _mostly_zero_or_one(values):
        return Task.REGRESSION
    if (labels.values.sum(axis=1) == 1).all():
        return _ask(place, "one-hot classes (multiclass) or separate yes-or-no labels (multilabel)")
    return Task.MULTILABEL


def _mostly_zero_or_one(values: np.ndarray) -> bool:
    return 2 * int(np.isin(values, (0, 1)).sum()) > len(values)


def _ask(place: str, doubt: str) -> Task:
    raise InputError(f'{place}: the labels could be {doubt}. Say which with --task, or with "task" in a spec.')


@dataclass(frozen=True)
class ClassNamer:
    place: str
    sources: Sequence[Source]  # in the order of the labels
    spec_classes: tuple[str, ...] | None
    model_classes: tuple[str, ...] | None
    messages: Messages

    def names(self, labels: Sequence[Labels], task: Task, outputs: int | None) -> tuple[str, ...]:
        count = 2 if task is Task.BINARY else outputs
        known = self.model_classes if self.model_classes and count in (None, len(self.model_classes)) else None
        if task is Task.REGRESSION:
            return _column_names(labels[0], count, "target ") if labels[0].columns or not known else known
        if self.spec_classes:
            return self._from_spec(self.spec_classes, known, count)
        first = labels[0]
        if first.words and not (first.numbered and (first.sets or count not in (None, len(first.words)))):
            return self._from_words(labels, known, count)
        if first.values.shape[1] > 1 and not first.sets and task is not Task.BINARY:
            return known or _column_names(first, count, "")
        return known or tuple(map(str, range(count or self._count_numbered(labels))))

    def _from_spec(self, classes: tuple[str, ...], known: tuple[str, ...] | None, count: int | None) -> tuple[str, ...]:
        if count not in (None, len(classes)):
            raise InputError(
                f'{self.place}: "classes" lists {len(classes):,}, but the model tells {count:,} apart. '
                "List every class of the model, in its order."
            )
        theirs = [fold(name) for name in known or ()]
        for place, name in enumerate(classes):
            if fold(name) in theirs and theirs[place] != fold(name):
                raise InputError(
                    f'{self.place}: "classes" has "{name}" as class {place}, but the model has it as class '
                    f'{theirs.index(fold(name))}. Use the model\'s order ({listing(known or ())}), or remove "classes".'
                )
        return classes

    def _from_words(
        self, labels: Sequence[Labels], known: tuple[str, ...] | None, count: int | None
    ) -> tuple[str, ...]:
        words = all_words(labels)
        if known and {fold(word) for word in words} & {fold(name) for name in known}:
            return known
        if count is not None and len(words) > count:
            self._refuse_stray_label(labels, words, count)
        if count not in (None, len(words)):
            raise InputError(
                f"{self.place}: has {len(words):,} class{'es' * (len(words) != 1)} ({listing(words)}), but the model "
                f"tells {count:,} apart. Check that this is the model's data; if some classes have no rows, list them "
                'all under "classes" in a spec, in the model\'s order.'
            )
        if known and not labels[0].numbered and known != tuple(map(str, range(len(known)))):
            self.messages.warn(
                f"The data's classes ({listing(words, 4)}) are not named like the model's ({listing(known, 4)}), so "
                'they are paired in sorted order. Set "classes" in a spec to confirm or change that.'
            )
        elif all(word.isdecimal() for word in words) and list(words) != sorted(words, key=int):
            self.messages.warn(
                f"The classes are in text order ({listing(words, 4)}), as torchvision sorts folders. If the model "
                'counts them as numbers, set "classes" in a spec.'
            )
        elif not labels[0].numbered and list(words) != sorted(words, key=fold):
            self.messages.warn(
                f"The classes are sorted with capital letters first ({listing(words, 4)}), as torchvision and "
                'scikit-learn sort them. If the model has another order, set "classes" in a spec.'
            )
        return words

    def _refuse_stray_label(self, labels: Sequence[Labels], words: Sequence[str], count: int) -> None:
        """Where there are a few labels too many, the rarest is the likely slip."""
        if len(words) > 2 * count or any(each.sets or not each.words for each in labels):
            return
        rows = [np.array([fold(word) for word in each.words], dtype=object)[each.values[:, 0]] for each in labels]
        rarest, times = Counter(np.concatenate(rows)).most_common()[-1]
        split = next(split for split, each in enumerate(rows) if rarest in each)
        row = int((rows[split] == rarest).argmax())
        raise InputError(
            f'{self.sources[split].place(row)}: label "{labels[split].words[labels[split].values[row, 0]]}", on '
            f"{times:,} row{'s' * (times != 1)}, is the rarest of {len(words):,} classes ({listing(words)}), but the "
            f"model tells {count:,} apart. Mend the labels, or check that this is the model's data."
        )

    def _count_numbered(self, labels: Sequence[Labels]) -> int:
        numbers = [np.array([*map(as_number, each.words)]) if each.sets else each.values for each in labels]
        largest = max(float(each[np.isfinite(each)].max(initial=1)) for each in numbers)
        if largest >= MOST_CLASSES:
            raise InputError(
                f"{self.place}: label {spell(largest)} is past the limit of {MOST_CLASSES:,} classes. Number the "
                'classes from 0, or list them under "classes" in a spec.'
            )
        return int(largest) + 1


def all_words(labels: Sequence[Labels]) -> tuple[str, ...]:
    if all(each.words == labels[0].words for each in labels):
        return labels[0].words
    return distinct([word for each in labels for word in each.words])


def _column_names(labels: Labels, count: int | None, prefix: str) -> tuple[str, ...]:
    count = count or labels.values.shape[1]
    if len(labels.columns) == count:
        return labels.columns
    return ("target",) if count == 1 else tuple(f"{prefix}{place}" for place in range(count))
