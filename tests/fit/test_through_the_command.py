"""Inputs on which calibrators go wrong, with answers in closed form, and real checkpoints."""

import math
import shutil
from pathlib import Path

import pytest
import torch

from ic_tool.core.choices import Task
from ic_tool.core.head import Head
from tests.command import save_identity, save_linear, save_rows
from tests.fit.simulated import simulate

EXACTLY = ("--fit-split", "all", "--l2", "0", "--json")


def temperature_of(ictool, logits, labels, dtype=torch.float32):
    save_identity("model.pt", len(logits), dtype)
    save_rows("rows.npz", [logits] * len(labels), labels)
    return ictool("calibrate", "model.pt", "--data", "rows.npz", "--mode", "T", *EXACTLY)


def written_head():
    weight, bias = torch.jit.load("model.calibrated.pt").state_dict().values()
    return Head(weight.double(), bias.double())


def save_splits(**splits):
    Path("data.yaml").write_text(
        "".join(f"{name}: {save_rows(f'{name}.npz', *rows)}\n" for name, rows in splits.items())
    )
    return "data.yaml"


def test_under_confident_logits_get_a_temperature_below_one(ictool):
    assert temperature_of(ictool, [0.5, 0], [0, 0, 0, 1]).json["temperature"] == pytest.approx(0.5 / math.log(3), 1e-7)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_large_temperature_is_exact_in_every_dtype_and_the_file_keeps_it(ictool, dtype):
    outcome = temperature_of(ictool, [10, 0], [0, 0, 0, 1], dtype)
    assert outcome.json["temperature"] == pytest.approx(10 / math.log(3), 1e-7)
    assert {tensor.dtype for tensor in torch.jit.load("model.calibrated.pt").state_dict().values()} == {dtype}


def test_worse_than_chance_is_refused_and_never_given_a_negative_temperature(ictool):
    refusal = temperature_of(ictool, [1, 0], [0, 1, 1, 1]).refusal
    assert "worse than chance" in refusal
    assert "label order" in refusal
    assert not Path("model.calibrated.pt").exists()


def test_one_saturated_logit_gets_its_temperature(ictool):
    outcome = temperature_of(ictool, [20], [1, 1, 1, 0])
    assert outcome.json["temperature"] == pytest.approx(20 / math.log(3), 1e-7)
    assert outcome.metrics["nll"] == pytest.approx(-0.75 * math.log(0.75) - 0.25 * math.log(0.25), 1e-6)


@pytest.mark.parametrize("flags", [("--mode", "T", *EXACTLY), ("--json",), ("--mode", "O", "--json")])
def test_scale_stays_when_every_validation_row_is_right(ictool, flags):
    logits = torch.randn(120, 3)
    data = save_rows("rows.npz", logits, logits.argmax(1))
    report = ictool("calibrate", save_identity("model.pt", 3), "--data", data, *flags).json
    assert report["temperature"] == 1
    assert any("no finite temperature" in note for note in report["notes"])
    assert torch.equal(written_head().weight, torch.eye(3).double())


@pytest.mark.parametrize("mode", ["auto", "O", "A", "vector", "matrix"])
@pytest.mark.parametrize("sharpness", [0.3, 2.0])
def test_class_with_no_fitting_row_is_named_and_keeps_its_recall(ictool, mode, sharpness):
    y = torch.randint(5, (4500,))
    x = 2 * torch.eye(8)[y] + torch.randn(len(y), 8)
    head = Head(sharpness * (2 * torch.eye(5, 8) + 0.3 * torch.randn(5, 8)).double(), torch.zeros(5).double())
    (train, validation), test = (
        ((a[b != 3], b[b != 3]) for a, b in zip(x[:3000].chunk(2), y[:3000].chunk(2), strict=True)),
        (x[3000:], y[3000:]),
    )
    model = save_linear("model.pt", head.weight.float())
    data = save_splits(train=train, validation=validation, test=test)
    report = ictool(
        "calibrate", model, "--data", data, "--mode", mode, "--accept", "labels,shares,worse", "--json"
    ).json
    (note, *_) = (each for each in report["notes"] if 'no row of class "3"' in each)
    assert note.startswith("Accepted (labels)") == (report["mode"] not in ("T", "none"))
    before, after = (
        (each.logits(test[0][test[1] == 3]).argmax(1) == 3).double().mean() for each in (head, written_head())
    )
    assert after == before if mode == "auto" else after > 0.8 * before


def test_many_noisy_features_and_few_rows_do_no_worse_than_a_temperature(ictool):
    y = torch.randint(100, (2000,))
    means = torch.nn.functional.pad(0.6 * torch.randn(100, 32), (0, 480))
    model = save_linear("model.pt", 2 * means + 0.02 * torch.randn(100, 512), -means.square().sum(1))
    data = save_rows("rows.npz", means[y] + torch.randn(2000, 512), y)
    auto, alone = (
        ictool("calibrate", model, "--data", data, "--mode", mode, "--dry-run", "--json").metrics
        for mode in ("auto", "T")
    )
    assert auto["nll"] <= alone["nll"] * 1.005
    assert auto["accuracy"] >= alone["accuracy"] - 0.005


