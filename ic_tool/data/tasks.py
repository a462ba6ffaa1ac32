"""Which task the labels and the model's head point to. A few odd labels never change the answer."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.choices import Activation, Task
from ic_tool.core.errors import InputError
from ic_tool.data.labels import Labels, sum_to_one

NO_LABEL = (-1, -100, 255)  # what training code writes where an entry has none
_MOST_CLASSES_GUESSED = 100  # with no model to ask, more whole numbers than this may be a quantity
_FEW = 0.05  # of the rows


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
    if outputs == 1:
        return Task.BINARY if _are_two_classes(values) else Task.REGRESSION
    if (values != np.round(values)).any():
        return Task.REGRESSION
    return Task.MULTICLASS if values.max(initial=0) <= _MOST_CLASSES_GUESSED else _ask(place, "classes or quantities")


def _task_of_columns(place: str, labels: Labels) -> Task:
    values = labels.values[np.isfinite(labels.values)]
    if sum_to_one(labels.values).mean() >= 1 - _FEW:
        if np.isin(values, (0, 1)).mean() < 1 - _FEW / labels.values.shape[1]:
            return _ask(place, "class probabilities (multiclass) or quantities that sum to 1 (regression)")
        return _ask(place, "one-hot classes (multiclass) or separate yes-or-no labels (multilabel)")
    return Task.MULTILABEL if _are_two_classes(values) else Task.REGRESSION


def _are_two_classes(values: NDArray[np.number]) -> bool:
    distinct, counts = np.unique(values, return_counts=True)
    is_whole, is_flag = distinct == np.round(distinct), np.isin(distinct, (0, 1))
    if is_whole.all() and (2 * counts[is_flag].sum() > len(values) or np.isin(distinct, (0, 1, *NO_LABEL)).all()):
        return True
    commonest = np.argsort(-counts, kind="stable")[:2]
    others = len(values) - counts[commonest].sum()
    # A quantity that is mostly zero has no second value that outnumbers all the rest.
    stands_out = len(commonest) == 2 and others < counts[commonest[-1]] and others <= max(1, _FEW * len(values))
    return bool(stands_out and is_whole[commonest].all())


def _ask(place: str, doubt: str) -> Task:
    raise InputError(f'{place}: the labels could be {doubt}. Say which with --task, or with "task" in a spec.')
