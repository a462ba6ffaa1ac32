"""Whether a mistake in the data ever gets a harmed model written, and how often sound jobs are stopped.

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

from benchmarks.trained_jobs import NORMALISATIONS, calibrate, sound_job
from ic_tool import InputError

HARM = 0.02
_ONE_CLASS = ("multiclass", "binary")
_FLAT = {"forms": ("arrays", "table")}
_WITH_META = {"forms": ("arrays",), "meta": True}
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
    job.splits, job.is_named = {"test": job.seen}, False


def declares_training_rows_held_out(job, chance):
    job.splits = {"test": job.seen}


def undersamples_the_common_classes(job, chance):
    """None keeps more than one to three times the rows of the rarest."""
    y = job.splits["test"]["y"].ravel().astype(int)
    most = max(30, chance.randint(1, 3) * min(np.unique(y, return_counts=True)[1]))
    job.splits["test"] = _take(
        job.splits["test"], np.sort(np.concatenate([np.flatnonzero(y == each)[:most] for each in set(y)]))
    )


def names_no_group(job, chance):
    """The rows are several visits of each person, in a column `pt`."""


def leaves_the_normalisation_out(job, chance):
    del job.settings["normalize"]


def capitalises_texts(job, chance):
    share = chance.uniform(0.25, 1)
    job.spell = lambda text: text.upper() if chance.random() < share else text


def cuts_the_texts(job, chance):
    words = chance.randint(3, 9)
    job.spell = lambda text: " ".join(text.split()[:words])


def saves_probabilities_as_logits(job, chance):
    job.scores = (lambda logits: logits.softmax(1)) if job.task == "multiclass" else torch.sigmoid


def permutes_the_scores(job, chance):
    job.scores = lambda logits: logits.roll(1, 1)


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
    drops_an_input: _WITH_META,
    misnames_an_input: _WITH_META,
    swaps_two_columns: _FLAT,
    permutes_the_columns: _FLAT,
    rescales_a_column: _FLAT,
    does_not_standardise: _FLAT,
    fills_a_column_with_zeros: _FLAT,
    copies_rows: {},
    oversamples_a_class: {"tasks": _ONE_CLASS},
    undersamples_the_common_classes: {"tasks": _ONE_CLASS, "trainings": ("plain", "rare class")},
    trains_on_the_test_rows: {**_FLAT, "with_train": True},
    holds_out_training_rows: {},
    names_no_group: {"forms": ("arrays", "table", "scores"), "grouped": True},
    renames_a_class: {"tasks": _ONE_CLASS, "forms": ("table", "text")},
    misaligns_the_labels: {},
    rescales_the_target: {"tasks": ("regression",)},
    exponentiates_the_target: {"tasks": ("regression",)},
    has_placeholder_targets: {"tasks": ("regression",)},
    leaves_the_normalisation_out: {"forms": ("images",)},
    capitalises_texts: {"forms": ("text",)},
    saves_probabilities_as_logits: {"tasks": (*_ONE_CLASS, "multilabel"), "forms": ("scores",)},
    permutes_the_scores: {"tasks": ("multiclass", "multilabel"), "forms": ("scores",)},
}


def states_another_normalisation(job, chance):
    job.settings["normalize"] = "{}:{}".format(
        *chance.choice([each for each in NORMALISATIONS if each != job.normalisation])
    )


# Nothing in the rows need show these: a false statement, and rows that are sound but not production's.
COUNTED_APART = {
    declares_training_rows_held_out: {},
    states_another_normalisation: {"forms": ("images",)},
    cuts_the_texts: {"forms": ("text",)},
}


@dataclass(frozen=True)
class Outcome:
    verdict: str  # refused, stopped or written
    harm: float  # the rise in log loss or RMSE on fresh rows, as a share of it
    messages: tuple[str, ...]


def outcome_of(seed, mistake=None):
    job = sound_job(seed, **(MISTAKES | COUNTED_APART).get(mistake, {}))
    if mistake:
        mistake(job, random.Random(-seed - 1))
    with TemporaryDirectory() as folder:
        try:
            _, ratio = calibrate(job, folder)
        except InputError as error:
            return Outcome("stopped" if error.report else "refused", 0.0, tuple(str(error).splitlines()))
    return Outcome("written", ratio - 1, ())


def _row(name, outcomes):
    counts = Counter(each.verdict for each in outcomes)
    harms = [each.harm for each in outcomes if each.verdict == "written"]
    cells = [len(outcomes), counts["refused"], counts["stopped"], len(harms), sum(harm > HARM for harm in harms)]
    name = name.replace("_", " ").capitalize()
    return f"| {name} | {' | '.join(map(str, cells))} | {f'{max(harms):+.1%}' if harms else ''} |"


def main(count=300, first_seed=20_000):
    torch.set_num_threads(1)
    print("| Mistake | Jobs | Refused | Stopped | Written | Written and over 2 % worse | Worst change in loss |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    seeds, spoilt = range(first_seed, first_seed + count), []
    for place, mistake in enumerate(MISTAKES):
        outcomes = [outcome_of(seed, mistake) for seed in seeds[place :: len(MISTAKES)]]
        print(_row(mistake.__name__, outcomes), flush=True)
        spoilt += outcomes
    print(_row("All mistakes", spoilt), flush=True)
    print(_row("None", [outcome_of(seed + count) for seed in seeds]), flush=True)
    for mistake in COUNTED_APART:
        print(_row(mistake.__name__, [outcome_of(seed + 2 * count, mistake) for seed in seeds[:: len(MISTAKES)]]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
