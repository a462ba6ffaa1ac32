"""--prior, given and estimated."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ic_tool
from tests.command import save_linear, save_rows
from tests.reference import noted, warned

PRODUCTION = [0.8, 0.15, 0.05]
ESTIMATE = "--prior", "estimate", "--unlabeled", "new.npz", "--json"


def draw(rows, shares):
    """The true logits are 2 x, plus the logarithm of the shares."""
    y = torch.multinomial(torch.tensor(shares), rows, replacement=True)
    return torch.randn(rows, len(shares)) + 2 * F.one_hot(y, len(shares)), y


@pytest.fixture
def job():
    save_linear("model.pt", 4 * torch.eye(3))
    save_rows("rows.npz", *draw(8000, [0.2, 0.3, 0.5]))
    np.savez("new.npz", x=draw(4000, PRODUCTION)[0].numpy())
    return "model.pt", "--data", "rows.npz"


def excess_loss(path="model.calibrated.pt"):
    x, y = draw(50_000, PRODUCTION)
    loss = F.cross_entropy(torch.jit.load(path)(x), y).item()
    return loss, loss / F.cross_entropy(2 * x + torch.tensor(PRODUCTION).log(), y).item() - 1


@pytest.mark.parametrize("flags", [(), ("--mode", "T"), ("--max-memory", "1MiB")])
def test_the_written_model_is_right_for_production_and_so_are_its_figures(ictool, job, flags):
    outcome = ictool("calibrate", *job, "--prior", "80%, 15%, 5%", *flags, "--json")

    loss, excess = excess_loss()
    low, high = outcome.json["results"][-1]["intervals"]["nll"]
    assert excess < 0.01
    assert low < loss < high
    assert outcome.json["prior"]["shares"] == pytest.approx(PRODUCTION)
    assert outcome.json["warnings"] == []
    again = ictool("evaluate", "model.calibrated.pt", *job[1:], "--json")
    assert again.metrics == pytest.approx(outcome.metrics)
    assert "its --prior" in noted(again)
    assert ictool("evaluate", "model.calibrated.pt", *job[1:], "--prior", "none", "--json").json["prior"] is None


def test_the_offsets_of_other_shares_are_no_doubt(ictool, job):
    save_rows("rare.npz", *draw(8000, [0.94, 0.03, 0.03]))
    assert warned(ictool("calibrate", "model.pt", "--data", "rare.npz", "--prior", "0.3,0.3,0.4", "--json")) == ""


def test_an_estimate_has_an_interval_and_gives_the_model_for_it(ictool, job):
    outcome = ictool("calibrate", *job, *ESTIMATE)

    assert all(
        low < true < high < low + 0.05
        for true, (low, high) in zip(PRODUCTION, outcome.json["prior"]["intervals"], strict=True)
    )
    assert excess_loss()[1] < 0.01
    assert outcome.json["warnings"] == []


def test_an_ensembles_members_each_move(ictool, job):
    save_linear("other.pt", 4 * torch.eye(3), torch.tensor([1.0, 0.0, 0.0]))

    assert ictool("calibrate", "other.pt", *job, "--ensemble", *ESTIMATE).json["prior"]["rows"] == 4000
    assert max(excess_loss()[1], excess_loss("other.calibrated.pt")[1]) < 0.02


def test_evaluate_estimates_by_itself_and_warns_of_drift(ictool, job):
    ictool("calibrate", *job, "--prior", "0.8,0.15,0.05")
    watch = "evaluate", "model.calibrated.pt", *job[1:], *ESTIMATE
    assert ictool(*watch).json["warnings"] == []

    np.savez("new.npz", x=draw(4000, [0.65, 0.15, 0.2])[0].numpy())
    moved = ictool(*watch)

    assert moved.json["prior"]["shares"] == pytest.approx([0.65, 0.15, 0.2], abs=0.03)
    assert '"2" from 5.00% to' in warned(moved)
    assert ictool(*watch, "--fail-on-warning").status == 1


@pytest.mark.parametrize("change", [lambda x: x + 0.5, lambda x: 0.6 * x, lambda x: x + torch.randn_like(x)])
def test_inputs_that_changed_in_more_than_their_shares_get_a_warning(ictool, job, change):
    np.savez("new.npz", x=change(draw(4000, PRODUCTION)[0]).numpy())

    assert "by more than other class shares can explain" in warned(ictool("evaluate", *job, *ESTIMATE))


def test_saved_scores_in_tables_take_one_share_and_a_file_with_no_labels(ictool):
    for name, shares in (("rows", [0.5, 0.5]), ("new", [0.9, 0.1])):
        x, y = draw(3000, shares)
        columns = np.c_[x.diff(dim=1).sigmoid(), y][:, : 2 if name == "rows" else 1]
        np.savetxt(f"{name}.csv", columns, delimiter=",", header="p,label" if name == "rows" else "p", comments="")
    Path("spec.yaml").write_text("test: rows.csv\nunlabeled: new.csv\nprior: estimate")
    job = "calibrate", "--scores", "probabilities", "--accept", "unseen", "--dry-run", "--json", "--data"

    estimated, given = ictool(*job, "spec.yaml"), ictool(*job, "rows.csv", "--prior", 0.1)

    low, high = estimated.json["results"][-1]["intervals"]["base_rate"]
    assert low < 0.1 < high
    assert given.metrics["base_rate"] == pytest.approx(0.1)
    assert given.metrics["mean_probability"] == pytest.approx(0.1, abs=0.015)


def test_rows_in_memory_may_have_no_labels():
    model, data = nn.Linear(3, 3), {"test": draw(4000, [0.3, 0.3, 0.4]), "unlabeled": draw(3000, PRODUCTION)[0]}
    model.weight.data = 3 * torch.eye(3)

    report = ic_tool.calibrate(model, data, ic_tool.Settings(prior="estimate"))

    assert report.prior.shares == pytest.approx(PRODUCTION, abs=0.03)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--prior", "0.5,0.3,0.1"), "sum to 0.9, not 1"),
        (("--prior", "0.03"), "shares for 2 classes, but the model has 3"),
        (("--prior", "0,03"), "with a decimal point"),
        (("--prior", "estimate"), "--unlabeled SOURCE"),
        (("--prior", "0.8,0.1,0.1", "--task", "multilabel"), "is for one class a row"),
    ],
)
def test_a_prior_that_cannot_hold_is_refused(ictool, job, flags, cause):
    assert cause in ictool("calibrate", *job, *flags).refusal


def test_unlabeled_rows_that_do_not_suit_the_model_are_named(ictool, job):
    np.savez("new.npz", x=torch.randn(400, 5).numpy())

    assert "new.npz: model.pt: does not run" in ictool("calibrate", *job, *ESTIMATE).refusal


def test_a_prior_needs_a_bias_and_rows_of_each_class(ictool, job):
    torch.jit.script(nn.Sequential(nn.Linear(3, 3, bias=False))).save("plain.pt")
    assert "it has none" in ictool("calibrate", "plain.pt", *job[1:], "--prior", "0.8,0.1,0.1").refusal

    save_rows("rows.npz", *draw(500, [0.5, 0.5, 0.0]))
    assert 'no row of class "2"' in ictool("calibrate", *job, "--prior", "0.8,0.1,0.1").refusal
