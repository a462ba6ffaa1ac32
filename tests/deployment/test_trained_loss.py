"""--loss for a regression, and target_transform."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import norm
from sklearn.metrics import mean_pinball_loss

from ic_tool.tasks.gaussian import GaussianLoss
from ic_tool.tasks.quantiles import Pinball
from tests.command import save_identity, save_linear, save_rows
from tests.reference import noted, warned

JOB = "model.pt", "--data", "rows.npz"
QUANTILES = "--loss", "quantile:0.1,0.9"


def draw(rows, unit=1.0):
    """The mean is 3 x₀, and the deviation x₁."""
    x = torch.stack([torch.randn(rows), 0.5 + torch.rand(rows)], 1)
    return x, unit * (3 * x[:, 0] + x[:, 1] * torch.randn(rows))


def save_quantile_model(reach=1.28, unit=1.0):
    save_linear("model.pt", unit * torch.tensor([[3, -reach], [3, reach]]))


def outputs(x):
    return torch.jit.load("model.calibrated.pt")(x).detach().T


@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e5])
def test_quantiles_hold_their_coverage_in_plain_pytorch_in_any_units(ictool, unit):
    save_quantile_model(0.5, unit)
    save_rows("rows.npz", *draw(16_000, unit))

    outcome = ictool("calibrate", *JOB, *QUANTILES, "--json", "--report", "report.html")

    x, y = draw(50_000, unit)
    low, high = outputs(x)
    inside = ((low <= y) & (y <= high)).double()
    assert outcome.json["results"][0]["metrics"]["coverage"] < 0.45
    assert outcome.metrics["coverage"] == pytest.approx(0.8, abs=0.02)
    assert [inside[side].mean() for side in (x[:, 1] < 1, x[:, 1] > 1)] == pytest.approx([0.8, 0.8], abs=0.025)
    assert outcome.json["warnings"] == []
    assert [each["share"] for each in outcome.json["results"][-1]["coverage_curve"]] == pytest.approx(
        [0.1, 0.9], abs=0.02
    )
    again = ictool("evaluate", "model.calibrated.pt", *JOB[1:], "--json")
    assert again.metrics == pytest.approx(outcome.metrics)
    assert "--loss quantile:0.1,0.9" in noted(again)


def test_without_the_loss_quantiles_get_a_warning_or_a_refusal_that_names_it(ictool):
    save_quantile_model()
    x, y = draw(2000)
    save_rows("rows.npz", x, torch.stack([y, y], 1))
    assert "--loss quantile" in warned(ictool("calibrate", *JOB, "--json"))

    save_rows("rows.npz", x, y)
    assert "--loss" in ictool("evaluate", *JOB).refusal
    assert "--loss quantile" in ictool("evaluate", *JOB, "--task", "regression").refusal


def test_the_pinball_loss_agrees_with_scikit_learn(ictool):
    x, y = (each.double().numpy() for each in draw(500))
    values, w, levels = x @ [[3, 3, 3], [1, -1, 0]], np.random.default_rng(0).exponential(size=500), (0.9, 0.2, 0.5)
    np.savez("rows.npz", x=values, y=y, w=w)

    flags = "--loss", "quantile:0.9,0.2,0.5", "--sample-weight", "w", "--json", "--predictions", "out.csv"
    found = ictool("evaluate", "--scores", "values", *JOB[1:], *flags).metrics

    losses = [
        mean_pinball_loss(y, each, alpha=level, sample_weight=w) for each, level in zip(values.T, levels, strict=True)
    ]
    assert found["pinball"] == pytest.approx(np.mean(losses), abs=1e-9)
    assert found["coverage"] == pytest.approx(np.average((values[:, 1] <= y) & (y <= values[:, 0]), weights=w))
    assert found["width"] == pytest.approx(np.average(2 * x[:, 1], weights=w))
    assert "predicted_target_q0.2" in Path("out.csv").read_text()


def test_the_offset_is_the_order_statistic_of_split_conformal_prediction(ictool):
    y = np.random.default_rng(0).permutation(99).astype(float)
    np.savez("rows.npz", x=np.c_[y + np.sin(y), y + np.cos(y)], y=y)
    flags = "--fit-split", "all", "--mode", "linear", "--json"

    curve = ictool("calibrate", "--scores", "values", *JOB[1:], *QUANTILES, *flags).json["results"][-1][
        "coverage_curve"
    ]

    assert round(99 * curve[0]["share"]) in (9, 10)  # the 10th of 99 lies on the quantile, but for rounding
    assert round(99 * curve[1]["share"]) in (89, 90)


def test_a_gaussian_holds_its_coverage_under_a_scaled_target_with_long_tails(ictool):
    def draw_rows(rows):
        x = torch.randn(rows, 2)
        return x, 500 + 40 * (2 * x[:, 0] + (x[:, 1] / 2).exp() * torch.distributions.Laplace(0, 0.5).sample([rows]))

    save_linear("model.pt", torch.tensor([[2.0, 0.0], [0.0, 0.5]]), torch.tensor([0.0, -2.0]))
    x, y = draw_rows(16_000)
    save_rows("rows.npz", x, y)
    Path("spec.yaml").write_text("test: rows.npz\ntable: {target_scale: {mean: 500, std: 40}}")
    job = "model.pt", "--data", "spec.yaml", "--loss", "gaussian", "--json"

    before, outcome = ictool("evaluate", *job), ictool("calibrate", *job)

    expected = -norm.logpdf(y, 500 + 80 * x[:, 0], 40 * (x[:, 1] / 4 - 1).exp()).mean()
    assert before.metrics["gaussian_nll"] == pytest.approx(expected, rel=1e-5)
    x, y = draw_rows(50_000)
    mean, log_variance = outputs(x)
    inside = (((y - 500) / 40 - mean).abs() <= 1.645 * (log_variance / 2).exp()).double()
    assert [inside[side].mean() for side in (x[:, 1] < 0, x[:, 1] > 0)] == pytest.approx([0.9, 0.9], abs=0.02)
    assert outcome.json["warnings"] == []


def test_a_standard_deviation_is_not_taken_for_a_log_variance(ictool):
    save_linear("model.pt", torch.tensor([[0.3, 0.0], [0.0, 0.1]]))
    save_rows("rows.npz", *draw(2000, 0.1))

    assert "as a standard deviation" in ictool("calibrate", *JOB, "--loss", "gaussian").refusal


def test_the_absolute_loss_keeps_the_median_where_squared_error_takes_the_mean(ictool):
    x = torch.randn(12_000, 1)
    save_linear("model.pt", torch.tensor([[4.5]]), torch.tensor([0.3]))
    save_rows("rows.npz", x, 5 * x[:, 0] + torch.empty(12_000).exponential_())

    for flags, centre in ((("--loss", "absolute"), math.log(2)), ((), 1.0)):
        assert ictool("calibrate", *JOB, *flags, "--force").status == 0
        assert outputs(torch.zeros(1, 1)).item() == pytest.approx(centre, abs=0.04)


@pytest.mark.parametrize("loss", [Pinball((0.1, 0.7)), GaussianLoss(0.4)])
def test_the_gradients_are_the_numeric_ones(loss):
    logits, targets = torch.randn(2, 50).double() / 5, torch.randn(50, 2).double() / 5
    gradient = loss.with_gradient(logits.clone(), targets)[1]

    for output, step in enumerate(1e-6 * torch.eye(2).double()):
        rise = loss.of_rows(logits + step[:, None], targets) - loss.of_rows(logits - step[:, None], targets)
        assert torch.allclose(rise / 2e-6, gradient[output], atol=1e-6)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--loss", "quantile:0.01,0.99", "--group", "none"), "too few rows"),
        ((*QUANTILES, "--group", "g"), "too few groups"),
        (("--loss", "quantile:0.9,0.1", "--group", "none"), "in the order of the model's outputs"),
        (("--loss", "quantile:0.1,0.5,0.9"), "takes 3 of a model's outputs, and this one has 2"),
        (("--loss", "quantile:10,90"), "between 0 and 1"),
        (("--loss", "huber"), "is not known"),
    ],
)
def test_a_loss_that_does_not_suit_the_model_or_the_rows_is_refused(ictool, flags, cause):
    save_quantile_model()
    x, y = draw(300)
    np.savez("rows.npz", x=x.numpy(), y=y.numpy(), g=np.arange(300) // 10)

    assert cause in ictool("calibrate", *JOB, *flags).refusal


def test_a_model_of_the_logarithm_is_named_and_then_scored_in_its_own_units(ictool):
    x = torch.randn(2000, 1)
    price = (1.5 + x[:, 0] + 0.5 * torch.randn(2000)).exp()
    save_linear("model.pt", torch.ones(1, 1), torch.tensor([1.5]))
    save_rows("rows.npz", x, price)
    Path("spec.yaml").write_text("test: rows.npz\ntable: {target_transform: log}")

    assert "target_transform: log" in warned(ictool("evaluate", *JOB, "--json"))
    assert "target_transform: log" in ictool("calibrate", *JOB).refusal
    outcome = ictool("evaluate", "model.pt", "--data", "spec.yaml", "--json")
    assert outcome.metrics["rmse"] == pytest.approx((price.log() - 1.5 - x[:, 0]).square().mean().sqrt().item())

    save_rows("rows.npz", x, price.index_fill(0, torch.tensor(5), 0))
    assert "row 5: the target 0 has no log" in ictool("calibrate", "model.pt", "--data", "spec.yaml").refusal


@pytest.mark.parametrize("mode", ["auto", "O", "linear"])
def test_a_gaussian_whose_means_are_exact_is_calibrated(ictool, mode):
    x = torch.randn(400, 2)
    save_rows("val.npz", x, x[:, 0])
    job = "calibrate", save_identity("model.pt", 2), "--data", "val.npz", "--loss", "gaussian", "--mode", mode
    assert ictool(*job, "--json", "--accept", "retraining").metrics["rmse"] < 1e-5
    assert torch.jit.load("model.calibrated.pt")(x).isfinite().all()
