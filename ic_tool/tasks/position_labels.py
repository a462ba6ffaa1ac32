"""Labels at each pixel or token: which task they pose, and the class of each position."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ic_tool.core.choices import Activation, Task
from ic_tool.core.errors import InputError, listing
from ic_tool.core.messages import Doubt
from ic_tool.core.model_facts import ModelFacts
from ic_tool.core.predictions import Labelling
from ic_tool.tasks.choose_task import suited_task
from ic_tool.tasks.class_names import class_places
from ic_tool.tasks.labels import Labels, spell
from ic_tool.tasks.naming import ClassNamer
from ic_tool.tasks.position_values import are_values, position_values
from ic_tool.tasks.tag_schemes import NO_TAG, converted
from ic_tool.tasks.targets import class_numbers, unknown_label

IGNORED, _NO_CLASS = -1, -2
_WHITE = 255


@dataclass
class TagList:
    """All the tags of a source, as the labels of as many rows."""

    name: str
    labels: Labels

    def place(self, position: int) -> str:
        return self.name


def label_positions(
    namer: ClassNamer,
    task: Task | None,
    facts: ModelFacts,
    outputs: int,
    activation: Activation,
    maps: Sequence[NDArray[Any]],
    ignored: tuple[int, ...],
) -> Labelling:
    """`maps` are the labels of a few rows."""
    first, is_stated = _without_spare_axes(maps[0], facts.position_axes), task is not None
    blank = Labelling(
        Task.REGRESSION, (), ignored=ignored, position_axes=facts.position_axes, classes_last=facts.classes_last
    )
    if task is Task.REGRESSION or (task is None and activation is Activation.NONE and _are_quantities(first)):
        names = tuple(f"target {each}" for each in range(outputs)) if outputs > 1 else ("target",)
        return replace(blank, names=names)
    if (task := suited_task(namer, task, outputs)) is None:
        has_channels, axis = first.ndim > facts.position_axes, _class_axis(first, outputs, facts.classes_last)
        task = Task.BINARY if outputs == 1 else Task.MULTILABEL if has_channels else Task.MULTICLASS
        if activation in (Activation.SOFTMAX, Activation.LOG_SOFTMAX):
            task = Task.MULTICLASS
        elif task is Task.MULTILABEL and activation is Activation.NONE and (np.count_nonzero(first, axis) == 1).all():
            raise InputError(
                f"{namer.place}: the labels could be one-hot classes (multiclass) or separate yes-or-no labels "
                '(multilabel). Say which with --task, or with "task" in a spec.'
            )
    names = namer.names([each.labels for each in namer.sources] or [Labels.blank(1)], task, outputs)
    labelling = replace(blank, task=task, names=names, is_stated=is_stated)
    if first.dtype.kind in "iuf" and _takes_white(labelling) and any((each == _WHITE).any() for each in maps):
        namer.messages.note(f"{namer.place}: a label of {_WHITE} is read as 1. If it marks none, pass --ignore 255.")
    if len(names) == 2 and _WHITE in ignored and all(np.isin(each, (0, _WHITE)).all() for each in maps):
        namer.messages.doubt(
            Doubt.LABELS,
            f"{namer.place}: its masks hold only 0 and {_WHITE}, and {_WHITE} is ignored, so one class is left. "
            'If that is the foreground, pass --ignore none, or remove "ignore" from the spec.',
        )
    return labelling


def position_targets(place: str, values: NDArray[Any], labelling: Labelling) -> Tensor:
    """(labels, *positions): each position's class, or IGNORED. Only a multilabel model has several labels."""
    values = converted(values, labelling.tag_scheme)
    values, outputs = _without_spare_axes(values, labelling.position_axes), len(labelling.names)
    axis = _class_axis(values, outputs, labelling.classes_last)
    is_multilabel, has_channels = labelling.task is Task.MULTILABEL, values.ndim == labelling.position_axes + 1
    if values.ndim != labelling.position_axes and not (has_channels and values.shape[axis] == outputs):
        raise InputError(
            f"{place}: its labels have the shape {values.shape}, but the model's positions have "
            f"{labelling.position_axes} axes. Give one class at each position, or a 0 or 1 for each output."
        )
    if are_values(values, labelling):
        return position_values(place, np.moveaxis(values, axis, 0) if has_channels else values[None], labelling)
    if not has_channels:
        classes = _classes(place, values, labelling, labelling.names)[None]
        if not is_multilabel:
            return classes
        return (classes == torch.arange(outputs).view(-1, *[1] * values.ndim)).long().where(classes >= 0, IGNORED)
    flags = _classes(place, np.moveaxis(values, axis, 0), labelling, ("0", "1"))
    if is_multilabel:
        return flags
    if ((counts := (flags == 1).sum(0)) > 1).any():
        raise InputError(f"{place}: a position has several classes. If that is meant, pass --task multilabel.")
    return flags.argmax(0).where(counts == 1, IGNORED)[None]


