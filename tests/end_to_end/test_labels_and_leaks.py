"""Labels keep their meaning, and no row is both fitted on and reported on."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tests.command import save_identity, save_linear, save_rows
from tests.reference import draw_labels, figures, loss_and_accuracy, noted, warned

CALIBRATE = ("calibrate", "m.pt", "-o", "new.pt", "--json", "--data")
EVALUATE = ("evaluate", "m.pt", "--json", "--data")


def fresh_loss(path, x, y):
    return F.cross_entropy(torch.jit.load(path)(x), y).item()


def test_soft_labels_need_the_task_and_then_lower_the_cross_entropy(ictool):
    save_identity("m.pt", 4)
    x = 3 * torch.randn(600, 4)
    save_rows("rows.npz", x, soft := (x / 2).softmax(1))
    assert "Say which with --task" in ictool(*CALIBRATE, "rows.npz").refusal
    report = ictool(*CALIBRATE, "rows.npz", "--task", "multiclass", "--mode", "T", "--fit-split", "all").json
    losses = [result["metrics"]["nll"] for result in report["results"]]
    assert report["temperature"] == pytest.approx(2, rel=1e-4)
    assert losses == pytest.approx([fresh_loss(path, x, soft) for path in ("m.pt", "new.pt")], rel=1e-5)


@pytest.mark.parametrize("mark", [-1, -100])
def test_unlabelled_entries_never_turn_multilabel_into_regression(ictool, mark):
    save_identity("m.pt", 3)
    x = torch.randn(300, 3)
    save_rows("rows.npz", x, torch.bernoulli(x.sigmoid()).where(torch.rand(300, 3) > 0.6, mark))
    if mark == -1:
        assert "-1" in ictool(*CALIBRATE, "rows.npz").refusal
    assert ictool(*CALIBRATE, "rows.npz", *["--ignore", mark] * (mark == -1)).json["task"] == "multilabel"


@pytest.mark.parametrize("classes", [("EU", "NA", "SA"), ("A", "B", "a"), ("High", "Low", "None")])
def test_no_class_is_merged_or_taken_for_a_missing_value(ictool, classes):
    save_identity("m.pt", 3)
    x = torch.randn(60, 3)
    y = draw_labels(3 * x)
    lines = [f"{a},{b},{c},{classes[label]}" for (a, b, c), label in zip(x.tolist(), y, strict=True)]
    Path("rows.csv").write_text("\n".join(["a,b,c,label", *lines]))
    guessed = ictool(*EVALUATE, "rows.csv")
    Path("spec.yaml").write_text(f"test: rows.csv\nclasses: {list(classes)}")
    stated = ictool(*EVALUATE, "spec.yaml")
    assert loss_and_accuracy(guessed) == loss_and_accuracy(stated) == figures(x, y)
    assert ("Confirm or change that" in warned(guessed), warned(stated)) == ("None" not in classes, "")


def test_the_binary_task_suits_two_logits(ictool):
    save_identity("m.pt", 2)
    x = torch.randn(50, 2)
    save_rows("rows.npz", x, y := draw_labels(x))
    assert loss_and_accuracy(ictool(*EVALUATE, "rows.npz", "--task", "binary")) == figures(x, y)


@pytest.fixture
def draw_wide():
    """For a true model, with enough features that a refit can memorise a few hundred rows."""
    save_linear("m.pt", weight := torch.randn(10, 200) / 10)
    return lambda rows: (x := torch.randn(rows, 200), draw_labels(x @ weight.T))


@pytest.mark.parametrize("mode", ["auto", "O"])
def test_copies_of_a_row_stay_on_one_side_of_every_split_and_fold(ictool, draw_wide, mode):
    order, (x, y), fresh = torch.randperm(2000) % 400, draw_wide(400), draw_wide(5000)
    save_rows("rows.npz", x[order], y[order])
    outcome = ictool(*CALIBRATE, "rows.npz", "--mode", mode)
    before, after = (outcome.json["results"][each]["metrics"]["nll"] for each in (0, -1))
    assert "1,600 of 2,000 held-out rows are copies" in noted(outcome)
    assert after > 0.97 * before
    assert fresh_loss("new.pt", *fresh) < 1.02 * fresh_loss("m.pt", *fresh)


@pytest.mark.parametrize("times", [1, 2, 5])
def test_test_rows_among_the_training_rows_are_found_and_not_fitted_on(ictool, draw_wide, times):
    (x, y), fresh = draw_wide(700), draw_wide(5000)
    order = torch.cat([torch.arange(400).repeat(times), torch.arange(400, 700)])
    save_rows("train.npz", x[order], y[order])
    save_rows("test.npz", x[:400], y[:400])
    Path("spec.yaml").write_text("train: train.npz\ntest: test.npz")
    assert "400 of the 400 held-out rows duplicate training rows" in warned(ictool(*CALIBRATE, "spec.yaml"))
    assert ictool(*CALIBRATE, "spec.yaml", "--accept", "leak").status == 0
    assert fresh_loss("new.pt", *fresh) < 1.02 * fresh_loss("m.pt", *fresh)


def test_rows_that_agree_by_chance_are_not_taken_for_copies(ictool):
    save_identity("m.pt", 3)
    x = 2 * torch.randint(2, (2000, 3)).float()
    save_rows("rows.npz", x, draw_labels(x))
    outcome = ictool(*CALIBRATE, "rows.npz")
    assert (outcome.json["rows"], warned(outcome)) == (1000, "")


def test_a_few_rows_that_agree_between_splits_by_chance_draw_no_warning(ictool):
    save_identity("m.pt", 3)
    for split in ("train", "test"):
        x = torch.randint(12, (400, 3)) / 3
        save_rows(f"{split}.npz", x, draw_labels(x))
    Path("spec.yaml").write_text("train: train.npz\ntest: test.npz")
    assert warned(ictool(*CALIBRATE, "spec.yaml")) == ""


def test_fitted_images_are_still_known_once_their_copies_are_removed(ictool):
    torch.jit.script(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(25, 3))).save("m.pt")
    x, y = torch.randint(256, (200, 5, 5), dtype=torch.uint8), torch.randint(3, (200,))
    np.savez("twice.npz", x=x.repeat(2, 1, 1), y=y.repeat(2))
    np.savez("once.npz", x=x, y=y)
    reported = ictool(*CALIBRATE, "twice.npz", "--normalize", "none", "--accept", "inputs").json["rows"]
    assert ictool("evaluate", "new.pt", "--data", "once.npz", "--json").json["rows"] == reported / 2


def test_copies_do_not_narrow_the_intervals(ictool):
    save_identity("m.pt", 3)
    x = 2 * torch.randn(300, 3)
    y = draw_labels(x)
    once, five_times = (
        ictool(*EVALUATE, save_rows(f"{times}.npz", x.repeat(times, 1), y.repeat(times))).json["results"][0][
            "intervals"
        ]
        for times in (1, 5)
    )
    assert all(five_times[name] == pytest.approx(once[name], abs=1e-3) for name in ("nll", "accuracy", "brier"))
