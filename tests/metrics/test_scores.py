import itertools
import math

import numpy as np
import pytest
import torch
from scipy import integrate, optimize, special, stats
from sklearn import metrics as reference
from torch import nn

from ic_tool.core.choices import Task
from ic_tool.core.predictions import Predictions
from ic_tool.metrics import outcomes
from ic_tool.tasks.table import TASKS
from tests.command import save_identity, save_rows
from tests.simulated import ROW_TASKS, calibrated, save_predictions, score, with_outputs


def gaps(confidence, right, groups):
    return [(len(rows), abs(confidence[rows].mean() - right[rows].mean())) for rows in groups if len(rows)]


def by_width(confidence):
    return [np.flatnonzero((i / 10 <= confidence) & ((confidence < (i + 1) / 10) | (i == 9))) for i in range(10)]


def weighted(found):
    return sum(rows * gap for rows, gap in found) / sum(rows for rows, _ in found)


def smooth_ece(confidence, right):
    """From the definition: a sum of reflected Gaussians, integrated numerically."""
    grid = np.linspace(0, 1, 3001)[:, None]

    def error(width):
        images = (2 * shift + sign * confidence for shift in (-1, 0, 1) for sign in (1, -1))
        kernel = sum(np.exp(-0.5 * ((grid - image) / width) ** 2) for image in images) / (width * math.tau**0.5)
        return integrate.trapezoid(np.abs(kernel @ (confidence - right)), grid[:, 0]) / len(confidence)

    return optimize.brentq(lambda width: error(width) - width, 0.01, 0.4, xtol=1e-8)


def classifier_figures(probabilities, labels):
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    claim, truth = (probabilities[:, 1], labels) if probabilities.shape[1] == 2 else (confidence, right)
    columns = [gaps(column, labels == index, by_width(column)) for index, column in enumerate(probabilities.T)]
    return {
        "nll": reference.log_loss(labels, probabilities),
        "accuracy": reference.accuracy_score(labels, probabilities.argmax(axis=1)),
        "ece": weighted(gaps(claim, truth, by_width(claim))),
        "top_label_ece": weighted(gaps(confidence, right, by_width(confidence))),
        "mean_confidence": confidence.mean(),
        "brier": reference.brier_score_loss(labels, probabilities),
        "equal_mass_ece": weighted(gaps(claim, truth, np.array_split(np.argsort(claim), 10))),
        "classwise_ece": np.mean([weighted(column) for column in columns]),
        "smooth_ece": smooth_ece(claim, truth),
        "mce": max(gap for _, gap in gaps(claim, truth, by_width(claim))),
    }


def evaluate(ictool, logits, labels, *flags):
    model = save_identity("model.pt", len(logits[0]))
    return ictool("evaluate", model, "--data", save_rows("rows.npz", logits, labels), "--json", *flags)


def logits_of(*confidences):
    return [[math.log(each / (1 - each)) if each < 1 else 100, 0] for each in confidences]


@pytest.mark.parametrize("model", ["model.pt", "bold.pt"])
def test_multiclass_figures_match_independent_ones(ictool, model):
    rows = calibrated(Task.MULTICLASS, 200, spread=1.5)
    measured = ictool("evaluate", model, *save_predictions(rows), "--json").metrics
    probabilities = special.softmax(rows.outputs.numpy() * (2 if model == "bold.pt" else 1), axis=1)
    assert measured == pytest.approx(classifier_figures(probabilities, rows.targets.numpy()), abs=1e-6)


@pytest.mark.parametrize("task", [Task.BINARY, Task.MULTILABEL])
def test_sigmoid_figures_are_the_mean_of_each_labels(ictool, task):
    rows = calibrated(task, 200, outputs=2, spread=1.5)
    measured = ictool("evaluate", "bold.pt", *save_predictions(rows), "--json").metrics
    labels = [
        classifier_figures(np.stack([1 - probability, probability], axis=1), truth.astype(int))
        for probability, truth in zip(special.expit(2 * rows.outputs.numpy().T), rows.targets.numpy().T, strict=True)
    ]
    assert {name: measured[name] for name in labels[0]} == pytest.approx(
        {name: np.mean([each[name] for each in labels]) for name in labels[0]}, abs=1e-6
    )


@pytest.mark.parametrize("outputs", [1, 3])
def test_regression_figures_match_independent_ones(ictool, outputs):
    rows = calibrated(Task.REGRESSION, 200, outputs)
    measured = ictool("evaluate", "bold.pt", *save_predictions(rows), "--json").metrics
    predicted, actual = 2 * rows.outputs.numpy(), rows.targets.numpy()
    expected = {
        "rmse": reference.mean_squared_error(actual, predicted) ** 0.5,
        "e_avg": actual.mean() - predicted.mean(),
        "mae": reference.mean_absolute_error(actual, predicted),
        "slope": np.mean([stats.linregress(*pair).slope for pair in zip(predicted.T, actual.T, strict=True)]),
    }
    assert measured == pytest.approx(expected, abs=1e-6)


