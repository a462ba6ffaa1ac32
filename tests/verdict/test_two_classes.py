"""A yes-or-no model is measured by its positive class, and a bias is no doubt."""

from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from torch import nn

import ic_tool
from tests.command import save_identity, save_rows
from tests.reference import draw_labels, reported_rows
from tests.verdict.jobs import CALIBRATE, save_weighted_fraud_job


def positive_ece(labels, probability):
    rate, claimed = calibration_curve(labels, probability, n_bins=10)
    sizes = np.histogram(probability, 10, (0, 1))[0]
    return float(np.average(np.abs(rate - claimed), weights=sizes[sizes > 0]))


def test_a_model_that_was_trained_with_class_weights_fails_its_gate(ictool):
    net, x, y = save_weighted_fraud_job()
    logits, labels = net(x).double().numpy(), y[:, 0].numpy()
    probability = 1 / (1 + np.exp(-logits[:, 0]))
    report = ictool("evaluate", "m.pt", "--data", "fraud.npz", "--require", "ece<=0.05", "--json").stopped
    figures = report["results"][0]["metrics"]
    assert (report["schema_version"], report["doubts"], report["gates"][0]["status"]) == (2, [], "failed")
    assert figures["top_label_ece"] < 0.05 < 0.25 < figures["ece"] == pytest.approx(positive_ece(labels, probability))
    assert figures["observed_expected"] == pytest.approx(labels.mean() / probability.mean())
    slope = LogisticRegression(C=np.inf, tol=1e-10).fit(logits, labels).coef_[0, 0]
    assert figures["calibration_slope"] == pytest.approx(slope, rel=1e-4)
    printed = ictool("evaluate", "m.pt", "--data", "fraud.npz").stdout
    assert "Accuracy" not in printed.split("\n\n")[1]
    assert f"{probability.mean():.2%} predicted against {labels.mean():.2%} observed" in printed.splitlines()[-1]


def test_it_is_calibrated_with_no_doubt_and_its_recall_is_shown(ictool):
    net, x, y = save_weighted_fraud_job()
    report = ictool(*CALIBRATE, "fraud.npz", "--predictions", "out.csv", "--report", "r.md").json
    assert (report["verdict"], report["doubts"], report["threshold"]) == ("improved", [], None)
    rows, table = reported_rows(), Path("r.md").read_text().partition("at a probability of 0.5")[2]
    for result, model in zip(
        (report["results"][0], report["results"][-1]), (net, torch.jit.load("new.pt")), strict=True
    ):
        recall = reference.recall_score(y[rows], model(x[rows]) >= 0)
        assert result["metrics"]["recall"] == pytest.approx(recall)
        assert f"{recall:.2%}" in table


def test_label_words_with_a_strong_bias_are_no_retraining(ictool):
    y = torch.arange(4000) % 4
    logits = 1.5 * torch.eye(4)[y] + torch.randn(4000, 4)
    np.savez("test.npz", logits=logits + torch.tensor([4.0, -1, 1, -2]), y=y)
    job = "calibrate", "--scores", "logits", "--data", "test.npz", "--json"
    assert ictool(*job).stopped["doubts"] == ["shares"]
    assert ictool(*job, "--prior", "rows").metrics["accuracy"] > 0.65


def test_a_reranker_whose_scores_are_far_from_zero_draws_no_doubt(ictool):
    y = torch.bernoulli(torch.full((3000, 1), 0.2))
    save_identity("m.pt", 1)
    save_rows("pairs.npz", 4 * (torch.randn(3000, 1) + 2 * y) - 2, y)
    assert ictool(*CALIBRATE, "pairs.npz").json["verdict"] == "improved"


@pytest.mark.parametrize("outputs", [1, 2, 3])
def test_pixels_get_the_positive_classs_figures_too(outputs):
    net, x = nn.Conv2d(2, outputs, 1).requires_grad_(False), 4 * torch.randn(40, 2, 6, 6)
    is_softmax = outputs == 2
    probability = net(x).softmax(1)[:, 1:] if is_softmax else net(x).sigmoid()
    y = torch.bernoulli(probability**2)
    figures = ic_tool.evaluate(net, (x, y[:, 0] if outputs < 3 else y)).results[0].metrics
    pairs = zip(*(each.transpose(0, 1).flatten(1).double().numpy() for each in (y, probability)), strict=True)
    assert figures["ece"] == pytest.approx(np.mean([positive_ece(*pair) for pair in pairs]), abs=1e-5)
    assert figures["observed_expected"] == pytest.approx(float(y.mean() / probability.mean()), rel=1e-5)


def test_with_no_positive_row_the_ratio_is_still_unsure():
    logits = torch.randn(50, 1) - 4
    result = ic_tool.evaluate(
        None, (logits, torch.zeros(50)), ic_tool.Settings(scores="logits", task="binary")
    ).results[0]
    assert result.metrics["observed_expected"] == 0
    assert result.intervals["observed_expected"].high > 1


def test_more_classes_keep_the_top_labels_error(ictool):
    save_identity("m.pt", 3)
    save_rows("val.npz", x := torch.randn(500, 3), draw_labels(x))
    figures = ictool("evaluate", "m.pt", "--data", "val.npz", "--json").metrics
    assert (figures["ece"], "base_rate" in figures) == (figures["top_label_ece"], False)
