"""--sample-weight."""

from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from ic_tool.core.choices import Task
from tests.command import save_identity
from tests.reference import noted, warned
from tests.simulated import ROW_TASKS, calibrated

WEIGHTED = "--sample-weight", "w", "--json"


def save(task, weights, outputs=3):
    rows = calibrated(task, len(weights), outputs, spread=1.5)
    x, y = 1.5 * rows.outputs.numpy() + 0.3, rows.targets.numpy()
    np.savez("rows.npz", x=x, y=y, w=weights)
    save_identity("model.pt", x.shape[1], torch.float64)
    return x, y


@pytest.mark.parametrize("task", ROW_TASKS)
def test_a_weight_of_3_gives_the_figures_and_the_fit_of_3_copies(ictool, task):
    weights = np.random.default_rng(0).integers(4, size=500)
    x, y = save(task, weights)
    np.savez("copies.npz", x=x.repeat(weights, 0), y=y.repeat(weights, 0))
    job = "calibrate", "model.pt", "--task", task, "--fit-split", "all", "--l2", "0.01", "--no-temperature", "--dry-run"
    job += "--accept", "retraining"

    weighted, copied = ictool(*job, "--data", "rows.npz", *WEIGHTED), ictool(*job, "--data", "copies.npz", "--json")

    for one, other in zip(weighted.json["results"], copied.json["results"], strict=True):
        assert one["metrics"] == pytest.approx(other["metrics"], abs=1e-6)
        assert [each["actual"] for each in one["reliability"]] == pytest.approx(
            [each["actual"] for each in other["reliability"]]
        )
        assert one["intervals"].keys() == other["intervals"].keys()
        assert next(iter(one["intervals"].values())) == pytest.approx(next(iter(other["intervals"].values())))
    assert f"left out {(weights == 0).sum()} rows with a weight of 0" in noted(weighted)


@pytest.mark.parametrize("outputs", [1, 2])
def test_weighted_figures_of_two_classes_agree_with_scikit_learn(ictool, outputs):
    generator = np.random.default_rng(1)
    margin, w = generator.normal(-1, 2, 800).round(1), generator.exponential(size=800)  # rounded, for ties
    y, p = (generator.random(800) < 1 / (1 + np.exp(-margin / 2))).astype(int), 1 / (1 + np.exp(-margin))
    np.savez("rows.npz", x=np.stack([0 * margin, margin], 1)[:, 2 - outputs :], y=y, w=w)

    found = ictool("evaluate", "--scores", "logits", "--data", "rows.npz", "--threshold", 0.3, *WEIGHTED).metrics

    expected = {
        "nll": metrics.log_loss(y, p, sample_weight=w),
        "brier": metrics.brier_score_loss(y, p, sample_weight=w),
        "accuracy": metrics.accuracy_score(y, p > 0.5, sample_weight=w),
        "auc": metrics.roc_auc_score(y, p, sample_weight=w),
        "average_precision": metrics.average_precision_score(y, p, sample_weight=w),
        "precision": metrics.precision_score(y, p >= 0.3, sample_weight=w),
        "recall": metrics.recall_score(y, p >= 0.3, sample_weight=w),
        "specificity": metrics.recall_score(y, p >= 0.3, sample_weight=w, pos_label=0),
        "mean_probability": np.average(p, weights=w),
        "base_rate": np.average(y, weights=w),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-9)


def test_weighted_errors_of_a_regression_agree_with_scikit_learn(ictool):
    x, y = save(Task.REGRESSION, w := np.random.default_rng(0).exponential(size=300))

    found = ictool("evaluate", "model.pt", "--data", "rows.npz", *WEIGHTED).metrics

    assert found["rmse"] ** 2 == pytest.approx(metrics.mean_squared_error(y, x, sample_weight=w), abs=1e-9)
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(y, x, sample_weight=w), abs=1e-9)


@pytest.mark.parametrize(
    ("flags", "tolerance"),
    [((), 1e-5), (("--max-memory", "1MiB"), 1e-4), (("--solver", "sgd", "--lr", 0.05, "--epochs", 30), 0.05)],
)
def test_a_weighted_refit_is_scikit_learns(ictool, flags, tolerance):
    x, y = save(Task.BINARY, np.ones(20_000))
    np.savez("rows.npz", x=x, y=y, w=(w := np.where(y[:, 0] > 0, 5.0, 0.5)))

    exact = "--fit-split", "all", "--mode", "O", "--l2", 0, "--no-temperature"
    assert ictool("calibrate", "model.pt", "--data", "rows.npz", *exact, *flags, *WEIGHTED).json["mode"] == "O"

    peer = LogisticRegression(C=np.inf, tol=1e-10).fit(x, y[:, 0], sample_weight=w)
    weight, bias = (each.item() for each in torch.jit.load("model.calibrated.pt").parameters())
    assert (weight, bias) == pytest.approx((peer.coef_.item(), peer.intercept_.item()), abs=tolerance)


def test_a_temperature_follows_the_weights(ictool):
    rows = calibrated(Task.MULTICLASS, 8000, 3, spread=1.5)
    is_bold = np.arange(8000) % 2 == 0
    x = rows.outputs.numpy() * np.where(is_bold, 3, 1)[:, None]
    np.savez("rows.npz", x=x, y=rows.targets.numpy(), w=np.where(is_bold, 1, 1e-4))
    models = [save_identity(f"{name}.pt", 3) for name in "ab"]

    for job in ([models[0], "--mode", "T"], [*models, "--ensemble"]):
        outcome = ictool("calibrate", *job, "--data", "rows.npz", "--dry-run", *WEIGHTED)
        assert outcome.json["temperature"] == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize(
    ("weight", "others", "cause"),
    [
        (-1, 1, 'row 7: the weight "w" is -1'),
        (np.nan, 1, "missing or NaN"),
        (np.inf, 1, "is inf"),
        (0, 0, "every weight"),
    ],
)
def test_a_weight_that_is_none_is_refused(ictool, weight, others, cause):
    save(Task.MULTICLASS, np.where(np.arange(50) == 7, weight, others))

    assert cause in ictool("calibrate", "model.pt", "--data", "rows.npz", "--sample-weight", "w").refusal


def test_a_column_of_weights_that_is_not_named_gets_a_warning_with_the_flag(ictool):
    x, y = save(Task.MULTICLASS, np.ones(200))
    np.savez("rows.npz", x=x, y=y, sample_weight=np.ones(200))

    assert "Name it with --sample-weight" in warned(ictool("evaluate", "model.pt", "--data", "rows.npz", "--json"))


def test_training_follows_the_weights_and_holds_out_whole_groups(ictool):
    y = np.arange(600) % 2
    x = np.random.default_rng(0).normal(size=(600, 2)).astype(np.float32)
    np.savez("rows.npz", x=x, y=y, w=np.where(y, 9.0, 1.0), g=np.arange(600) // 10)
    Path("spec.yaml").write_text("train: rows.npz\nsample_weight: w\ngroup: g")
    Path("net.py").write_text("from torch import nn\n\ndef net():\n    return nn.Sequential(nn.Linear(2, 2))")
    Path("run.yaml").write_text(
        "arch: net.py:net\ndata: spec.yaml\nepochs: 30\nlearning_rate: 0.03\nvalidation: 0.2\nkeep: last"
    )

    trained = ictool("train", "run.yaml", "--json")

    assert trained.json["rows"] == 120
    assert trained.metrics["mean_probability"] == pytest.approx(0.9, abs=0.03)
    assert "Epoch 30 of 30 was the last" in noted(trained)
