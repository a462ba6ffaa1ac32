"""`--batchnorm`: fresh statistics are one more candidate, and the record can apply and undo them."""

import copy
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import ic_tool
from tests import heads
from tests.command import save_identity, save_rows, torchrun
from tests.contract import changed_tensors
from tests.positions.test_head_contract import FORMATS
from tests.reference import draw_labels, figures, loss_and_accuracy, noted

JOB = "--data", "rows.npz", "--json", "--allow-mismatch", "--accept", "shares,unseen"
STATISTICS = {f"body.{layer}.running_{name}" for layer in (1, 5) for name in ("mean", "var")}


def job(rows=1200, *, stale=True, outputs=4):
    """Labels follow the network with its true statistics. It has since been given others."""
    network, x = heads.TwoBatchNorms(outputs).requires_grad_(False), 2 * torch.randn(rows, 6) + 1
    network.head.weight.mul_(10)
    network.train()(x)
    truth = copy.deepcopy(network.eval())
    if stale:
        network.body[1].running_mean.add_(2 * torch.randn(12))
    y = draw_labels(truth(x)) if outputs > 1 else truth(x) + 0.1 * torch.randn(rows, 1)
    order = y.flatten().argsort()  # as class folders are
    save_rows("rows.npz", x[order], y[order])
    torch.jit.script(network).save("model.pt")
    return network, truth, x, y


@pytest.mark.parametrize("form", FORMATS)
def test_the_written_model_has_the_new_statistics_and_gives_the_reported_figures(ictool, form):
    network, truth, x, y = job(1200)
    before = figures(network(x), y)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        saved = FORMATS[form](network, x[:8])

    outcome = ictool("calibrate", saved.path, *JOB, *saved.flags, "--batchnorm", "--fit-split", "all")

    report = outcome.json
    assert report["chosen"].startswith("BatchNorm")
    assert report["mode"] not in ("none", "T")
    assert [each["name"] for each in report["candidates"] if each["verdict"] == "chosen"] == [report["chosen"]]
    written = saved.load(output := Path(report["outputs"][0]))
    logits = torch.cat([written(each).detach() for each in x.split(8)])
    assert loss_and_accuracy(outcome) == figures(logits, y)
    assert tuple(report["results"][0]["metrics"][name] for name in ("nll", "accuracy")) == before
    assert F.cross_entropy(logits, y) < 1.05 * F.cross_entropy(truth(x), y)
    assert STATISTICS <= set(changed_tensors(saved, output)) <= STATISTICS | {"head.weight", "head.bias"}


@pytest.mark.parametrize("batch", [7, 2000])
def test_the_statistics_are_those_of_one_batch_of_all_the_rows_in_torch(ictool, batch):
    _, truth, _, _ = job(2000)
    ictool("calibrate", "model.pt", *JOB, "--batchnorm", "--fit-split", "all", "--batch-size", batch, "--mode", "T")
    written = torch.jit.load("model.calibrated.pt").state_dict()
    for name in STATISTICS:
        is_exact = batch == 2000 or "body.1" in name  # below it, nothing depends on statistics
        torch.testing.assert_close(written[name], truth.state_dict()[name], rtol=1e-3, atol=1e-3 if is_exact else 0.03)


def test_without_the_flag_only_the_head_changes(ictool):
    network, *_ = job()
    assert ictool("calibrate", "model.pt", *JOB).json["mode"] != "none"
    written = torch.jit.load("model.calibrated.pt").state_dict()
    assert all(torch.equal(written[name], network.state_dict()[name]) for name in STATISTICS)


def test_statistics_that_do_not_help_are_not_kept(ictool):
    job(stale=False)
    np.savez("other.npz", x=np.random.default_rng(0).normal(5, 1, (300, 6)).astype(np.float32))

    outcome = ictool("calibrate", "model.pt", *JOB, "--batchnorm", "--unlabeled", "other.npz")

    assert "from 300 unlabeled rows, and not kept" in noted(outcome)
    assert outcome.json["warnings"] == []
    assert outcome.json["candidates"][-1]["verdict"] == "higher loss"
    assert outcome.metrics == ictool("calibrate", "model.pt", *JOB, "--dry-run").metrics


