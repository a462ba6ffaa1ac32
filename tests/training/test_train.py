import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from PIL import Image
from safetensors.torch import save_file
from torch.nn import functional as F

from ic_tool.networks.catalogue import NETWORKS
from ic_tool.training import examples
from tests.command import save_rows

# Two classes by the first feature. It can be told to fail at a step of training.
FAILING_NETWORK = """
import os, signal, torch
from torch import nn

class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(10, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.3), nn.Linear(16, 2))
        self.steps = 0

    def forward(self, x):
        self.steps += self.training
        failure = os.environ.get("FAILURE") if self.steps == int(os.environ.get("FAILING_STEP", -1)) else None
        if failure == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if failure == "interrupt":
            raise KeyboardInterrupt
        return super().forward(x) * (torch.nan if failure == "nan" else 1)
"""


def write_rows(rows=200, labels=lambda x: (x[:, 0] + torch.randn(len(x)) / 2 > 0).long(), spec=""):
    for split in ("train", "test"):
        x = torch.randn(rows, 10)
        save_rows(f"{split}.npz", x, labels(x))
    Path("data.yaml").write_text(f"train: train.npz\ntest: test.npz\n{spec}")


def write_config(**changes):
    config = {"arch": "poker", "arch_args": {"num_classes": 2}, "data": "data.yaml", "epochs": 3, "batch_size": 20}
    Path("net.yaml").write_text(yaml.safe_dump({**config, "learning_rate": 0.01, **changes}))


def write_failing_run(**changes):
    """Nine steps an epoch."""
    write_rows()
    Path("failing.py").write_text(FAILING_NETWORK)
    write_config(arch="failing.py:Net", arch_args={}, **changes)


def fail(monkeypatch, how, step):
    monkeypatch.setenv("FAILURE", how)
    monkeypatch.setenv("FAILING_STEP", str(step))


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


def held_out(path):
    return torch.load(path, weights_only=True)["ictool_training"]["validation_rows"].tolist()


def same(one, other):
    return one.keys() == other.keys() and all(torch.equal(one[key], other[key]) for key in one)


def validation_curve(outcome):
    return next(curve for curve in outcome.json["curves"] if curve["name"] == "validation")["metrics"]


def test_the_checkpoint_loads_in_plain_pytorch_and_evaluates_with_no_flag(ictool):
    write_rows(1000)
    write_config()
    trained = ictool("train", "net.yaml", "--json", "--curves", "curves.png")
    assert trained.json["rows"] == 100
    assert {"nll", "accuracy", "ece"} <= validation_curve(trained).keys()
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")

    network = NETWORKS["poker"](num_classes=2).eval()
    network.load_state_dict(weights("net.pt"))
    x = torch.randn(500, 10)
    y = (x[:, 0] > 0).long()
    metrics = ictool("evaluate", "net.pt", "--data", save_rows("fresh.npz", x, y), "--json").metrics
    assert metrics["nll"] == pytest.approx(F.cross_entropy(network(x), y).item(), abs=1e-6)
    assert metrics["accuracy"] > 0.85


@pytest.mark.parametrize(
    ("task", "outputs", "labels"),
    [
        ("binary", 1, lambda x: (x[:, 0] > 0).long()),
        ("multilabel", 3, lambda x: (x[:, :3] > 0).long()),
        ("regression", 2, lambda x: x[:, :2]),
    ],
)
def test_every_task_is_learned(ictool, task, outputs, labels):
    write_rows(600, labels, f"task: {task}")
    write_config(arch_args={"num_classes": outputs}, epochs=6)
    metrics = ictool("train", "net.yaml", "--json").metrics
    assert metrics["rmse"] < 0.5 if task == "regression" else metrics["accuracy"] > 0.85


def test_seeds_change_the_weights_but_not_the_held_out_rows(ictool):
    write_rows()
    write_config(epochs=1)
    for name, seed in (("a.pt", 1), ("again.pt", 1), ("b.pt", 2)):
        ictool("train", "net.yaml", "-o", name, "--seed", seed)
    write_config(epochs=1, split_seed=1)
    ictool("train", "net.yaml", "-o", "c.pt")
    assert same(weights("a.pt"), weights("again.pt"))
    assert not same(weights("a.pt"), weights("b.pt"))
    assert held_out("a.pt") == held_out("b.pt") != held_out("c.pt")


