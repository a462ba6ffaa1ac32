"""Matching columns of scores with classes, and with a map's columns: by name wherever both have one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from ic_tool.commands.fold_decision import reordered_rule
from ic_tool.core.calibration import Calibration
from ic_tool.core.errors import InputError, listing
from ic_tool.core.head import Head
from ic_tool.core.messages import Doubt, Messages
from ic_tool.data.source import Source
from ic_tool.tasks.class_names import class_places
from ic_tool.tasks.labels import name_key
from ic_tool.tasks.score_names import classes_named_by, stems, words_of

_OPPOSITES = (("no", "yes"), ("false", "true"), ("neg", "pos"), ("negative", "positive"), ("0", "1"))


@dataclass(frozen=True)
class Order:
    classes: tuple[str, ...] | None  # of the map's outputs, where anything names them
    columns: tuple[int, ...] = ()  # as in SavedScores
    is_reversed: bool = False


def own_classes(source: Source) -> tuple[str, ...] | None:
    """As the columns name them. Numbered columns stand for numbered labels, in whatever order they are."""
    columns, labels = source.input_names(0), source.labels
    if named := classes_named_by(columns, labels.words or (stems(labels.columns) if labels.columns[1:] else ())):
        return named
    if (
        columns[1:]
        and labels.words
        and 2 * (class_places(labels.words, stems(columns)) >= 0).sum() >= len(labels.words)
    ):
        return stems(columns)  # and the labels that no column is named after are refused
    if len(columns) < 2 or labels.words or not all(each.isdecimal() for each in stems(columns)):
        return None
    ranks = torch.tensor([int(each) % 2**62 for each in stems(columns)]).argsort().argsort().tolist()
    return None if ranks == sorted(ranks) else tuple(map(str, ranks))


def order_for(name: str, known: Calibration, source: Source, stated: Sequence[str] | None, messages: Messages) -> Order:
    """`stated` are the classes that the user gave for the data's columns."""
    columns, fitted = tuple(source.input_names(0)), known.score_columns
    if columns and columns == fitted:
        return Order(known.classes or None)
    own = classes_named_by(columns, known.classes) or (None if stated is None else tuple(stated))
    if known.changes[0].new.width == 1:
        if own is None and fitted and columns:
            if not (is_reversed := _is_opposite(fitted[0], columns[0])) and name_key(fitted[0]) != name_key(columns[0]):
                text = f'{name}: was fitted on the column "{fitted[0]}", and "{columns[0]}" is taken for that.'
                # With labels, the checks show whether it is.
                messages.note(text) if source.is_labelled else messages.doubt(Doubt.COLUMNS, text)
            return Order(known.classes or None, is_reversed=is_reversed)
        places = _places(known.classes, own or ())
        return Order(known.classes or None, is_reversed=places == (1, 0))
    by_column = _places(stems(fitted), stems(columns)) if fitted and columns else None
    if places := by_column or _places(known.classes, own or ()):
        if list(places) != sorted(places):
            messages.note(f"{source.name}: its scores are in another order than {name} has them, and matched by name.")
        return Order(known.classes or None, places if list(places) != sorted(places) else ())
    if fitted and columns and not any(each.isdecimal() for each in (*stems(fitted), *stems(columns))):
        raise InputError(
            f"{name}: was fitted on the columns {listing(fitted)}, and {source.name} has {listing(columns)}. "
            "Give it the same scores, under those names."
        )
    if fitted or columns or known.classes:
        messages.note(f"{source.name}: its scores are matched with those of {name} by position.")
    return Order(known.classes or own_classes(source))


def in_order_of(classes: Sequence[str], scores: Calibration, name: str, messages: Messages) -> Calibration:
    """The map for a model that has its classes in that order."""
    named = scores.classes or (stems(scores.score_columns) if len(scores.score_columns) > 1 else ())
    if not (places := _places(tuple(classes), named)):
        if named and len(named) == len(classes):
            messages.note(
                f"{name}: its classes ({listing(named, 4)}) are matched with the model's ({listing(classes, 4)}) by "
                "position."
            )
        return scores
    if list(places) == sorted(places):
        return scores

    def moved(head: Head) -> Head:
        assert head.bias is not None
        order = list(places)
        return (
            Head(head.weight, -head.bias) if head.width == 1 else Head(head.weight[order][:, order], head.bias[order])
        )

    shares, threshold = scores.deployment.prior, scores.deployment.threshold
    deployment = replace(
        scores.deployment,
        prior=tuple(shares[each] for each in places) if isinstance(shares, tuple) else shares,
        threshold=threshold and 1 - threshold,
        decide=str(decision) if (decision := reordered_rule(scores, places, name, messages)) else None,
    )
    return replace(
        scores,
        changes=(replace(scores.changes[0], new=moved(scores.changes[0].new)),),
        deployment=deployment,
        threshold=scores.threshold and 1 - scores.threshold,
        decision=decision,
        labelling=scores.labelling and replace(scores.labelling, names=tuple(classes)),
        earlier=scores.earlier and in_order_of(classes, scores.earlier, name, Messages()),
    )


def _places(wanted: tuple[str, ...], among: tuple[str, ...]) -> tuple[int, ...] | None:
    """None unless they are the same names. Numbers that only count from 0 are names of nothing but numbers."""
    if not wanted or len(wanted) != len(among) or all(map(str.isdecimal, wanted)) != all(map(str.isdecimal, among)):
        return None
    places = tuple(class_places(wanted, among).tolist())
    return places if sorted(places) == list(range(len(among))) else None


def _is_opposite(fitted: str, column: str) -> bool:
    old, new = set(words_of(fitted)), set(words_of(column))
    gone, added = old - new, new - old
    return any(one in gone and other in added for pair in _OPPOSITES for one, other in (pair, pair[::-1]))
