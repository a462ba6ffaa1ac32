"""No setting, gate or older file passes for another in silence."""

import json
import math
from pathlib import Path

import pytest
import torch

from tests.command import save_identity, save_rows
from tests.reference import draw_labels, warned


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


def test_gates_that_a_flag_replaces_are_named(ictool):
    configure("require: [ece<=0.0001]")
    assert "only nll<=9 counts, and not ece<=0.0001" in warned(ictool("evaluate", "--require", "nll<=9", "--json"))


def test_calibrate_says_which_baseline_its_gates_mean(ictool):
    configure(f"baseline: {save_identity('old.pt', 3)}\nrequire: [nll<=baseline]")
    assert '"baseline" is that original' in warned(ictool("calibrate", "--json"))


def test_a_failed_gate_says_that_an_older_output_is_in_place(ictool):
    configure()
    ictool("calibrate")
    outcome = ictool("calibrate", "--force", "--require", "nll<=0.001", "--json")
    assert outcome.status == 1
    assert "m.calibrated.pt" in json.loads(outcome.stdout)["warnings"][0]


def test_a_strict_gate_is_undecided_on_rows_that_were_fitted_on(ictool):
    configure("require: [nll<=9]")
    ictool("calibrate")
    assert ictool("evaluate", "m.calibrated.pt", "--strict").status == 0
    outcome = ictool("evaluate", "m.calibrated.pt", "--all-rows", "--strict", "--json")
    assert (outcome.status, json.loads(outcome.stdout)["gates"][0]["status"]) == (1, "undecided")


def test_a_folded_temperature_keeps_the_record_of_rows(ictool):
    configure()
    ictool("calibrate")
    assert ictool("fold", "m.calibrated.pt", "--temperature", 1.5, "-o", "cooler.pt").status == 0
    outcome = ictool("evaluate", "cooler.pt", "--json")
    assert (outcome.json["rows"], warned(outcome)) == (500, "")
