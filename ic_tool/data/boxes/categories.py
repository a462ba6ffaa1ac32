"""Which of the data's categories each of a detector's classes is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.errors import InputError, listing, suggestion
from ic_tool.core.messages import Messages
from ic_tool.data.boxes.source import BoxSource
from ic_tool.tasks.class_names import AMBIGUOUS, class_places
from ic_tool.tasks.labels import tidy

_NAME_THEM = "--classes lists the model's classes in its own order, by the data's names."


@dataclass(frozen=True)
class Outputs:
    """What a detector says of its classes."""

    model: str
    count: int
    first: int = 0  # those before it stand for the background
    names: tuple[str, ...] | None = None
    counts_by_id: bool = False  # trained on COCO's JSON, its class numbers are usually the categories' ids


def number_categories(sources: Sequence[BoxSource], outputs: Outputs) -> tuple[str, ...]:
    """The names of all splits' categories. Each source learns where its own stand among those."""
    if len({each.categories is None for each in sources}) > 1:
        raise InputError(f"{sources[0].name} and {sources[1].name}: only one names its categories. Give both alike.")
    if sources[0].categories is None:
        numbers = range(outputs.first, outputs.count)
        for source in sources:
            source.places = {number: place for place, number in enumerate(numbers)}
            if unknown := sorted(source.first_objects.keys() - set(numbers)):
                raise InputError(
                    f"{source.first_objects[unknown[0]]}: has the label {unknown[0]}, but the classes of "
                    f"{outputs.model} run from {numbers[0]} to {numbers[-1]}. Give the labels that it was trained with."
                )
        return tuple(outputs.names[each] if outputs.names else str(each) for each in numbers)
    places = dict[str, int]()
    for source in sources:
        own = _categories(source)
        source.places = {number: places.setdefault(tidy(name), len(places)) for number, name in own.items()}
        used = [source.places[number] for number in source.first_objects]
        if len(set(used)) < len(used):
            raise InputError(
                f'{source.name}: two categories are named "{[*places][max(used, key=used.count)]}". Rename one.'
            )
    return tuple(places)


def categories_of_classes(
    sources: Sequence[BoxSource], names: Sequence[str], outputs: Outputs, messages: Messages
) -> NDArray[np.int64]:
    """For each of the model's class numbers, a place among the `names`, or -1."""
    found = np.full(outputs.count, -1)
    if sources[0].categories is None:
        if outputs.count - outputs.first != len(names):
            raise InputError(f"{outputs.model}: has other classes than the model that it is compared with.")
        return np.arange(outputs.count) - outputs.first
    classes = (
        class_places(tuple(names), outputs.names)
        if outputs.names
        else _by_number(sources, len(names), outputs, messages)
    )
    for source in sources:
        for number, place in source.first_objects.items():
            name, own = names[source.places[number]], classes[source.places[number]]
            if own < outputs.first:
                fault = "fits several classes" if own == AMBIGUOUS else "is no class"
                raise InputError(
                    f'{place}: its category, "{name}", {fault} of {outputs.model}. '
                    f"{suggestion(name, outputs.names or ())} {_NAME_THEM}"
                )
            if found[own] not in (-1, source.places[number]):
                raise InputError(
                    f'{place}: "{name}" and "{names[found[own]]}" are one class of {outputs.model}. Merge them.'
                )
            found[own] = source.places[number]
    for category, own in enumerate(classes):  # with no objects, so that every detection of them is wrong
        if own >= outputs.first and found[own] < 0:
            found[own] = category
    return found


def _by_number(sources: Sequence[BoxSource], count: int, outputs: Outputs, messages: Messages) -> NDArray[np.int64]:
    """For a model that has no names."""
    numbers, classes = dict[int, int](), outputs.count - outputs.first
    for source in sources:
        for number, place in source.places.items():
            if numbers.setdefault(place, number) != number:
                raise InputError(f"{source.name}: numbers its categories unlike {sources[0].name}. {_NAME_THEM}")
    ids = np.array([numbers[place] for place in range(count)])
    used = [number for source in sources for number in source.first_objects] or [outputs.first]
    are_ids = sources[0].numbers_are_ids and outputs.first <= min(used) and max(used) < outputs.count
    if are_ids and (outputs.counts_by_id or count != classes):
        found, how = np.where(ids < outputs.count, ids, -1), "the categories' ids"
    elif count == classes or (outputs.counts_by_id and count == outputs.count - 1):
        found, how = ids.argsort().argsort() + outputs.count - count, "the categories in order"
    else:
        raise InputError(
            f"{outputs.model}: has {classes:,} classes and no names for them, and {sources[0].name} has {count:,} "
            f"categories. {_NAME_THEM}"
        )
    own = _categories(sources[0])
    pairs = [f'{found[sources[0].places[number]]} is "{name}"' for number, name in own.items() if number in used]
    messages.note(f"{outputs.model}: names no classes, so they are taken as {how}: {listing(pairs, 3)}.", "classes")
    return found


def _categories(source: BoxSource) -> Mapping[int, str]:
    assert source.categories is not None
    return source.categories
