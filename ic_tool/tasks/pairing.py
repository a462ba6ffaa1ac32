"""Saying so where the data's classes or columns are paired with a model's by position, for want of equal names."""

from collections.abc import Iterator, Sequence

from ic_tool.core.errors import listing
from ic_tool.core.messages import Doubt, Message, doubt, note
from ic_tool.tasks.class_names import abbreviated_places, class_places
from ic_tool.tasks.labels import fold


def is_reordering(columns: tuple[str, ...], names: tuple[str, ...]) -> bool:
    return sorted(class_places(names, columns).tolist()) == list(range(len(columns)))


def describe_numbers(place: str, words: tuple[str, ...], names: tuple[str, ...]) -> Iterator[Message]:
    """For data that numbers and names its classes."""
    remedy = "pass --classes with the data's names in the model's order"
    return _describe(f"{place}: its classes", words, names, abbreviated_places(words, names), remedy)


def describe_columns(place: str, columns: tuple[str, ...], names: tuple[str, ...]) -> Iterator[Message]:
    """For a column of labels for each output."""
    if len(columns) != len(names) or is_reordering(columns, names):
        return iter(())
    found = {index: at for index, at in enumerate(class_places(columns, names).tolist()) if at >= 0}
    likely = abbreviated_places(columns, names) | found
    return _describe(f"{place}: its target columns", columns, names, likely, "give --target in the model's order")


def _describe(
    subject: str, words: Sequence[str], names: Sequence[str], likely: dict[int, int], remedy: str
) -> Iterator[Message]:
    pairs = [f'"{word}" is "{name}"' for word, name in zip(words, names, strict=False) if fold(word) != fold(name)]
    if not pairs or all(name.isdecimal() for name in names):
        return
    fact = f"{subject} are not named like the model's, so they are paired by position: {listing(pairs, 4)}."
    moved = [(words[index], names[at]) for index, at in likely.items() if index != at]
    if moved and 10 * len(moved) > len(likely):  # among many names, a few start alike by chance
        yield doubt(Doubt.LABELS, f'{fact} But "{moved[0][0]}" looks like "{moved[0][1]}". If so, {remedy}.')
    else:
        yield note(f"{fact} If that is wrong, {remedy}.")