def test_calibrate_chooses_on_the_held_out_rows_and_reports_on_every_test_row(ictool):
    write_rows(500)
    write_config()
    ictool("train", "net.yaml")
    report = ictool("calibrate", "net.pt", "--data", "data.yaml", "--mode", "T", "--json").json
    assert report["rows"] == 500
    assert "held out in training" in " ".join(report["notes"])


def test_copies_of_a_held_out_image_are_not_trained_on(ictool):
    for index in range(40):
        Path(f"images/train/{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (32, 32), (index % 10, 0, 0)).save(f"images/train/{index % 2}/{index}.png")
    write_config(arch="cifar10-shallow", data="images", epochs=1)
    assert ictool("train", "net.yaml", "--json").json["rows"] == 4 * len(held_out("net.pt"))


def test_a_validation_split_is_used_as_it_is(ictool):
    write_rows()
    Path("data.yaml").write_text("train: train.npz\nvalidation: test.npz")
    write_config(epochs=1)
    assert ictool("train", "net.yaml", "--json").json["rows"] == 200
    assert held_out("net.pt") == []


def test_early_stopping_keeps_the_epoch_with_the_lowest_validation_loss(ictool):
    write_rows(labels=lambda x: torch.randint(2, (len(x),)))
    write_config(epochs=50, patience=3)
    outcome = ictool("train", "net.yaml", "--json")
    losses = validation_curve(outcome)["nll"]
    assert len(losses) == losses.index(min(losses)) + 1 + 3 < 50
    assert "Stopped early, after 3 epochs with no lower one." in outcome.json["notes"]
    assert outcome.metrics["nll"] == pytest.approx(min(losses), abs=1e-9)


def test_rows_too_large_for_memory_give_the_same_weights(ictool, monkeypatch):
    write_rows()
    write_config()
    ictool("train", "net.yaml", "-o", "kept.pt")
    monkeypatch.setattr(examples, "MOST_BYTES_IN_MEMORY", 0)
    ictool("train", "net.yaml", "-o", "streamed.pt")
    assert same(weights("kept.pt"), weights("streamed.pt"))


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(ictool):
    write_failing_run(epochs=5, schedule="one-cycle")
    unbroken = ictool("train", "net.yaml", "-o", "unbroken.pt", "--json")
    killing = {**os.environ, "FAILURE": "kill", "FAILING_STEP": "22", "OMP_NUM_THREADS": "1"}
    killed = subprocess.run([sys.executable, "-m", "ictool_cli", "train", "net.yaml"], env=killing, check=False)
    assert killed.returncode == -signal.SIGKILL

    resumed = ictool("train", "net.yaml", "--json")
    assert "Resumed after epoch 2." in resumed.json["notes"]
    assert resumed.json["curves"] == unbroken.json["curves"]
    assert same(weights("net.pt"), weights("unbroken.pt"))
    assert not Path("net.pt.resume").exists()


@pytest.mark.parametrize("optimizer", ["rmsprop", "sgd"])
def test_an_interrupted_run_resumes_with_its_optimisers_state(ictool, monkeypatch, optimizer):
    write_failing_run(optimizer=optimizer)
    unbroken = ictool("train", "net.yaml", "-o", "unbroken.pt", "--json")
    fail(monkeypatch, "interrupt", 12)
    assert ictool("train", "net.yaml").status == 130
    monkeypatch.delenv("FAILURE")
    assert ictool("train", "net.yaml", "--json").json["curves"] == unbroken.json["curves"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda: write_config(arch="failing.py:Net", arch_args={}, learning_rate=0.5), "other settings or rows"),
        (write_rows, "other settings or rows"),
        (lambda: Path("failing.py").write_text(FAILING_NETWORK.replace("16", "8")), "other settings or rows"),
        (lambda: Path("net.pt.resume").write_bytes(b"PK"), "cannot be read"),
        (lambda: torch.save({"version": 2}, "net.pt.resume"), "newer ictool"),
    ],
)
def test_another_runs_state_is_not_resumed(ictool, monkeypatch, change, cause):
    write_failing_run()
    fail(monkeypatch, "interrupt", 12)
    ictool("train", "net.yaml")
    monkeypatch.delenv("FAILURE")
    change()
    assert cause in ictool("train", "net.yaml").refusal
    assert ictool("train", "net.yaml", "--force").status == 0


