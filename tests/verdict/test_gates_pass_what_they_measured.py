import shutil

import pytest
import torch

from tests.command import save_identity, save_linear, save_rows
from tests.reference import draw_labels, noted

EVALUATE = ("evaluate", "m.pt", "--data", "val.npz", "--json", "--require")


def save_right(right, rows):
    """m.pt is right on so many rows, and old.pt on all."""
    y, signs = torch.arange(rows) % 2, torch.where(torch.arange(rows) < right, 1.0, -1.0)
    save_rows("val.npz", (2 * y[:, None] - 1) * torch.stack([signs, signs.abs()], 1) * (2 + torch.rand(rows, 1)), y)
    save_linear("m.pt", torch.tensor([[1.0, 0]]))
    save_linear("old.pt", torch.tensor([[0, 1.0]]))


@pytest.mark.parametrize("right", [19, 20])
def test_under_strict_twenty_rows_cannot_show_95_percent(ictool, right):
    save_right(right, 20)
    assert ictool(*EVALUATE, "accuracy>=0.95").json["gates"][0]["status"] == "passed"
    assert ictool(*EVALUATE, "accuracy>=0.95", "--strict").stopped["gates"][0]["status"] == "undecided"
    assert ictool(*EVALUATE, "accuracy>=0.7", "--strict").json["passed"]


def test_a_margin_is_a_number_and_the_measured_change_must_meet_it(ictool):
    save_right(198, 200)
    missed = ictool(*EVALUATE, "accuracy>=baseline-0.005", "--baseline", "old.pt").stopped["gates"][0]
    assert (missed["status"], missed["within_noise"]) == ("failed", True)
    for gate in ("accuracy>=baseline", "accuracy>=baseline-0.015"):
        assert ictool(*EVALUATE, gate, "--baseline", "old.pt").json["gates"][0]["status"] == "undecided"
        assert ictool(*EVALUATE, gate, "--baseline", "old.pt", "--fail-on-warning").status == 1


def test_strict_refuses_a_figure_that_has_no_interval(ictool):
    assert "mce has no interval" in ictool(*EVALUATE, "mce<=0.5", "--strict").refusal


@pytest.fixture
def calibrated(ictool):
    save_identity("model.pt", 3)
    save_rows("val.npz", x := 4 * torch.randn(600, 3), draw_labels(x / 2))
    return ictool("calibrate", "model.pt", "--data", "val.npz", "--json").json


def test_a_gate_on_fitted_rows_fails(ictool, calibrated):
    job = "--data", "val.npz", "--require", "nll<=9", "--json"
    assert (
        "fitted on these rows"
        in ictool("evaluate", "model.calibrated.pt", *job, "--all-rows").stopped["gates"][0]["message"]
    )
    assert ictool("calibrate", "model.pt", *job, "--fit-split", "all", "-o", "all.pt").stopped["verdict"] == "stopped"


def test_a_renamed_copy_finds_its_record_by_the_heads_values(ictool, calibrated):
    shutil.copy("model.calibrated.pt", "m.pt")
    outcome = ictool(*EVALUATE, "nll<=9")
    assert outcome.json["rows"] == 300
    assert outcome.metrics == pytest.approx(calibrated["results"][-1]["metrics"])
    assert "model.calibrated.pt.ictool" in noted(outcome)
    assert ictool("evaluate", "model.pt", "--data", "val.npz", "--json").json["rows"] == 600
