import math

import numpy as np
import pytest
import torch
from scipy import stats

from benchmarks import intervals as simulation
from ic_tool.core.choices import Task
from ic_tool.core.predictions import Predictions
from ic_tool.metrics.intervals import mean_interval, share_interval
from tests.simulated import ROW_TASKS, calibrated, compare, save_predictions, with_outputs


@pytest.fixture(autouse=True)
def _small_population(monkeypatch):
    monkeypatch.setattr(simulation, "POPULATION", 20_000)


@pytest.mark.parametrize("rows", [2, 4, 6, 30, 1000])
def test_a_symmetric_sample_gets_students_interval(rows):
    values = np.linspace(-1, 3, rows)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean_interval(values.mean(), values) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("right", [0, 1, 37, 50])
def test_accuracy_gets_wilsons_interval(right):
    expected = stats.binomtest(right, 50).proportion_ci(method="wilson")
    assert share_interval(right / 50, 50) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("name", ["10 classes, calibrated", "Binary", "Regression"])
def test_intervals_cover_the_truth_and_shrink_as_the_root_of_the_rows(name):
    world = simulation.WORLDS[name]()
    covered, _ = simulation.coverage(world, 400, trials=100)
    assert min(covered.values()) >= 0.88, covered  # 100 trials measure 95 % to within about 4 points
    assert 0.92 <= np.mean(list(covered.values())) <= 0.98
    (_, widths), (_, narrower) = (simulation.coverage(world, rows, trials=5) for rows in (100, 10_000))
    assert all(narrower[figure] < widths[figure] / 5 for figure in widths), (widths, narrower)


def test_gates_seldom_fail_an_equal_model_and_catch_a_worse_one():
    gates = ("nll<=baseline", "accuracy>=baseline", "ece<=baseline")
    assert max(simulation.failure_rates(simulation.equally_good(), 500, 100, gates).values()) <= 0.05
    caught = simulation.failure_rates(simulation.three_points_worse(), 5000, 30, ("accuracy>=baseline-0.005",))
    assert min(caught.values()) >= 0.8


def test_a_calibrated_model_on_100_rows_is_within_the_noise_floor(ictool):
    data = save_predictions(calibrated(Task.MULTICLASS, 100, outputs=10))
    result = ictool("evaluate", "model.pt", *data, "--json").json["results"][0]
    assert result["noise_floor"]["mean"] == pytest.approx(0.08, abs=0.02)
    assert result["noise_floor"]["within"]
    assert result["intervals"]["ece"][0] == 0 < result["metrics"]["ece"] < result["intervals"]["ece"][1]
    assert min(low for low, _ in result["intervals"].values()) >= 0
    assert "ECE is as low as these rows can show" in ictool("evaluate", "model.pt", *data).stdout


@pytest.mark.parametrize("bins", [1, 10])
def test_the_noise_floor_is_what_redrawn_labels_show(bins):
    rows = calibrated(Task.MULTICLASS, 300)
    floor = compare(rows, rows, bins=bins).results[0].noise_floor
    confidence = rows.outputs.softmax(dim=1).amax(dim=1)
    gaps = torch.bernoulli(confidence.expand(4000, -1)) - confidence
    places = torch.nn.functional.one_hot((confidence * bins).long().clamp(max=bins - 1)).double()
    shown = (gaps @ places).abs().sum(dim=1) / 300
    assert (floor.mean, floor.high) == pytest.approx((float(shown.mean()), float(shown.quantile(0.975))), rel=0.08)


def test_a_few_rows_that_are_all_right_do_not_prove_calibration():
    rows = Predictions(Task.MULTICLASS, torch.tensor([[20.0, 0]] * 20).double(), torch.zeros(20).long())
    result = compare(rows, rows).results[0]
    assert result.within_noise_floor
    assert result.intervals["ece"].high > 0.1


@pytest.mark.parametrize("task", ROW_TASKS)
def test_a_copy_differs_by_exactly_nothing(task):
    rows = calibrated(task, 2000)
    comparison = compare(rows, with_outputs(rows, rows.outputs.clone())).results[1].comparison
    assert set(comparison.differences.values()) == {0}
    assert set(comparison.intervals.values()) == {(0, 0)}


def test_a_rounded_copy_has_narrow_paired_intervals():
    rows = calibrated(Task.MULTICLASS, 2000)
    result = compare(rows, with_outputs(rows, rows.outputs.half().double())).results[1]
    for name, (low, high) in result.comparison.intervals.items():
        assert high - low < (result.intervals[name].high - result.intervals[name].low) / 4


def test_only_a_temperature_makes_equal_accuracy_certain():
    rows = calibrated(Task.MULTICLASS, 40)
    cooled = compare(rows, with_outputs(rows, (rows.outputs / 1.7).float().double())).results[1].comparison
    agreeing = compare(rows, with_outputs(rows, rows.outputs**3)).results[1].comparison
    assert cooled.intervals["accuracy"] == (0, 0)
    assert agreeing.decisions.changed == 0
    assert agreeing.intervals["accuracy"].low < -0.02


@pytest.mark.parametrize("task", ROW_TASKS)
def test_one_row_gives_figures_but_no_interval_for_a_mean(task):
    rows = calibrated(task, 1)
    result = compare(rows, with_outputs(rows, rows.outputs + 0.5)).results[1]
    loss = "rmse" if task is Task.REGRESSION else "nll"
    assert math.isfinite(result.metrics[loss])
    assert all(map(math.isnan, result.intervals[loss] + result.comparison.intervals[loss]))


def test_changed_decisions_are_counted():
    def choosing(*classes):
        return Predictions(Task.MULTICLASS, torch.eye(3).double()[list(classes)], torch.zeros(6).long())

    decisions = compare(choosing(0, 1, 2, 0, 1, 2), choosing(0, 0, 0, 1, 2, 2)).results[1].comparison.decisions
    assert (decisions.changed, decisions.put_right, decisions.put_wrong) == (4, 2, 1)