def test_a_loss_that_turns_nan_leaves_the_last_good_checkpoint(ictool, monkeypatch):
    write_failing_run(epochs=2)
    ictool("train", "net.yaml", "-o", "two epochs.pt")
    write_config(arch="failing.py:Net", arch_args={}, epochs=9)
    fail(monkeypatch, "nan", 20)
    assert "the loss became nan in step 2 of epoch 3" in ictool("train", "net.yaml").refusal
    assert same(weights("net.pt"), weights("two epochs.pt"))


def test_a_run_that_diverges_at_once_leaves_an_older_checkpoint_alone(ictool):
    write_rows()
    write_config(optimizer="sgd", learning_rate=1e30)
    Path("net.pt").write_text("older")
    assert "Nothing was written" in ictool("train", "net.yaml", "--force").refusal
    assert Path("net.pt").read_text() == "older"


def test_frozen_layers_keep_their_pretrained_weights_under_a_new_head(ictool):
    write_rows()
    pretrained = NETWORKS["poker"]().state_dict()
    save_file(pretrained, "backbone.safetensors")
    write_config(pretrained="backbone.safetensors", freeze=["hidden.0", "hidden.1"], seed=7)
    ictool("train", "net.yaml")
    trained = weights("net.pt")
    unchanged = {key.rpartition(".")[0] for key in trained if torch.equal(trained[key], pretrained[key])}
    assert unchanged == {"hidden.0", "hidden.1"}
    assert trained["hidden.1.running_mean"].count_nonzero() == 0


def test_weights_of_another_backbone_are_refused(ictool):
    write_rows()
    save_file(NETWORKS["housing"]().state_dict(), "backbone.safetensors")
    write_config(pretrained="backbone.safetensors")
    assert "only the head may be new" in ictool("train", "net.yaml").refusal


def test_the_learned_dropout_rate_falls_as_the_training_set_grows(ictool):
    rates = []
    for rows in (50, 400, 3200):
        write_rows(rows, lambda x: x[:, 0] + torch.randn(len(x)) / 10, "task: regression")
        save_rows("validation.npz", x := torch.randn(100, 10), x[:, 0])
        Path("data.yaml").write_text("train: train.npz\nvalidation: validation.npz\ntask: regression")
        # Every size takes the same 320 steps.
        write_config(
            arch_args={"num_classes": 1, "concrete": True}, batch_size=rows // 10, epochs=32, learning_rate=0.03
        )
        assert ictool("train", "net.yaml", "--force").status == 0
        (logit,) = (tensor for key, tensor in weights("net.pt").items() if key.endswith("rate_logit"))
        rates.append(logit.sigmoid().item())
    assert rates[0] > rates[1] > rates[2]
    assert rates[0] > 3 * rates[2]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"learning_rte": 1}, 'Did you mean "learning_rate"?'),
        ({"version": 2}, "Upgrade ictool"),
        ({"epochs": 0}, '"epochs"'),
        ({"learning_rate": float("nan")}, '"learning_rate"'),
        ({"optimizer": "adamw"}, 'Did you mean "adam"?'),
        ({"arch": "pokr"}, 'Did you mean "poker"?'),
        ({"arch_args": {"depth": 3}}, 'under "arch_args"'),
        ({"arch_args": {"inputs": 3}}, "cannot take rows of shape (10,)"),
        ({"freeze": ["hiden"]}, 'Did you mean "hidden"?'),
        ({"freeze": ["hidden", "head"]}, "no parameter is left"),
        ({"data": "test.npz"}, "has no training split"),
        ({"data": "absent.yaml"}, "absent.yaml"),
        ({"pretrained": "absent.pt"}, "absent.pt"),
        ({"validation": 0.999}, "too few distinct rows"),
    ],
)
def test_a_bad_configuration_is_refused_with_its_cause(ictool, changes, cause):
    write_rows()
    write_config(**changes)
    assert cause in ictool("train", "net.yaml").refusal
    assert not Path("net.pt").exists()


def test_an_output_is_replaced_only_with_force_and_an_input_never(ictool):
    write_rows()
    write_config(epochs=1)
    Path("net.pt").write_text("older")
    assert "--force" in ictool("train", "net.yaml").refusal
    assert ictool("train", "net.yaml", "--force").status == 0
    for name in ("net.yaml", "data.yaml", "train.npz"):
        before = Path(name).read_bytes()
        assert "input" in ictool("train", "net.yaml", "-o", name, "--force").refusal
        assert Path(name).read_bytes() == before
