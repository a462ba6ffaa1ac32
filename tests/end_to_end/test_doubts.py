"""A doubt stops the run, and a sound run has none."""

import json
from pathlib import Path

import pytest
import torch

from benchmarks.spoilt_jobs import HARM, MISTAKES, outcome_of
from tests.command import save_identity, save_linear, save_rows
from tests.reference import draw_labels, warned

CALIBRATE = ("calibrate", "m.pt", "-o", "new.pt", "--json", "--data")


@pytest.mark.parametrize("mistake", MISTAKES)
def test_no_mistake_gets_a_harmed_model_written(mistake):
    assert outcome_of(5000 + [*MISTAKES].index(mistake), mistake).harm <= HARM


@pytest.mark.parametrize("seed", range(6000, 6008))
def test_a_sound_job_is_not_stopped_and_comes_to_no_harm(seed):
    outcome = outcome_of(seed)
    assert (outcome.messages, outcome.harm <= HARM) == ((), True)


@pytest.fixture
def swapped():
    save_linear("m.pt", weight := torch.tensor([[2.0, 0, 1, 0], [0, 2, -1, 0], [-1, -1, 0, 2]]))
    x = torch.randn(2000, 4)
    rows = zip(x[:, [0, 1, 3, 2]].tolist(), draw_labels(x @ weight.T).tolist(), strict=True)
    Path("rows.csv").write_text("\n".join(["a,b,d,c,y", *(",".join(map(str, [*row, y])) for row, y in rows)]))


def test_columns_in_another_order_are_named_and_the_gain_is_called_retraining(ictool, swapped):
    warnings = warned(ictool(*CALIBRATE, "rows.csv"))
    assert '"d" and "c" swapped' in warnings
    assert "retraining, not calibration. Its usual causes are columns in another order" in warnings


def test_a_stopped_run_writes_the_reports_and_no_model(ictool, swapped):
    reports = [Path(f"report.{suffix}") for suffix in ("json", "md", "html", "xml")]
    outcome = ictool(*CALIBRATE, "rows.csv", *(f"--report={path}" for path in reports))
    assert (outcome.status, json.loads(outcome.stdout)["passed"], list(Path().glob("new.pt*"))) == (1, False, [])
    assert all("retraining" in path.read_text() for path in reports)


def test_fail_on_warning_lets_a_sound_run_pass(ictool, swapped):
    Path("spec.yaml").write_text("test: rows.csv\ntable: {features: [a, b, c, d]}")
    assert ictool(*CALIBRATE, "spec.yaml", "--fail-on-warning").json["outputs"] == ["new.pt"]


@pytest.mark.parametrize("row", [3, 4, 500, 999])
def test_one_wild_target_is_named_by_its_row(ictool, row):
    save_identity("m.pt", 1)
    x = torch.randn(1000, 1)
    save_rows("rows.npz", x, (x + torch.randn(1000, 1) / 5).index_fill(0, torch.tensor(row), 999))
    warnings = warned(ictool(*CALIBRATE, "rows.npz"))
    assert f"rows.npz, row {row}: has the target 999" in warnings
    assert "preprocessing" not in warnings


@pytest.mark.parametrize("seed", range(6))
def test_a_rare_class_does_not_make_rows_look_memorised(ictool, seed):
    torch.manual_seed(seed)
    save_identity("m.pt", 1)
    x = 1.5 * torch.randn(6000, 1) - 6.4
    save_rows("rows.npz", x, torch.bernoulli(x.sigmoid()))
    assert "memorised" not in warned(ictool(*CALIBRATE, "rows.npz"))


def test_a_result_that_is_worse_on_the_test_rows_stops_the_run(ictool):
    save_identity("m.pt", 3)
    for split, temperature in (("validation", 3), ("test", 1)):
        x = 3 * torch.randn(1500, 3)
        save_rows(f"{split}.npz", x, draw_labels(x / temperature))
    Path("spec.yaml").write_text("validation: validation.npz\ntest: test.npz")
    assert "worse than the original on the test rows" in warned(ictool(*CALIBRATE, "spec.yaml"))


def test_two_swapped_columns_that_resemble_each_other_are_named(ictool):
    save_linear("m.pt", weight := torch.tensor([[3.0, 2, *[0.2] * 8]]))
    x = torch.randn(2000, 10)
    x[:, 1] = 0.9 * x[:, 0] + 0.4 * x[:, 1]
    save_rows("rows.npz", x[:, [1, 0, *range(2, 10)]], x @ weight.T + torch.randn(2000, 1) / 2)
    assert "column 0 and column 1 swapped" in warned(ictool(*CALIBRATE, "rows.npz"))


def test_a_model_that_predicts_the_logarithm_of_the_target_is_refused(ictool):
    save_identity("m.pt", 1)
    x = torch.randn(500, 1)
    save_rows("rows.npz", x, (x + torch.randn(500, 1) / 3).exp())
    assert "follows the logarithm of the target" in ictool(*CALIBRATE, "rows.npz").refusal


def test_evaluate_doubts_a_regression_far_worse_than_the_mean(ictool):
    save_linear("m.pt", torch.ones(1, 2))
    x = torch.randn(500, 2)
    save_rows("rows.npz", x * torch.tensor([12, 1]), x.sum(1))
    assert "predicting the mean" in warned(ictool("evaluate", "m.pt", "--data", "rows.npz", "--json"))
