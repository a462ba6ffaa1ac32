from pathlib import Path

import numpy as np
import pytest
import torch

from ic_tool.core.calibration import TrainingRecord
from ic_tool.core.choices import FitSplit, Split, Task
from ic_tool.core.deployment import Deployment
from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import Preprocessing
from ic_tool.data.open_dataset import Description, open_dataset
from ic_tool.data.splits import plan_splits, sample
from tests.command import save_rows

NUMBERS = {"train": range(100), "validation": range(100, 140), "test": range(200, 261)}


def dataset(*given):
    for name in given:
        save_rows(f"{name}.npz", np.array(NUMBERS[name])[:, None], np.array(NUMBERS[name]) % 2)
    Path("data.yaml").write_text("".join(f"{name}: {name}.npz\n" for name in given))
    return open_dataset("data.yaml")


def plan(*given, fit_split=None, seed=0, limit=None, trainings=()):
    return plan_splits(dataset(*given), fit_split=fit_split, seed=seed, limit=limit, trainings=trainings)


def numbers(rows):
    return torch.cat(list(rows.batches(16, Preprocessing()))).flatten().long().tolist()


def test_three_splits_do_as_they_are_named():
    splits = plan(*NUMBERS)
    assert [numbers(rows) for rows in (splits.train, splits.validation, splits.test)] == [*map(list, NUMBERS.values())]
    assert not splits.in_sample


@pytest.mark.parametrize("held_out", ["validation", "test"])
@pytest.mark.parametrize("train", [(), ("train",)])
def test_one_held_out_split_is_halved_and_no_training_row_chooses(train, held_out):
    splits = plan(*train, held_out)
    assert sorted(numbers(splits.validation) + numbers(splits.test)) == list(NUMBERS[held_out])
    assert len(splits.validation) == len(NUMBERS[held_out]) // 2
    assert (splits.train is None) == (not train)


def test_the_seed_decides_the_halves():
    assert numbers(plan("test").test) == numbers(plan("test").test) != numbers(plan("test", seed=1).test)


def test_a_limit_samples_each_split_and_moves_no_row_across_the_halves():
    whole, limited = plan("train", "test"), plan("train", "test", limit=10)
    for name in NUMBERS:
        assert len(getattr(limited, name)) == 10
        assert set(numbers(getattr(limited, name))) < set(numbers(getattr(whole, name)))


def test_a_sample_is_in_order_uniform_and_nested():
    rows = dataset("train").split(Split.TRAIN)
    draws = np.array([sample(rows, 20, seed).positions for seed in range(300)])
    assert (np.diff(draws) > 0).all()
    assert np.abs(np.bincount(draws.ravel()) - 60).max() < 4 * np.sqrt(300 * 0.2 * 0.8)
    assert set(draws[0]) < set(sample(rows, 40, 0).positions)


def test_training_rows_alone_are_in_sample():
    splits = plan("train")
    assert (splits.validation, splits.in_sample) == (None, True)
    assert splits.test is splits.train


def test_fit_split_all_joins_every_split():
    splits = plan(*NUMBERS, fit_split=FitSplit.ALL)
    assert splits.train is splits.validation is splits.test
    assert splits.in_sample
    assert numbers(splits.test) == [number for each in NUMBERS.values() for number in each]
    picked = splits.test.take(torch.tensor([141, 3, 100]))
    assert numbers(picked) == [201, 3, 100]
    assert [picked.place(row) for row in range(3)] == ["test.npz, row 1", "train.npz, row 3", "validation.npz, row 0"]
    assert picked.targets(dataset("test").labelling(outputs=2)).tolist() == [1, 1, 0]


def test_fit_split_validation_leaves_training_rows_out():
    assert plan(*NUMBERS, fit_split=FitSplit.VALIDATION).train is None


@pytest.mark.parametrize(("given", "fit_split"), [("test", FitSplit.TRAIN), ("train", FitSplit.VALIDATION)])
def test_a_fit_split_that_is_not_given_is_refused(given, fit_split):
    with pytest.raises(InputError, match=f"--fit-split {fit_split}"):
        plan(given, fit_split=fit_split)


def test_training_rows_are_not_read_until_they_are_used():
    data = dataset("train", "test")
    Path("train.npz").write_bytes(b"damaged")
    data.labelling(outputs=2)
    splits = plan_splits(data, fit_split=None, seed=0, limit=None)
    with pytest.raises(InputError, match=r"train\.npz"):
        len(splits.train)


def test_rows_that_training_held_out_choose_and_never_fit():
    kept_out = [TrainingRecord("", {}, Task.MULTICLASS, None, None, dataset("train").split(Split.TRAIN).ids()[:30])]
    splits = plan("train", "test", trainings=kept_out)
    assert (numbers(splits.validation), numbers(splits.train)) == (list(range(30)), list(range(30, 100)))
    assert numbers(splits.test) == list(NUMBERS["test"])

    lone = plan_splits(open_dataset("train.npz"), fit_split=None, seed=0, limit=None, trainings=kept_out)
    assert sorted(numbers(lone.validation) + numbers(lone.test)) == list(range(30))
    assert numbers(lone.train) == list(range(30, 100))


def test_weights_follow_their_rows():
    np.savez("rows.npz", x=np.arange(20.0)[:, None], y=[0] * 20, w=np.arange(20) + 0.5)
    dataset = open_dataset("rows.npz", stated=Description(Deployment(sample_weight="w")))
    rows = plan_splits(dataset, fit_split=None, seed=0, limit=None).test
    assert rows.weights.tolist() == (next(rows.batches(20, Preprocessing()))[:, 0] + 0.5).tolist()
