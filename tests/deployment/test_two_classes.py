"""The positive class's figures, and --threshold."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.command import save_linear, save_rows
from tests.reference import noted


def rare_positives(rows=12_000, share=0.05, outputs=1):
    """The model is right for balanced classes, in its first feature, and has missed the second."""
    y = (torch.rand(rows) < share).long()
    x = torch.randn(rows, 2) + (y[:, None] - 0.5) * torch.tensor([2.5, 1.0])
    save_linear("model.pt", torch.tensor([[0.0, 0.0], [2.5, 0.0]])[2 - outputs :])
    save_rows("rows.npz", x, y)
    return x, y


def probabilities(path, x):
    logits = torch.jit.load(path)(x).double()
    return logits.sigmoid()[:, 0] if logits.shape[1] == 1 else logits.softmax(1)[:, 1]


def test_a_temperature_leaves_the_positive_classs_error_in_plain_sight(ictool):
    rare_positives()

    outcome = ictool(
        "calibrate", "model.pt", "--data", "rows.npz", "--mode", "T", "--report", "r.json", "--report", "r.html"
    )

    final = json.loads(Path("r.json").read_text())["results"][-1]
    assert final["metrics"]["mean_probability"] > 2.5 * final["metrics"]["base_rate"]
    assert 'Deciding on "1"' in outcome.stdout
    assert f"{final['metrics']['mean_probability']:.2%}, but its rate is" in outcome.stdout
    bins = final["positive_reliability"]
    assert sum(each["predicted"] > each["interval"][1] for each in bins) >= 8
    assert max(each["rows"] for each in bins) < 0.5 * sum(each["rows"] for each in bins)
    assert "Avg. precision" in Path("r.html").read_text()
    assert "Probability" in ictool("reliability", "model.pt", "--data", "rows.npz", "-o", "diagram.png").stdout


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("flags", [(), ("--mode", "T"), ("--prior", "0.01"), ("--l2", "0.01")])
def test_the_new_threshold_makes_the_same_decisions_on_new_rows(ictool, outputs, flags):
    rare_positives(outputs=outputs)

    outcome = ictool("calibrate", "model.pt", "--data", "rows.npz", "--threshold", 0.3, *flags, "--json")

    x, threshold = torch.randn(5000, 2), outcome.json["threshold"]
    before, after = probabilities("model.pt", x), probabilities("model.calibrated.pt", x)
    assert torch.equal(before >= 0.3, after >= threshold)
    assert not torch.equal(before >= 0.3, after >= 0.3)
    assert len({round(each["metrics"]["recall"], 12) for each in outcome.json["results"]}) == 1
    assert ["class shares" in each for each in outcome.json["warnings"]] in ([], [True] * ("--prior" not in flags))


def test_without_a_threshold_the_report_says_that_one_would_have_moved(ictool):
    rare_positives()

    printed = ictool("calibrate", "model.pt", "--data", "rows.npz", "--mode", "T").stdout

    assert "No decision changed at p = 0.5." in printed
    assert "--threshold" in printed


def test_evaluate_judges_each_model_at_its_own_threshold(ictool):
    rare_positives()
    threshold = ictool("calibrate", "model.pt", "--data", "rows.npz", "--threshold", 0.3, "--json").json["threshold"]
    job = "evaluate", "model.calibrated.pt", "--baseline", "model.pt", "--data", "rows.npz", "--json"

    outcome = ictool(*job, "--require", "recall>=baseline", "--strict")

    assert [each["threshold"] for each in outcome.json["results"]] == [0.3, threshold]
    assert outcome.json["gates"][0]["status"] == "passed"
    assert "in place of the threshold 0.3" in noted(outcome)
    assert ictool(*job, "--threshold", 0.4).json["threshold"] == 0.4


def test_rows_that_lie_on_the_threshold_keep_their_side(ictool):
    generator = np.random.default_rng(0)
    p = generator.integers(1, 10, 4000) / 10
    np.savez("rows.npz", x=p, y=generator.random(4000) < p**2)

    outcome = ictool("calibrate", "--scores", "probabilities", "--data", "rows.npz", "--threshold", 0.3, "--json")

    assert outcome.json["mode"] != "none"
    assert outcome.metrics["specificity"] == outcome.json["results"][0]["metrics"]["specificity"]


def test_a_refit_that_changes_the_ranking_keeps_the_recall_and_says_so(ictool):
    rare_positives(40_000)

    outcome = ictool("calibrate", "model.pt", "--data", "rows.npz", "--threshold", 0.3, "--mode", "O", "--json")

    assert "changes the ranking" in noted(outcome)
    assert outcome.metrics["recall"] == pytest.approx(outcome.json["results"][0]["metrics"]["recall"], abs=0.02)


def test_a_threshold_needs_two_classes(ictool):
    rare_positives(200)
    job = "evaluate", "model.pt", "--data", "rows.npz"
    assert "above 0 and below 1" in ictool(*job, "--threshold", 30).refusal

    save_linear("model.pt", torch.randn(3, 2))
    assert "is for two classes" in ictool(*job, "--threshold", 0.3).refusal
