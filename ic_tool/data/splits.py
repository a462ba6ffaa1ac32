"""Which rows are fitted on, which select the method, and which give the figures and influence nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from ic_tool.core.calibration import TrainingRecord
from ic_tool.core.choices import FitSplit, Split
from ic_tool.core.errors import InputError
from ic_tool.core.hashing import shuffle_keys
from ic_tool.data import copies
from ic_tool.data.dataset import Dataset
from ic_tool.data.rows import Rows

_KEPT_OUT = "set held out in training"
_LEAST_SIDE = 0.2  # of the rows that a side should get


@dataclass(frozen=True, eq=False)
class Splits:
    list_train: Callable[[], Rows] | None  # None: there are no training rows to fit on
    validation: Rows | None
    test: Rows  # the rows reported on
    rule: str
    in_sample: bool = False
    test_is_validation: bool = False
    left_out: Rows | None = None  # later rows of the validation rows' groups
    are_alike: bool = False  # the validation and the test rows are random halves of one set
    are_new: bool = True  # to the model, as the user or its training record says
    for_rule: Rows | None = None  # that set a decision's thresholds, and nothing else

    @cached_property
    def held_out(self) -> Rows:
        return self.test if self.validation is None or self.in_sample else Rows.join([self.validation, self.test])

    @cached_property
    def never_fitted(self) -> Rows:
        """No training row may be a copy of these."""
        return Rows.join([self.held_out, self.for_rule]) if self.for_rule else self.held_out

    @cached_property
    def train(self) -> Rows | None:
        return self.list_train() if self.list_train else None


def plan_splits(
    dataset: Dataset,
    *,
    fit_split: FitSplit | None,
    seed: int,
    limit: int | None,
    trainings: Sequence[TrainingRecord] = (),
    uses_train: bool = True,
) -> Splits:
    """`trainings` say which rows they kept out of the training split. `uses_train` is of the method."""
    limited = partial(sample, count=limit, seed=seed)
    if fit_split is FitSplit.ALL:
        rows = Rows.join([limited(dataset.split(split)) for split in Split if split in dataset.given])
        rule = "Fitted on every row given, and these figures are of the same."
        return Splits(lambda: rows, rows, rows, rule, True, True, are_new=dataset.names_its_split)

    list_train, held_out = _training_and_held_out(dataset, trainings)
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
        validation, test, left_out = divide(dataset.name, rows, seed)
        rule = f"{start}The {name} was split at random: half to {use} the method, half for these figures."
        if rows.times is not None:
            cut = test.spell_time(int(cast(Tensor, test.times).argmin()))
            rule = (
                f"{start}The {name} was split by time: rows before {cut} to {use} the method, "
                "later ones for these figures."
            )
        if rows.group_ids is not None:
            rule += f" Each of its {rows.count_groups():,} groups stays on one side."
        if left_out:
            rule += f" Left out {len(left_out):,} later rows of groups that began earlier."
    else:
        (first, validation), (name, test) = held_out[-2:]
        left_out = None
        _require_earlier(first, validation, name, test)
        rule = f"{start}The {first} was used to {use} the method, and the {name} for these figures."
    if list_train and uses_train and test.times is not None:
        _require_earlier("training set", list_train(), "held-out rows that report", test)
    train, are_new = (
        list_train and (lambda: limited(list_train())),
        dataset.names_its_split or held_out[0][0] == _KEPT_OUT,
    )
    are_alike = len(held_out) == 1 and test.times is None
    return Splits(
        train, limited(validation), limited(test), rule, left_out=left_out, are_alike=are_alike, are_new=are_new
    )


def sample(rows: Rows, count: int | None, seed: int) -> Rows:
    """Seeded, and in the source's order. A larger count keeps the rows of a smaller one."""
    if count is None or count >= len(rows):
        return rows
    return rows.take(_draw(len(rows), count, seed, "sample"))


def _training_and_held_out(
    dataset: Dataset, trainings: Sequence[TrainingRecord]
) -> tuple[Callable[[], Rows] | None, list[tuple[str, Rows]]]:
    held_out = [
        (f"{split} set", dataset.split(split)) for split in (Split.VALIDATION, Split.TEST) if split in dataset.given
    ]
    list_train = partial(dataset.split, Split.TRAIN) if Split.TRAIN in dataset.given else None
    if not (recorded := min((len(each.validation_rows) for each in trainings), default=0)) or (
        list_train is None and len(held_out) > 1
    ):
        return list_train, held_out
    # A lone source is the training split too, if it holds the rows that were kept out of it.
    rows = list_train() if list_train else held_out[0][1]
    kept_out = rows.held_out_in(trainings)
    if int(kept_out.sum()) < (1 if list_train else recorded / 2):
        return list_train, held_out
    others = held_out if list_train else []
    return (
        None if kept_out.all() else partial(rows.take, ~kept_out),
        [(_KEPT_OUT, rows.take(kept_out)), *others],
    )


