"""`--scores`: a model's outputs stand in for the model."""

from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss
from torch import nn
from torch.nn import functional as F

from tests.command import save_identity, save_linear, save_rows
from tests.reference import draw_labels, figures, loss_and_accuracy, noted, reported_rows, warned

PUBLISHED = [
    *("adrenalmnist_resnet50", "agnews_gpt2", "cifar100_resnet-20", "cifar10_resnet-20", "fvcaus_plda"),
    *("iemocap_wav2vec_pt", "lenet-5-cifar-10", "sst2_gpt2", "wideresnet-16-4-cifar-100"),
]


def scores(ictool, command, kind, *more, data="rows.npz"):
    return ictool(command, *more, "--scores", kind, "--data", data, "--json")


@pytest.fixture
def skewed():
    """A head whose logits need more than a temperature, and rows for it."""
    weight, bias, x = 2 * torch.randn(4, 6), torch.randn(4), torch.randn(3000, 6)
    save_linear("m.pt", weight, bias)
    logits = x @ weight.T + bias
    return x, logits, draw_labels(logits * torch.tensor([0.5, 0.6, 0.4, 0.5]) + torch.tensor([0.6, 0, 0, -0.5]))


@pytest.mark.parametrize("kind", ["logits", "probabilities"])
@pytest.mark.parametrize("mode", ["auto", "T", "O", "A", "matrix"])
def test_the_map_folded_into_the_head_gives_the_reported_figures(ictool, skewed, kind, mode):
    x, logits, y = skewed
    np.savez("rows.npz", **{kind: logits if kind == "logits" else logits.double().softmax(1), "labels": y})
    outcome = scores(ictool, "calibrate", kind, "--mode", mode, "--prior", "rows", "--predictions", "out.csv")
    assert (outcome.json["outputs"], warned(outcome)) == (["rows.ictool"], "")
    assert ictool("fold", "m.pt", "rows.ictool", "-o", "new.pt").status == 0
    rows = reported_rows()
    assert loss_and_accuracy(outcome) == figures(torch.jit.load("new.pt")(x[rows]), y[rows])
    assert loss_and_accuracy(scores(ictool, "evaluate", kind, "rows.ictool")) == pytest.approx(
        loss_and_accuracy(outcome)
    )


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_logits_calibrate_with_one_command(ictool, real_data, name):
    path = real_data(f"logits/{name}.npz")
    logits, y = (torch.from_numpy(np.load(path)[key]) for key in ("logits", "labels"))
    prior = ["--prior", "rows"] * name.endswith("gpt2")  # its label words are biased, which looks like resampling
    outcome = scores(ictool, "calibrate", "logits", *prior, "-o", "map.ictool", "--predictions", "out.csv", data=path)
    ictool("fold", save_identity("m.pt", logits.shape[1], torch.float64), "map.ictool", "-o", "new.pt")
    rows = reported_rows()
    assert loss_and_accuracy(outcome) == figures(torch.jit.load("new.pt")(logits[rows].double()), y[rows])
    assert outcome.metrics["nll"] < outcome.json["results"][0]["metrics"]["nll"]


def test_scores_give_the_figures_of_the_model_that_made_them(ictool, skewed):
    x, logits, y = skewed
    save_rows("inputs.npz", x, y)
    save_rows("rows.npz", logits, y)
    by_model = ictool(
        "calibrate", "m.pt", "--data", "inputs.npz", "--mode", "vector", "--prior", "rows", "--json"
    ).metrics
    assert scores(ictool, "calibrate", "logits", "--mode", "vector", "--prior", "rows").metrics == pytest.approx(
        by_model, abs=1e-3
    )


def test_one_column_means_two_classes(ictool):
    p = torch.rand(500).double()
    np.savez("rows.npz", probabilities=p, y=(y := torch.bernoulli(p).long()))
    outcome = scores(ictool, "evaluate", "probabilities")
    assert (outcome.json["task"], outcome.metrics["nll"]) == ("binary", pytest.approx(log_loss(y, p)))


def test_a_regressions_values_get_a_straight_line(ictool):
    save_linear("m.pt", torch.tensor([[2.0]]), torch.ones(1))
    x = torch.randn(500, 1)
    save_rows("rows.npz", 2 * x + 1, 2.2 * x + 1.3)
    scores(ictool, "calibrate", "values", "--mode", "linear")
    ictool("fold", "m.pt", "rows.ictool", "-o", "new.pt")
    torch.testing.assert_close(torch.jit.load("new.pt")(x), 2.2 * x + 1.3, atol=1e-4, rtol=0)
    assert "--scores values" in scores(ictool, "evaluate", "logits").refusal