def _classes(place: str, values: NDArray[Any], labelling: Labelling, names: tuple[str, ...]) -> Tensor:
    codes: NDArray[Any]
    if values.dtype.kind in "ub" and values.itemsize == 1:
        distinct, codes = np.arange(256), values.astype(np.uint8)  # sorting a large mask would be slow
    else:
        distinct, codes = np.unique(values, return_inverse=True)
    if distinct.dtype.kind in "US":
        table = class_places(tuple(distinct.astype(str).tolist()), names).copy()
        table[table < 0] = _NO_CLASS
        table[distinct.astype(str) == NO_TAG] = IGNORED
    else:
        matches = distinct[:, None] == class_numbers(names) + labelling.first_label
        table = np.where(matches.any(1), matches.argmax(1), _NO_CLASS)
        if len(names) == 2 and (table[distinct == _WHITE] == _NO_CLASS).all() and not (values == 1).any():
            table[distinct == _WHITE] = 1
        table[np.isin(distinct, (*labelling.ignored, *range(labelling.first_label))) | np.isnan(distinct)] = IGNORED
    classes = table[codes].reshape(values.shape)
    if classes.min(initial=0) == _NO_CLASS:
        raise InputError(f"{place}: {_no_class(np.unique(values[classes == _NO_CLASS]), labelling, names)}")
    return torch.from_numpy(classes)


def _no_class(strays: NDArray[Any], labelling: Labelling, names: tuple[str, ...]) -> str:
    if isinstance(value := strays[-1], str):
        return unknown_label(value, labelling)
    numbers = class_numbers(names) + labelling.first_label
    expected = f"{numbers[0]:g} to {numbers[-1]:g}" if (np.diff(numbers) == 1).all() else listing(names)
    remedy = f"If it marks positions with no label, pass --ignore {spell(value)}. " * (len(strays) == 1) + (
        "If each class has a grey level, list those in the model's order in a spec, as `classes: [0, 128, 255]`."
    )
    is_next = names == labelling.names and numbers[0] == 0 and strays[0] == numbers[-1] + 1
    if is_next and set(strays[1:]) <= {_WHITE}:
        value, remedy = strays[0], _counting_from_one(len(names), (*labelling.ignored, *strays[1:]))
    if (strays % 1).any():
        remedy = "Give each position a class's number, not divided by 255. For soft labels or quantities, pass --task."
    elif len(strays) > len(names):
        remedy = "Smooth resizing and JPEG leave such values. Save the mask again from its source, as PNG."
    return f"has the label {spell(value)}, which is not one of the model's classes ({expected}). {remedy}"


def _are_quantities(values: NDArray[Any]) -> bool:
    """Fractions from 0 to 1 may be soft labels, and those of a mask that was resized lie among whole numbers."""
    if values.dtype.kind != "f" or not len(finite := values[np.isfinite(values)]):
        return False
    return bool((finite % 1 > 0).mean() > 0.5 and (finite.min() < 0 or finite.max() > 1))


def _counting_from_one(count: int, void: Sequence[float]) -> str:
    """A label just past the last class is the last class itself in some sets (ADE20K), and void in others (CamVid)."""
    classes = ",".join(map(str, range(1, count + 1)))
    others = "".join(f",{spell(each)}" for each in void if each > 0)
    return (
        f"If the masks count the classes from 1, pass --classes {classes} --ignore 0{others}. "
        f"Only if {count} is no class, and marks positions with no label, pass --ignore {count}{others}."
    )


def _takes_white(labelling: Labelling) -> bool:
    is_flag = len(labelling.names) == 2 or labelling.task is Task.MULTILABEL
    return is_flag and _WHITE not in labelling.ignored and str(_WHITE) not in labelling.names


def _without_spare_axes(values: NDArray[Any], axes: int) -> NDArray[Any]:
    while values.ndim > axes and 1 in (values.shape[0], values.shape[-1]):
        values = values[0] if values.shape[0] == 1 else values[..., 0]
    return values


def _class_axis(values: NDArray[Any], outputs: int, last: bool) -> int:
    """As in the model's output, unless the sizes say otherwise."""
    return next((axis for axis in ((-1, 0) if last else (0, -1)) if values.shape[axis:][:1] == (outputs,)), 0)