def test_fold_applies_the_statistics_and_undoes_them(ictool):
    network, _, x, _ = job()
    torch.save({f"module.{name}": each for name, each in network.state_dict().items()}, "weights.pt")
    assert ictool("calibrate", "model.pt", *JOB, "--batchnorm", "-o", "new.pt").json["chosen"].startswith("BatchNorm")
    calibrated = torch.jit.load("new.pt")

    assert ictool("fold", "weights.pt", "new.pt.ictool", "-o", "folded.pt").status == 0
    assert ictool("fold", "new.pt", "new.pt.ictool", "--undo", "-o", "old.pt").status == 0

    for name, tensor in torch.load("folded.pt").items():
        assert torch.equal(tensor, calibrated.state_dict()[name.removeprefix("module.")])
    assert torch.equal(torch.jit.load("old.pt")(x), network(x))
    network.body[1].running_var.mul_(2)
    torch.jit.script(network).save("other.pt")
    assert "does not hold those that it was made for" in ictool("fold", "other.pt", "new.pt.ictool").refusal
    Path("old.pt.ictool").write_bytes(Path("new.pt.ictool").read_bytes())
    assert "is ignored" in " ".join(ictool("evaluate", "old.pt", *JOB[:3]).json["warnings"])


def test_a_module_in_memory_is_left_alone_and_its_copy_has_them():
    network, truth, x, y = job()
    before = network(x)
    report = ic_tool.calibrate(network, (x, y), ic_tool.Settings(batchnorm=True, prior="rows", allow_mismatch=True))
    assert torch.equal(network(x), before)
    assert F.cross_entropy(report.model(x), y) < 1.1 * F.cross_entropy(truth(x), y) < F.cross_entropy(before, y)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_regression_compares_both_in_the_same_units(ictool, loss):
    _, _, x, y = job(outputs=1)
    assert ictool("calibrate", "model.pt", *JOB, "--batchnorm", "--loss", loss).json["chosen"].startswith("BatchNorm")
    assert (torch.jit.load("model.calibrated.pt")(x) - y).std() < 0.3


def test_a_segmentation_model(ictool):
    network = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8, momentum=None), nn.ReLU(), nn.Conv2d(8, 3, 1)
    )
    network.requires_grad_(False)[3].weight.mul_(10)
    network(x := torch.randn(60, 3, 12, 12))
    np.savez("rows.npz", x=x, y=(y := heads.draw_classes(network.eval()(x))))
    network[1].running_mean.add_(torch.randn(8))
    torch.jit.script(network).save("model.pt")

    outcome = ictool("calibrate", "model.pt", *JOB, "--batchnorm", "--fit-split", "all")

    assert outcome.json["chosen"].startswith("BatchNorm")
    losses = [F.cross_entropy(each(x), y).item() for each in (network, torch.jit.load("model.calibrated.pt"))]
    assert [outcome.json["results"][at]["metrics"]["nll"] for at in (0, -1)] == pytest.approx(losses, rel=1e-4)


def test_two_ranks_write_what_one_does(ictool):
    job()
    assert torchrun(2, "calibrate", "model.pt", *JOB, "--batchnorm", "-o", "two.pt").returncode == 0
    ictool("calibrate", "model.pt", *JOB, "--batchnorm", "-o", "one.pt")
    torch.testing.assert_close(*(torch.jit.load(each).state_dict() for each in ("one.pt", "two.pt")), atol=1e-3, rtol=0)


@pytest.mark.parametrize("case", ["none", "frozen", "few rows", "threshold"])
def test_where_it_cannot_be_tried_a_note_says_so_and_the_head_is_calibrated(ictool, case):
    job(120 if case == "few rows" else 600, outputs=2)
    if case == "none":
        save_rows("rows.npz", x := 5 * torch.randn(600, 2), draw_labels(x / 4))
        save_identity("model.pt", 2)
    if case == "frozen":
        torch.jit.freeze(torch.jit.load("model.pt")).save("model.pt")
    flags = "--batchnorm", "--mode", "T", *["--threshold", 0.3] * (case == "threshold")

    outcome = ictool("calibrate", "model.pt", *JOB, *flags)

    cause = {"none": "no BatchNorm", "frozen": "frozen", "few rows": "too few", "threshold": "ranking"}[case]
    assert cause in noted(outcome)
    assert outcome.json["mode"] == "T"


def test_scores_and_ensembles_are_refused(ictool):
    job()
    assert "needs a model to run" in ictool("calibrate", *JOB[:2], "--scores", "logits", "--batchnorm").refusal
    assert "for one model" in ictool("calibrate", "model.pt", "model.pt", *JOB[:2], "--ensemble", "--batchnorm").refusal