def test_a_tables_column_names_give_the_order_of_the_classes(ictool):
    logits = torch.randn(50, 3)
    y = draw_labels(logits)
    lines = [
        ",".join(map(str, [*row, ("dog", "ant", "cat")[label]]))
        for row, label in zip(logits.softmax(1).tolist(), y, strict=True)
    ]
    Path("rows.csv").write_text("\n".join(["p_dog,p_ant,p_cat,label", *lines]))
    assert loss_and_accuracy(scores(ictool, "evaluate", "probabilities", data="rows.csv")) == figures(logits, y)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([0.5, 0.6], "row 2: its probabilities sum to 1.1, not 1"),
        ([1.5, -0.5], "row 2: a probability is not between 0 and 1"),
        ([np.nan, 1], "row 2: an input is nan"),
    ],
)
def test_what_is_no_probability_is_refused_by_row(ictool, row, cause):
    save_rows("rows.npz", [[0.5, 0.5], [0.2, 0.8], row], [0, 1, 1])
    assert cause in scores(ictool, "evaluate", "probabilities").refusal


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("label", [0, 1])
def test_exact_0_and_1_are_clipped_as_scikit_learn_does_and_warn_if_wrong(ictool, columns, label):
    p, y = np.array([0.0, 1, 0.3, 0.6]), [label, 1, 0, 1]
    np.savez("rows.npz", x=np.stack([1 - p, p], 1)[:, -columns:], y=y)
    outcome = scores(ictool, "evaluate", "probabilities")
    assert outcome.metrics["nll"] == pytest.approx(log_loss(y, p))
    assert "no chance" in warned(outcome) if label else "2 rows hold a probability of 0 or 1" in noted(outcome)


def test_probabilities_given_as_logits_draw_a_warning(ictool, skewed):
    save_rows("rows.npz", skewed[1].softmax(1), skewed[2])
    assert "look like probabilities" in warned(scores(ictool, "evaluate", "logits"))


def test_a_map_suits_only_what_it_was_fitted_on(ictool, skewed):
    save_rows("rows.npz", skewed[1], skewed[2])
    scores(ictool, "calibrate", "logits", "--mode", "vector", "--prior", "rows")
    torch.jit.script(nn.Sequential(nn.Linear(6, 4, bias=False))).save("bare.pt")
    assert (
        "maps 4 scores a row, but the head of o.pt gives 3"
        in ictool("fold", save_identity("o.pt", 3), "rows.ictool").refusal
    )
    assert "has no bias" in ictool("fold", "bare.pt", "rows.ictool").refusal
    assert "was fitted on logits" in scores(ictool, "evaluate", "probabilities", "rows.ictool").refusal
    assert "is no map of scores" in scores(ictool, "evaluate", "logits", "m.pt").refusal
    assert "exists already" in scores(ictool, "calibrate", "logits").refusal


def test_a_map_that_is_a_temperature_folds_into_a_head_that_can_only_be_scaled(ictool):
    net, x = nn.Sequential(nn.Linear(3, 3), nn.ReLU()).requires_grad_(False), 6 * torch.randn(600, 3)
    torch.jit.script(net).save("m.pt")
    save_rows("rows.npz", net(x), y := draw_labels(net(x) / 2))
    outcome = scores(ictool, "calibrate", "logits", "--mode", "T", "--fit-split", "all")
    ictool("fold", "m.pt", "rows.ictool", "-o", "new.pt")
    assert outcome.metrics["nll"] == pytest.approx(F.cross_entropy(torch.jit.load("new.pt")(x), y).item())


def test_a_temperature_breaks_no_tie(ictool):
    votes = torch.randint(1, 4, (2000, 3)).double()
    np.savez("rows.npz", x=votes / votes.sum(1, keepdim=True), y=draw_labels(2 * votes.log()))
    final = scores(ictool, "calibrate", "probabilities", "--mode", "T", "--accept", "unseen").json["results"][-1]
    assert final["comparison"]["decisions"]["changed"] == 0


@pytest.mark.parametrize("name", ["ham", "spam"])
def test_a_lone_columns_name_gives_the_positive_class(ictool, name):
    other = {"ham": "spam", "spam": "ham"}[name]
    Path("rows.csv").write_text(f"p_{name},label\n0.9,{name}\n0.2,{other}\n")
    assert scores(ictool, "evaluate", "probabilities", data="rows.csv").metrics["accuracy"] == 1
