"""No setting, gate or older file passes for another in silence."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tests.command import save_identity, save_linear, save_rows
from tests.reference import draw_labels, noted, reported_rows, warned


@pytest.fixture(autouse=True)
def _job():
    save_identity("m.pt", 3)
    x = 3 * torch.randn(1000, 3)
    save_rows("rows.npz", x, draw_labels(x / 2))


def configure(more=""):
    Path("ictool.yaml").write_text(f"model: m.pt\ndata: rows.npz\n{more}")


def test_a_penalty_in_the_file_does_not_move_the_temperature(ictool):
    configure("l2: 1")
    save_identity("m.pt", 2)
    save_rows("rows.npz", [[10, 0]] * 4, [0, 0, 0, 1])
    report = ictool("calibrate", "--mode", "T", "--fit-split", "all", "--json").json
    assert report["temperature"] == pytest.approx(10 / math.log(3))


def test_a_bare_evaluate_says_that_it_gates_the_uncalibrated_model(ictool):
    configure()
    assert warned(ictool("evaluate", "--json")) == ""
    ictool("calibrate")
    assert "run `ictool evaluate m.calibrated.pt`" in warned(ictool("evaluate", "--json"))
    assert warned(ictool("evaluate", "m.pt", "--json")) == ""


def test_a_flags_gates_add_to_the_files_and_the_variables(ictool, monkeypatch):
    configure("require: [ece<=0.0001, nll <= 9]")
    monkeypatch.setenv("ICTOOL_REQUIRE", "brier<=2")
    gates = ictool("evaluate", "--require", "nll<=9", "--require", "accuracy>=0", "--json").stopped["gates"]
    assert [(each["metric"], each["status"]) for each in gates] == [
        ("ece", "failed"),
        ("nll", "passed"),
        ("brier", "passed"),
        ("accuracy", "passed"),
    ]


@pytest.mark.parametrize(("scale", "status"), [(10, 0), (0.5, 1)])
def test_calibrate_holds_its_result_to_the_configured_baseline(ictool, scale, status):
    configure(f"baseline: {save_linear('old.pt', scale * torch.eye(3))}\nrequire: [nll<=baseline-0.02]")
    report = json.loads((outcome := ictool("calibrate", "--json", "--predictions", "out.csv")).stdout)
    rows, data = reported_rows(), np.load("rows.npz")
    baseline = F.cross_entropy(scale * torch.tensor(data["x"][rows]), torch.tensor(data["y"][rows])).item()
    assert report["gates"][0]["threshold"] == pytest.approx(baseline - 0.02)
    assert (outcome.status, Path("m.calibrated.pt").exists()) == (status, not status)


def test_a_failed_gate_says_that_an_older_output_is_in_place(ictool):
    configure()
    ictool("calibrate")
    outcome = ictool("calibrate", "--force", "--require", "nll<=0.001", "--json")
    assert outcome.status == 1
    assert "m.calibrated.pt" in noted(outcome)


def test_a_gate_fails_on_rows_that_were_fitted_on(ictool):
    configure("require: [nll<=9]")
    ictool("calibrate")
    assert ictool("evaluate", "m.calibrated.pt", "--strict").status == 0
    outcome = ictool("evaluate", "m.calibrated.pt", "--all-rows", "--json")
    assert (outcome.status, json.loads(outcome.stdout)["gates"][0]["status"]) == (1, "failed")


def test_a_folded_temperature_keeps_the_record_of_rows(ictool):
    configure()
    ictool("calibrate")
    assert ictool("fold", "m.calibrated.pt", "--temperature", 1.5, "-o", "cooler.pt").status == 0
    outcome = ictool("evaluate", "cooler.pt", "--json")
    assert (outcome.json["rows"], warned(outcome)) == (500, "")