def test_confidence_of_one_falls_in_the_last_bin(ictool):
    assert evaluate(ictool, logits_of(0.95, 1), [0, 1], "--bins", 15).metrics["ece"] == pytest.approx(0.475, abs=1e-6)


def test_a_bin_holds_its_lower_edge(ictool):
    assert evaluate(ictool, logits_of(0.5, 0.55), [0, 1]).metrics["top_label_ece"] == pytest.approx(0.025, abs=1e-6)


def test_the_class_count_comes_from_the_head(ictool):
    assert evaluate(ictool, logits_of(0.9, 0.8), [0, 0]).metrics["ece"] == pytest.approx(0.15, abs=1e-6)


def test_one_logit_scores_as_a_pair_with_zero(ictool):
    rows = calibrated(Task.BINARY, 300)
    rows.outputs[:5] = 0
    labels = rows.targets[:, 0].long()
    single = evaluate(ictool, rows.outputs, labels).json["results"][0]
    pair = evaluate(ictool, nn.functional.pad(rows.outputs, (1, 0)), labels).json["results"][0]
    assert single["metrics"] == pytest.approx(pair["metrics"], abs=1e-8)
    assert single["intervals"]["ece"] == pytest.approx(pair["intervals"]["ece"], abs=1e-6)


def test_smooth_ece_keeps_the_weight_of_rows_at_full_confidence(ictool):
    outcome = evaluate(ictool, logits_of(*[1] * 500, *[0.6] * 500), [0] * 700 + [1] * 300)
    assert outcome.metrics["smooth_ece"] == pytest.approx(0.1, abs=1e-6)


def test_the_last_operation_says_what_an_output_is_and_its_range_does_not(ictool):
    logits, labels = [[30.0, 0.0], [0.5, 0.25], [0.0, 1.0]], [0, 1, 1]
    plain = evaluate(ictool, logits, labels).metrics
    layer = nn.Linear(2, 2, bias=False)
    layer.weight.data = torch.eye(2)
    torch.jit.script(nn.Sequential(layer, nn.Softmax(dim=1)).eval()).save("softmax.pt")
    assert ictool("evaluate", "softmax.pt", "--data", "rows.npz", "--json").metrics == pytest.approx(plain, abs=1e-6)
    in_range = evaluate(ictool, [[1.0000001, 0.0], [0.25, 0.75]], [0, 1]).metrics
    assert in_range["mean_confidence"] == pytest.approx(special.expit([1, 0.5]).mean(), abs=1e-6)


@pytest.mark.parametrize(("value", "label"), [(math.nan, 0), (0.0, -1), (0.0, 2)])
def test_a_bad_row_is_named_and_never_averaged(ictool, value, label):
    logits, labels = [[1.0, 0.0] for _ in range(12)], [0, 1] * 6
    logits[7][0], labels[7] = value, label
    assert "rows.npz, row 7" in evaluate(ictool, logits, labels).refusal


def test_extreme_logits_give_an_exact_loss():
    rows = Predictions(Task.MULTICLASS, torch.tensor([[5000.0, 0], [0, -math.inf]]).double(), torch.tensor([1, 0]))
    figures = score(rows)
    assert (figures["nll"], figures["brier"], figures["ece"]) == (2500, 0.5, 0.5)


def test_a_diverged_network_has_no_headline_figures():
    rows = calibrated(Task.MULTICLASS, 10)
    rows.outputs[3] = math.nan
    assert all(map(math.isnan, TASKS[rows.task].headline(rows, 10).values()))


def test_constant_predictions_have_no_slope():
    rows = calibrated(Task.REGRESSION, 10, outputs=1)
    assert math.isnan(score(with_outputs(rows, torch.full((10, 1), 0.1).double()))["slope"])


@pytest.mark.parametrize(("task", "bins"), list(itertools.product(ROW_TASKS, [1, 7])))
def test_figures_depend_on_neither_row_order_nor_block_size(task, bins, monkeypatch):
    rows = calibrated(task, 301)
    rows = with_outputs(rows, rows.outputs.round() * 1.37)  # many ties
    whole = score(rows, bins)
    monkeypatch.setattr(outcomes, "BLOCK_CELLS", 64)
    assert score(rows.take(torch.randperm(301)), bins) == pytest.approx(whole, abs=1e-7)
    assert TASKS[rows.task].headline(rows, bins).items() <= score(rows, bins).items()
