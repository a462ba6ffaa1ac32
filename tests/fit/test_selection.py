"""What `auto` does with few mistakes to learn from, with close rivals, and with equal losses but unequal ECE."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import minimize, minimize_scalar
from torch.nn import functional as F

from ic_tool.core.choices import Task
from ic_tool.fit import refit
from ic_tool.fit.blocks import Block
from ic_tool.fit.scoring import Scorer
from ic_tool.fit.selection import PRICE, best_mix
from ic_tool.fit.solvers.objective import Objective
from ic_tool.tasks.multiclass import Softmax
from tests.command import save_identity, save_linear, save_rows
from tests.reference import draw_labels, figures, loss_and_accuracy, noted

JOB = "calibrate", "model.pt", "--data", "rows.npz", "--json", "--fit-split", "all", "--allow-mismatch", "--force"


def written(x):
    return torch.jit.load("model.calibrated.pt")(x).detach()


def test_scores_that_separate_two_classes_far_from_zero_lose_nearly_all_their_loss(ictool):
    def rows(count):
        y = (torch.arange(count) % 20 == 0).long()
        log_odds = 6 * (torch.randn(count) + 6 * (y - 0.5)) + math.log(1 / 19)
        return F.pad(log_odds[:, None] / 4 + 3, (1, 0)), y

    save_identity("model.pt", 2)
    x, y = rows(20_000)
    losses = []
    for _ in range(5):
        save_rows("rows.npz", *rows(200))
        assert ictool(*JOB, "--accept", "unseen").status == 0
        losses.append(F.cross_entropy(written(x), y))
    assert np.median(losses) < 0.03 * F.cross_entropy(x, y)


def test_the_corrections_with_a_weight_make_one_head(ictool):
    save_linear("model.pt", weight := torch.randn(4, 8))
    x = torch.randn(5400, 8)
    y = draw_labels(truth := x @ weight.T / 2 + torch.tensor([1.5, 0, -1, 0]))
    save_rows("rows.npz", x[:400], y[:400])

    outcome = ictool(*JOB)

    used = [each for each in outcome.json["candidates"] if each["weight"]]
    assert outcome.json["chosen"] == " + ".join([*(each["name"] for each in used), "T"])
    assert outcome.json["penalty"] == max(used, key=lambda each: each["weight"])["penalty"]
    assert loss_and_accuracy(outcome) == figures(written(x[:400]), y[:400])
    assert F.cross_entropy(written(x[400:]), y[400:]) < 1.04 * F.cross_entropy(truth[400:], y[400:])


def with_wrong_labels(rows, share):
    """A few labels are random, so log loss asks for softer probabilities than the other rows deserve."""
    x = 8 * torch.randn(rows, 10)
    y = draw_labels(x / 2).where(torch.rand(rows) > share, torch.randint(10, (rows,)))
    save_identity("model.pt", 10)
    save_rows("rows.npz", x, y)
    return x, y


@pytest.mark.parametrize("flags", [("--mode", "T", "--loss", "brier"), ("--ensemble-loss", "brier")])
def test_the_brier_temperature_of_one_model_is_scipys(ictool, flags):
    x, y = with_wrong_labels(3000, 0.03)
    best = minimize_scalar(lambda t: ((x.double() / t).softmax(1) - F.one_hot(y)).square().sum().item(), bounds=(1, 9))
    assert ictool(*JOB, *flags).json["temperature"] == pytest.approx(best.x, rel=1e-3)
    assert ictool(*JOB, "--mode", "T").json["temperature"] > 1.1 * best.x


def test_auto_raises_no_ece_for_a_lower_loss(ictool):
    x, y = with_wrong_labels(200_000, 0.007)
    save_rows("rows.npz", x / 2 + torch.linspace(-0.1, 0.1, 10), y)
    exact, auto = ictool(*JOB, "--mode", "vector").metrics, ictool(*JOB).json
    before, after = (each["metrics"] for each in auto["results"])
    assert after["ece"] <= before["ece"] < exact["ece"]
    assert exact["nll"] < after["nll"] < before["nll"]
    assert "scaled back" in auto["reason"]


def test_the_mix_is_scipys_minimum_of_the_priced_loss():
    logits, changes = torch.randn(3, 2000).double(), torch.randn(3, 3, 2000).double()
    y = draw_labels((0.7 * logits + 0.5 * changes[0] - 0.5 * changes[1]).T)
    scorer = Scorer(Softmax(), 3, Task.MULTICLASS, temperature=True)

    def cost(values):
        mixed = values[0] * logits + torch.tensordot(torch.tensor(values[1:]), changes, 1)
        return F.cross_entropy(mixed.T, y, reduction="sum").item() + PRICE * values[1:].sum()

    mix = best_mix(Block(logits.T, y, torch.arange(2000)), changes, scorer, 1 / 2000, 1.0)
    best = minimize(cost, np.full(4, 0.5), bounds=[(0, 1)] * 4)
    assert [mix.scale, *mix.weights.tolist()] == pytest.approx(best.x, abs=2e-3)
    assert (mix.weights[1], mix.gain) == (0, pytest.approx(cost(np.array([1.0, 0, 0, 0])) - best.fun, abs=0.01))


def test_fewer_rows_than_classes_get_a_temperature_alone(ictool):
    logits = 6 * torch.randn(200, 1000)
    np.savez("val.npz", logits=logits, y=draw_labels(logits / 2))
    found = ictool("calibrate", "--scores", "logits", "--data", "val.npz", "--json").json
    assert found["mode"] == "T"
    assert all("not tried" in each["verdict"] for each in found["candidates"][2:])


def test_a_rise_of_ece_past_its_noise_floor_is_noted(ictool):
    x, y = with_wrong_labels(200_000, 0.007)
    save_rows("rows.npz", x / 2, y)
    outcome = ictool(*JOB, "--mode", "T")
    before, after = (each["metrics"]["ece"] for each in outcome.json["results"])
    assert 0 < after - before < 0.01
    assert "by more than its noise floor" in noted(outcome)


def test_an_under_confident_ensemble_is_told_of_the_brier_loss(ictool):
    with_wrong_labels(6000, 0.05)
    save_linear("other.pt", torch.eye(10) + 0.05 * torch.randn(10, 10))
    outcome = ictool(*JOB, "other.pt", "--ensemble")
    assert "try --loss brier" in noted(outcome)
    assert ictool(*JOB, "other.pt", "--ensemble", "--loss", "brier").metrics["ece"] < 0.7 * outcome.metrics["ece"]


def test_a_large_fit_takes_fewer_passes_for_the_same_loss(ictool, monkeypatch):
    truth, x = torch.randn(40, 64) / 3, torch.randn(26_000, 64)
    save_linear("model.pt", 1.5 * (truth + 0.1 * torch.randn(40, 64)))
    y, evaluate, results = draw_labels(x @ truth.T), Objective.evaluate, []
    save_rows("rows.npz", x[:6000], y[:6000])
    for work in (2**31, 2**20):
        passes = []
        monkeypatch.setattr(refit, "_FOLD_WORK", work)
        monkeypatch.setattr(Objective, "evaluate", lambda *each, seen=passes: seen.append(1) or evaluate(*each))
        assert ictool(*JOB).json["mode"] == "O"
        results.append((F.cross_entropy(written(x[6000:]), y[6000:]).item(), len(passes)))
    assert results[1][0] == pytest.approx(results[0][0], rel=3e-3)
    assert results[1][1] < 0.75 * results[0][1]
