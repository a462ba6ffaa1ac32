"""Which rows are fitted on, which select the method, and which give the figures and influence nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from ic_tool.core.choices import FitSplit, Split
from ic_tool.core.errors import InputError
from ic_tool.core.hashing import shuffle_keys
from ic_tool.data import copies
from ic_tool.data.dataset import Dataset
from ic_tool.data.rows import Rows


@dataclass(frozen=True, eq=False)
class Splits:
    list_train: Callable[[], Rows] | None  # None: there are no training rows to fit on
    validation: Rows | None
    test: Rows  # the rows reported on
    rule: str
    in_sample: bool = False
    test_is_validation: bool = False

    @cached_property
    def held_out(self) -> Rows:
        return self.test if self.validation is None or self.in_sample else Rows.join([self.validation, self.test])

    @cached_property
    def train(self) -> Rows | None:
        return self.list_train() if self.list_train else None


def plan_splits(
    dataset: Dataset,
    *,
    fit_split: FitSplit | None,
    seed: int,
    limit: int | None,
    held_out_ids: Tensor | None = None,
    uses_train: bool = True,
) -> Splits:
    """`held_out_ids` are the rows that training kept out of the training split. `uses_train` is of the method."""
    limited = partial(sample, count=limit, seed=seed)
    if fit_split is FitSplit.ALL:
        rows = Rows.join([limited(dataset.split(split)) for split in Split if split in dataset.given])
        return Splits(
            lambda: rows, rows, rows, "Fitted on every row given, and these figures are of the same.", True, True
        )

    list_train, held_out = _training_and_held_out(dataset, held_out_ids)
    if fit_split is FitSplit.TRAIN and list_train is None:
        raise InputError(
            f'{dataset.name}: has no training rows for --fit-split train. Add "train" to a spec, or drop the flag.'
        )
    if not held_out:
        if fit_split is FitSplit.VALIDATION:
            raise InputError(
                f"{dataset.name}: has no held-out rows for --fit-split validation. Add rows that the model was not "
                'trained on to the spec, as "validation" or "test".'
            )
        rows = limited(dataset.split(Split.TRAIN))
        return Splits(
            lambda: rows, None, rows, "Fitted on the training set, and these figures are of the same.", in_sample=True
        )

    if fit_split is FitSplit.VALIDATION:
        list_train = None
    start, use = ("Fitted on the training set. ", "select") if list_train and uses_train else ("", "fit and select")
    if len(held_out) == 1:
        ((name, rows),) = held_out
        validation, test = _halves(dataset.name, rows, seed)
        rule = f"{start}The {name} was split at random: half to {use} the method, half for these figures."
    else:
        (first, validation), (name, test) = held_out[-2:]
        rule = f"{start}The {first} was used to {use} the method, and the {name} for these figures."
    return Splits(list_train and (lambda: limited(list_train())), limited(validation), limited(test), rule)


def sample(rows: Rows, count: int | None, seed: int) -> Rows:
    """Seeded, and in the source's order. A larger count keeps the rows of a smaller one."""
    if count is None or count >= len(rows):
        return rows
    return rows.take(_draw(len(rows), count, seed, "sample"))


def _training_and_held_out(
    dataset: Dataset, held_out_ids: Tensor | None
) -> tuple[Callable[[], Rows] | None, list[tuple[str, Rows]]]:
    held_out = [
        (f"{split} set", dataset.split(split)) for split in (Split.VALIDATION, Split.TEST) if split in dataset.given
    ]
    list_train = partial(dataset.split, Split.TRAIN) if Split.TRAIN in dataset.given else None
    if held_out_ids is None or not len(held_out_ids) or (list_train is None and len(held_out) > 1):
        return list_train, held_out
    # A lone source is the training split too, if it holds the rows that were kept out of it.
    rows = list_train() if list_train else held_out[0][1]
    kept_out = among(rows.ids(), held_out_ids)
    if int(kept_out.sum()) < (1 if list_train else len(held_out_ids) / 2):
        return list_train, held_out
    others = held_out if list_train else []
    return (
        None if kept_out.all() else partial(rows.take, ~kept_out),
        [("set held out in training", rows.take(kept_out)), *others],
    )


def _halves(name: str, rows: Rows, seed: int) -> tuple[Rows, Rows]:
    if len(rows) < 2:
        raise InputError(f"{name}: one held-out row cannot be split. Give more, or pass --fit-split all.")
    first = _draw(len(rows), len(rows) // 2, seed, "halves")
    if rows.groups is not None:
        first = first[rows.groups]
        if first.all() or not first.any():
            first = rows.groups == 0
        if first.all():
            raise InputError(f"{name}: every held-out row is a copy of the first. Give rows that differ.")
    return rows.take(first), rows.take(~first)


def _draw(rows: int, count: int, seed: int, purpose: str) -> Tensor:
    """A mask that holds `count` of the rows."""
    keys = shuffle_keys(rows, seed, purpose)
    return torch.from_numpy(keys < np.partition(keys, count)[count])


def among(ids: Tensor, others: Tensor) -> Tensor:
    """Which of these row ids are among the others."""
    return torch.from_numpy(copies.among(ids.numpy(), others.numpy()))
