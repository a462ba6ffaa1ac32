"""Which task the labels and the model's head point to. A few odd labels never change the answer."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.choices import Activation, Task
from ic_tool.core.errors import InputError
from ic_tool.core.messages import Doubt, Messages
from ic_tool.core.predictions import Labelling
from ic_tool.tasks.labels import NO_LABEL, Labels, sum_to_one
from ic_tool.tasks.naming import ClassNamer, all_words

_MOST_CLASSES_GUESSED = 100  # with no model to ask, more whole numbers than this may be a quantity
_FEW = 0.05  # of the rows


def choose_labelling(namer: ClassNamer, task: Task | None, outputs: int | None, activation: Activation) -> Labelling:
    """`task` is the one that the user or the model states, if either does."""
    task = task or (Task.BINARY if namer.spec_classes and outputs == 1 else None)
    task, is_stated = suited_task(namer, task, outputs), task is not None
    labels = _labels(namer, outputs, task)
    if task is None:
        task = _infer_task(namer.place, labels, outputs, activation)
        if task is Task.MULTILABEL and labels[0].values.shape[1] == 1 and not any(each.sets for each in labels):
            namer.messages.doubt(
                Doubt.LABELS,
                f"{namer.place}: has one class a row, but the model ends in a sigmoid, so each class is scored as "
                "a yes-or-no label and accuracy is not top-1. --task multilabel confirms this.",
            )
    if task is not Task.REGRESSION and labels[0].has_fractions:
        namer.messages.note(f"{namer.place}: has soft labels, so each figure is its mean over labels drawn from them.")
    return Labelling(task, namer.names(labels, task, outputs), is_stated=is_stated)


def suits_activation(model: str, task: Task, activation: Activation, messages: Messages) -> bool:
    """False if the model's last step belongs to its predictions, and is not to be undone for logits."""
    implied = (Task.BINARY, Task.MULTILABEL) if activation is Activation.SIGMOID else (Task.MULTICLASS,)
    if activation is Activation.NONE or task in implied:
        return True
    if task is Task.MULTICLASS:
        messages.doubt(
            Doubt.MODEL,
            f"{model}: ends in a sigmoid, but as a multiclass model it is scored and calibrated by the softmax of its "
            "logits. Only its accuracy is that of its own outputs.",
        )
    elif task is not Task.REGRESSION:
        raise InputError(f"{model}: ends in a softmax, so it picks one class a row. Use --task multiclass.")
    return task is not Task.REGRESSION


def suited_task(namer: ClassNamer, task: Task | None, outputs: int | None) -> Task | None:
    """Two classes may have one logit or two."""
    if task is Task.BINARY and outputs == 2:
        namer.messages.note("The model has a logit for each of its two classes, so the task is reported as multiclass.")
        return Task.MULTICLASS
    if task is Task.MULTICLASS and outputs == 1:
        namer.messages.note("The model has one logit for its two classes, so the task is reported as binary.")
        return Task.BINARY
    if task is Task.BINARY and outputs not in (None, 1):
        raise InputError(
            f"{namer.place}: the task is given as binary, but the model has {outputs:,} outputs. "
            "Pass --task multilabel for a yes or no on each, or --task multiclass."
        )
    return task


def _labels(namer: ClassNamer, outputs: int | None, task: Task | None) -> list[Labels]:
    """Of as few splits as show every class: listing the training rows can take long."""
    labels: list[Labels] = []
    for source in namer.sources:
        labels.append(source.labels)
        if outputs is None:
            continue
        if len(all_words(labels)) >= max(2, outputs) if labels[0].words else task or outputs > 1:
            break
    return labels


def _infer_task(place: str, labels: Sequence[Labels], outputs: int | None, activation: Activation) -> Task:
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


def _ask(place: str, readings: str) -> Task:
    raise InputError(f'{place}: the labels could be {readings}. Say which with --task, or with "task" in a spec.')