def divide(name: str, rows: Rows, seed: int, share: float = 0.5) -> tuple[Rows, Rows, Rows | None]:
    """About `share` of the rows, the earliest if they have times; the rest; and any that can go with neither."""
    if len(rows) < 2:
        raise InputError(f"{name}: one held-out row cannot be split. Give more, or pass --fit-split all.")
    require_several_groups(name, rows)
    if rows.times is not None:
        return _by_time(name, rows, rows.times, share)

    first = _draw(len(rows), int(len(rows) * share), seed, "halves")
    if rows.group_ids is not None:  # by their ids, so that the order of the rows does not matter
        ids, codes = np.unique(rows.group_ids, return_inverse=True)
        first = _draw(len(ids), max(1, int(len(ids) * share)), seed, "halves")[torch.from_numpy(codes)]
    elif rows.copies is not None:
        first = first[rows.copies]
        if first.all() or not first.any():
            first = rows.copies == 0
        if first.all():
            raise InputError(f"{name}: every held-out row is a copy of the first. Give rows that differ.")
    return rows.take(first), rows.take(~first), None


def require_several_groups(name: str, rows: Rows) -> None:
    if rows.group_ids is not None and rows.count_groups() == 1:
        part = " on one side of the split" * (len(rows) < sum(map(len, rows.sources)))
        raise InputError(
            f'{name}: all {len(rows):,} rows{part} have one value of "{rows.sources[0].row_columns.group}", and one '
            "group says nothing about others. Check --group, or give rows of more groups."
        )


def _by_time(name: str, rows: Rows, times: Tensor, share: float) -> tuple[Rows, Rows, Rows | None]:
    """Equal times stay together. A group goes by its first row, so that the later side holds only new groups."""
    starts = times
    if rows.group_ids is not None and rows.groups is not None:
        starts = times.scatter_reduce(0, rows.groups, times, "amin")[rows.groups]
    cuts, counts = starts.unique(return_counts=True)
    before = (counts.cumsum(0) - counts) / len(rows)
    best = int((before - share).abs().argmin())
    if not _LEAST_SIDE * share <= before[best] <= 1 - _LEAST_SIDE * (1 - share):
        tied = f'"{rows.spell_time(int((times == cuts[counts.argmax()]).nonzero()[0]))}"'
        cause, remedy = (
            (f"have the time {tied}", "Give finer times, or drop --time")
            if starts is times
            else (f"are of groups that begin at {tied}", "If production sees these same groups, pass --group none")
        )
        raise InputError(
            f"{name}: {int(counts.max()):,} of {len(rows):,} rows {cause}, so they cannot be split into earlier and "
            f"later ones. {remedy}."
        )
    earlier, later = times < cuts[best], starts >= cuts[best]
    return rows.take(earlier), rows.take(later), None if (earlier | later).all() else rows.take(~(earlier | later))


def _require_earlier(first: str, earlier: Rows, second: str, later: Rows) -> None:
    if (times := (both := Rows.join([earlier, later])).times) is None:
        return
    last, following = int(times[: len(earlier)].argmax()), len(earlier) + int(times[len(earlier) :].argmin())
    if times[last] >= times[following]:
        raise InputError(
            f'{both.place(last)}: is in the {first}, yet its time, "{both.spell_time(last)}", is not before that of '
            f'{both.place(following)}, "{both.spell_time(following)}", in the {second}. Split the rows between two '
            "different times, or drop --time."
        )


def _draw(rows: int, count: int, seed: int, purpose: str) -> Tensor:
    """A mask that holds `count` of the rows."""
    keys = shuffle_keys(rows, seed, purpose)
    return torch.from_numpy(keys < np.partition(keys, count)[count])


def among(ids: Tensor, others: Tensor) -> Tensor:
    """Which of these row ids are among the others."""
    return torch.from_numpy(copies.among(ids.numpy(), others.numpy()))