def test_linear_correction_does_not_broadcast_a_flat_target(ictool):
    data = save_rows("rows.npz", [[1], [2], [3]], [2.0, 3.0, 4.0])
    outcome = ictool("calibrate", save_identity("model.pt", 1), "--data", data, "--mode", "linear", *EXACTLY)
    before = outcome.json["results"][0]["metrics"]
    assert (before["rmse"], before["e_avg"], outcome.metrics["rmse"]) == pytest.approx((1, 1, 0), abs=1e-6)
    assert (written_head().weight.item(), written_head().bias.item()) == pytest.approx((1, 1), abs=1e-6)


@pytest.mark.parametrize("flags", [(), ("--mode", "O", "--l2", "0"), ("--mode", "A", "--l2", "0")])
@pytest.mark.parametrize("task", [Task.MULTICLASS, Task.REGRESSION])
def test_dead_and_identical_features_converge_to_a_finite_head(ictool, task, flags):
    head, x, y = simulate(task, 1200, sharpness=1.5)
    x = torch.cat([x, x[:, :1], torch.zeros(len(x), 1), torch.full((len(x), 1), 0.7)], 1)
    weight = torch.nn.functional.pad(head.weight, (0, 3), value=0.125).float()
    data = save_rows("rows.npz", x, y)
    outcome = ictool(
        "calibrate",
        save_linear("model.pt", weight),
        "--data",
        data,
        "--task",
        task,
        *flags,
        "--allow-mismatch",
        "--prior",
        "rows",
        "--json",
    )
    loss = "rmse" if task is Task.REGRESSION else "nll"
    assert outcome.metrics[loss] < 0.9 * outcome.json["results"][0]["metrics"][loss]
    assert not [note for note in outcome.json["notes"] if " cap" in note]
    assert written_head().weight.abs().max() < 10
    dead = written_head().weight[:, -2:] * outcome.json["temperature"]
    torch.testing.assert_close(dead, torch.full_like(dead, 0.125), atol=0.03, rtol=0)


def test_temperature_does_the_work_on_a_resnet_that_memorised_its_training_rows(ictool, real_data):
    real_data("cifar10")
    model = shutil.copy(real_data("resnet20-12fca82f.th"), ".")
    for mode in "OAT":
        flags = ("--normalize", "imagenet", "--limit", "1500", "--mode", mode, "--dry-run", "--json")
        report = ictool("calibrate", model, "--data", "cifar10", *flags).json
        before, *stages, after = (result["metrics"] for result in report["results"])
        assert after["nll"] < 0.75 * before["nll"]
        assert after["accuracy"] >= before["accuracy"] - 0.005
        assert [stage["nll"] for stage in stages] == pytest.approx([before["nll"]] * (mode != "T"), rel=0.1)


def test_refit_does_the_work_on_the_poker_network(ictool):
    model = shutil.copy(Path(__file__).parents[2] / "demo" / "poker.pt", ".")
    refitted, tempered = (
        ictool("calibrate", model, "--data", "poker", "--limit", "20000", "--mode", mode, "--dry-run", "--json").metrics
        for mode in "OT"
    )
    assert refitted["nll"] < 0.75 * tempered["nll"]


@pytest.mark.parametrize("mode", ["O", "A"])
@pytest.mark.parametrize(("task", "outputs"), [("regression", 1), ("regression", 3), ("multiclass", 3)])
def test_no_penalty_does_not_fit_the_rounding_of_collinear_features(ictool, task, outputs, mode):
    x, weight = torch.randn(2000, 4) @ torch.randn(4, 12), torch.randn(outputs, 12) / 6
    logits = x @ weight.T
    y = logits + torch.randn_like(logits) if task == "regression" else torch.multinomial(logits.softmax(1), 1)[:, 0]
    model, rows = save_linear("model.pt", 1.2 * weight), save_rows("rows.npz", x, y)
    fit = ("--task", task, "--mode", mode, "--l2", "0", "--no-temperature", "--json")
    [written] = ictool("calibrate", model, "--data", rows, *fit).json["outputs"]
    assert torch.jit.load(written).state_dict()["0.weight"].abs().max() < 20


def test_sgd_that_overshoots_says_so(ictool):
    x, weight = torch.randn(1000, 4), torch.randn(3, 4)
    rows = save_rows("rows.npz", x, torch.multinomial((x @ weight.T).softmax(1), 1)[:, 0])
    command = ("calibrate", save_linear("model.pt", weight), "--data", rows, "--solver", "sgd", "--dry-run", "--json")
    assert any("learning rate of 1000 is too high" in each for each in ictool(*command, "--lr", 1000).stopped["notes"])
    assert not any("learning rate" in each for each in ictool(*command).json["notes"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--task regression --mode T", "which is regression"),
        ("--task regression --mode matrix", "which is regression"),
        ("--mode linear", "which is binary. Choose from: auto, O, A, T, vector, matrix"),
        ("--mode T --no-temperature", "nothing to fit"),
        ("--mode vector --solver sgd", "O and A only"),
        ("", "nothing can be selected"),
        ("--l2 0.1", "--no-temperature"),
    ],
)
def test_what_cannot_be_fitted_is_refused(ictool, flags, message):
    save_rows("rows.npz", torch.randn(40, 1), torch.arange(40) % 2)
    Path("spec.yaml").write_text("train: rows.npz" + "\ntask: binary" * ("--task" not in flags))
    assert message in ictool("calibrate", save_identity("model.pt", 1), "--data", "spec.yaml", *flags.split()).refusal
