"""Whether a mistake in the data ever harms the written model in silence, and how often sound jobs draw a warning.

    python -m benchmarks.spoilt_jobs [JOBS [FIRST_SEED]]

Each spoilt job is a sound one with one mistake. The written model is scored in plain PyTorch on fresh, unspoilt rows.
"""

import random
import sys
from collections import Counter
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.trained_jobs import calibrate, sound_job
from ic_tool import InputError

HARM = 0.02
_ONE_CLASS = ("multiclass", "binary")
# Inches, pounds, miles, feet, minutes, percentages and thousands, both ways.
_UNITS = [each**power for each in (2.54, 2.2046, 1.609, 3.281, 60, 100, 1000) for power in (1, -1)]


def _change(job, name, change):
    for arrays in job.splits.values():
        arrays[name] = change(arrays[name])


def _take(arrays, rows):
    return {name: each[rows] for name, each in arrays.items()}


def _columns(job):
    return list(range(job.splits["test"]["x"].shape[1]))


def drops_an_input(job, chance):
    for arrays in job.splits.values():
        del arrays["meta"]


def misnames_an_input(job, chance):
    for arrays in job.splits.values():
        arrays["metadata"] = arrays.pop("meta")


def swaps_two_columns(job, chance):
    order = _columns(job)
    first, second = chance.sample(order, 2)
    order[first], order[second] = second, first
    _change(job, "x", lambda x: x[:, order])


def permutes_the_columns(job, chance):
    order = _columns(job)
    while order == _columns(job):
        chance.shuffle(order)
    _change(job, "x", lambda x: x[:, order])


def rescales_a_column(job, chance):
    factors = np.where(np.array(_columns(job)) == chance.choice(_columns(job)), chance.choice(_UNITS), 1)
    _change(job, "x", lambda x: (x * factors).astype(np.float32))


def does_not_standardise(job, chance):
    std = np.array([10 ** chance.uniform(-1, 2) for _ in _columns(job)])
    mean = std * [chance.uniform(0, 4) for _ in std]
    _change(job, "x", lambda x: (x * std + mean).astype(np.float32))


def fills_a_column_with_zeros(job, chance):
    kept = np.array(_columns(job)) != chance.choice(_columns(job))
    _change(job, "x", lambda x: x * kept)


def copies_rows(job, chance):
    test = job.splits["test"]
    job.splits["test"] = _take(test, np.repeat(np.arange(len(test["y"]) // 3), chance.randint(2, 8)))


def oversamples_a_class(job, chance):
    for split, arrays in job.splits.items():
        times = np.where(arrays["y"].ravel() == 1, chance.randint(2, 6), 1)
        job.splits[split] = _take(arrays, np.repeat(np.arange(len(times)), times))


def trains_on_the_test_rows(job, chance):
    train, test, times = job.splits["train"], job.splits["test"], chance.randint(1, 3)
    job.splits["train"] = {name: np.concatenate([train[name], *[test[name]] * times]) for name in train}


def holds_out_training_rows(job, chance):
    job.splits = {"test": job.splits["train"]}


def renames_a_class(job, chance):
    job.classes[chance.randrange(max(2, job.arguments["outputs"]) - 1)] = "yak"


def misaligns_the_labels(job, chance):
    _change(job, "y", lambda y: np.roll(y, 1, axis=0))


def rescales_the_target(job, chance):
    factor = chance.choice(_UNITS)
    _change(job, "y", lambda y: y * factor)


def exponentiates_the_target(job, chance):
    _change(job, "y", np.exp)


def has_placeholder_targets(job, chance):
    every, value = chance.choice((20, 100, 400)), chance.choice((-999, 99, 9999))
    _change(job, "y", lambda y: np.where(np.arange(len(y))[:, None] % every, y, value))


# Each mistake, with what it needs of the job.
MISTAKES = {
    drops_an_input: {"meta": True},
    misnames_an_input: {"meta": True},
    swaps_two_columns: {},
    permutes_the_columns: {},
    rescales_a_column: {},
    does_not_standardise: {},
    fills_a_column_with_zeros: {},
    copies_rows: {},
    oversamples_a_class: {"tasks": _ONE_CLASS},
    trains_on_the_test_rows: {"with_train": True},
    holds_out_training_rows: {"with_train": True},
    renames_a_class: {"tasks": _ONE_CLASS, "as_table": True},
    misaligns_the_labels: {},
    rescales_the_target: {"tasks": ("regression",)},
    exponentiates_the_target: {"tasks": ("regression",)},
    has_placeholder_targets: {"tasks": ("regression",)},
}


@dataclass(frozen=True)
class Outcome:
    verdict: str  # refused, warned or silent
    harm: float  # the rise in log loss or RMSE on fresh rows, as a share of it
    messages: tuple[str, ...]


def outcome_of(seed, mistake=None):
    job = sound_job(seed, **MISTAKES.get(mistake, {}))
    if mistake:
        mistake(job, random.Random(-seed - 1))
    with TemporaryDirectory() as folder:
        try:
            report, ratio = calibrate(job, folder)
        except InputError as refusal:
            return Outcome("refused", 0.0, (str(refusal),))
    return Outcome("warned" if report.warnings else "silent", ratio - 1, report.warnings)


def _row(name, outcomes):
    counts = Counter(each.verdict for each in outcomes)
    harms = [each.harm for each in outcomes if each.verdict == "silent"]
    cells = [len(outcomes), counts["refused"], counts["warned"], len(harms), sum(harm > HARM for harm in harms)]
    return f"| {name} | {' | '.join(map(str, cells))} | {f'{max(harms):+.1%}' if harms else ''} |"


def main(count=300, first_seed=1000):
    torch.set_num_threads(1)
    print("| Mistake | Jobs | Refused | Warned | Silent | Silent and over 2 % worse | Worst silent change in loss |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    seeds, spoilt = range(first_seed, first_seed + count), []
    for place, mistake in enumerate(MISTAKES):
        outcomes = [outcome_of(seed, mistake) for seed in seeds[place :: len(MISTAKES)]]
        print(_row(mistake.__name__.replace("_", " ").capitalize(), outcomes), flush=True)
        spoilt += outcomes
    print(_row("All mistakes", spoilt))
    print(_row("None", [outcome_of(seed + count) for seed in seeds]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
