"""Streamed figures against those of the same pixels as rows, and against scikit-learn."""

import gc
import json
from importlib.resources import files
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, jaccard_score, precision_score, recall_score
from torch import nn
from torch.nn import functional as F

import ic_tool
from benchmarks.positions import four_images
from ic_tool.matching import positions
from ic_tool.matching.sampling import sample_positions
from tests import heads
from tests.command import torchrun
from tests.reference import noted

JOB = "model.pt", "--data", "rows.npz", "--json"
EXACT = "nll", "accuracy", "ece", "mean_confidence", "brier", "classwise_ece", "mce"


def segmenter(kind=heads.Conv, rows=30, name="model.pt"):
    network, x = heads.lively(kind), torch.randn(rows, 2, 16, 12)
    torch.jit.script(network).save(name)
    return network, x, heads.draw_classes(heads.by_class(kind, network(x)) / 2)


def as_rows(ictool, logits, y, *flags, **more):
    np.savez("flat.npz", x=logits.double(), y=y, **more)
    return ictool("evaluate", "--scores", "logits", "--data", "flat.npz", "--json", *flags)


@pytest.mark.parametrize("kind", [heads.Conv, heads.OneSigmoid])
def test_figures_are_weighted_means_over_the_labelled_pixels(ictool, kind):
    network, x, y = segmenter(kind)
    y[:, :3], y[4], y[5, 8], w = 255, 255, -100, torch.rand(30).double()
    np.savez("rows.npz", x=x, y=y, w=w)

    found = ictool("evaluate", *JOB, "--ignore", 255, "--sample-weight", "w").json

    known = (y >= 0) & (y < 255)
    logits, y, w = (
        heads.by_class(kind, network(x)).movedim(1, -1)[known],
        y[known],
        w[:, None, None].expand_as(y)[known],
    )
    result, flat = found["results"][0], as_rows(ictool, logits, y, "--sample-weight", "w", w=w).json["results"][0]
    assert [result["metrics"][each] for each in EXACT] == pytest.approx(
        [flat["metrics"][each] for each in EXACT], abs=2e-5
    )
    for name in ("smooth_ece", "equal_mass_ece"):
        assert result["metrics"][name] == pytest.approx(flat["metrics"][name], abs=1e-3)
    iou, dice = (score(y, logits.argmax(1), average=None, sample_weight=w) for score in (jaccard_score, f1_score))
    assert [each["iou"] for each in result["per_class"]] == pytest.approx(iou)
    assert result["metrics"]["miou"] == pytest.approx(iou.mean())
    assert result["metrics"]["dice"] == pytest.approx(dice[1] if len(dice) == 2 else dice.mean())
    first = logits.argmax(1) == 0
    own = as_rows(ictool, logits[first], y[first], "--sample-weight", "w", w=w[first]).metrics["ece"]
    assert result["per_class"][0]["ece"] == pytest.approx(own, abs=2e-5)
    assert (found["rows"], found["positions"]) == (30, len(y))
    jsonschema.validate(found, json.loads(files("ic_tool.report").joinpath("report.schema.json").read_text()))


def test_each_channel_may_be_a_label_of_its_own(ictool):
    network, x, _ = segmenter()
    y = torch.bernoulli((network(x) / 2).sigmoid()).long()
    y[:, 0, :5] = -100
    np.savez("rows.npz", x=x, y=y)

    found = ictool("calibrate", *JOB, "--fit-split", "all")

    logits, y = (each.movedim(1, -1).flatten(0, 2) for each in (torch.jit.load("model.calibrated.pt")(x).detach(), y))
    flat = as_rows(ictool, logits, y).metrics
    assert found.json["task"] == "multilabel"
    assert found.json["mode"] != "none"
    assert [found.metrics[each] for each in EXACT] == pytest.approx([flat[each] for each in EXACT], abs=2e-5)


def test_a_threshold_on_pixels_keeps_its_decisions(ictool):
    network, x, y = segmenter(heads.OneSigmoid)
    np.savez("rows.npz", x=x, y=y)

    found = ictool("calibrate", *JOB, "--threshold", 0.2, "--fit-split", "all", "--report", "report.html")

    called = network(x).flatten() >= 0.2
    assert found.json["threshold"] > 0.25
    assert found.metrics["recall"] == pytest.approx(recall_score(y.flatten(), called), abs=1e-3)
    assert found.metrics["precision"] == pytest.approx(precision_score(y.flatten(), called), abs=1e-3)


def test_intervals_count_images_and_not_pixels():
    """Each image's errors share a cause, so its 192 pixels tell little more than one."""
    model, held = nn.Conv2d(2, 2, 1).requires_grad_(False), []

    def draw(rows):
        x = torch.randn(rows, 2, 16, 12)
        return x, heads.draw_classes(model(x) + 2 * torch.randn(rows, 2, 1, 1))

    truth = ic_tool.evaluate(model, draw(4000)).results[0].metrics
    for _ in range(40):
        intervals = ic_tool.evaluate(model, draw(30)).results[0].intervals
        held.append(
            [intervals[each].low <= truth[each] <= intervals[each].high for each in ("nll", "ece", "miou", "dice")]
        )
    assert np.mean(held, axis=0).min() >= 0.85


def test_a_sample_of_positions_keeps_a_rare_class_and_weighs_to_the_whole():
    logits, targets = torch.randn(3, 20_000), (torch.rand(1, 20_000) < 0.3).long()
    targets[0, :5], targets[0, 5:500] = 2, -1
    losses = F.cross_entropy(logits.T, targets[0], reduction="none", ignore_index=-1).double()

    samples = [
        sample_positions(targets[0].clamp(min=0), targets[0] >= 0, 200, seed, losses.__getitem__) for seed in range(100)
    ]

    assert all(set(range(5)) <= set(points.tolist()) and len(points) <= 200 for points, _ in samples)
    assert np.mean([losses[points] @ weights for points, weights in samples]) == pytest.approx(
        float(losses.sum()), rel=0.01
    )


def test_four_images_seldom_change_a_calibrated_model():
    assert sum(four_images(seed) == "none" for seed in range(10)) >= 9


def test_auto_keeps_a_rare_class_that_a_lower_loss_would_drop(ictool):
    x, model = torch.randn(60, 1, 16, 16), nn.Conv2d(1, 2, 1).requires_grad_(False)
    model.load_state_dict({"weight": torch.tensor([0.0, 1.0]).view(2, 1, 1, 1), "bias": torch.tensor([0, -1.5])})
    torch.jit.script(model).save("model.pt")
    np.savez("rows.npz", x=x, y=torch.bernoulli((x[:, 0] - 3.5).sigmoid()))

    job = "calibrate", *JOB, "--force", "--accept", "unseen"
    auto, asked = ictool(*job).json, ictool(*job, "--mode", "vector").stopped

    assert auto["results"][-1]["metrics"]["dice"] >= auto["results"][0]["metrics"]["dice"] - 0.005
    assert "lowered mIoU or Dice" in auto["reason"]
    assert "worse than the original" in " ".join(asked["warnings"])


def test_ensembles_dropout_slices_and_every_output_file_work(ictool):
    other, *_ = segmenter(heads.Kernel3, name="other.pt")
    network, x, y = segmenter()
    np.savez("rows.npz", x=x, y=y, site=np.arange(30) % 2)
    outputs = "--predictions", "rows.csv", "--report", "report.html", "--report", "report.md", "--curves", "curves.png"

    outputs += "--examples", 4, "--accept", "inputs"
    found = ictool("evaluate", "other.pt", *JOB, "--ensemble", "--by", "site", *outputs, "--require", "miou>=0.1")
    sampled = ictool("evaluate", *JOB, "--mc-dropout", "1,8").json["results"]
    tempered = ictool(
        "calibrate", "other.pt", *JOB, "--ensemble", "--fit-split", "all", "--accept", "inputs,worse", "-o", "out"
    )

    def loss(networks, rows=slice(None)):
        mean = sum(each(x[rows]).softmax(1) for each in networks) / 2
        return pytest.approx(F.nll_loss(mean.log(), y[rows]).item(), rel=1e-5)

    assert found.metrics["nll"] == loss([network, other])
    odd = next(each for each in found.json["slices"] if each["name"] == "1")
    assert odd["results"][-1]["metrics"]["nll"] == loss([network, other], slice(1, None, 2))
    assert Path("report.html").read_text("utf-8").count("data:image/png") == 12
    assert len(Path("rows.csv").read_text().splitlines()) == 91
    assert sampled[1]["metrics"]["nll"] > sampled[2]["metrics"]["nll"] != sampled[0]["metrics"]["nll"]
    assert tempered.metrics["nll"] == loss(map(torch.jit.load, tempered.json["outputs"]))


def test_two_ranks_give_the_figures_of_one(ictool):
    _, x, y = segmenter(rows=21)
    np.savez("rows.npz", x=x, y=y)

    alone, shared = ictool("calibrate", *JOB, "--dry-run"), torchrun(2, "calibrate", *JOB)

    assert json.loads(shared.stdout)["results"][-1]["metrics"] == pytest.approx(alone.metrics, rel=1e-4), shared.stderr


def test_evaluate_ignores_what_the_calibration_ignored_and_leaves_out_its_images(ictool):
    _, x, y = segmenter()
    np.savez("rows.npz", x=x, y=y.index_fill(1, torch.tensor(0), 9))
    calibrated = ictool("calibrate", *JOB, "--ignore", 9)

    again = ictool("evaluate", "model.calibrated.pt", *JOB[1:])

    assert again.metrics == pytest.approx(calibrated.metrics, rel=1e-4)
    assert "--ignore 9" in noted(again)


def test_no_batch_waits_for_the_garbage_collector():
    network, x, y = segmenter()
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        ic_tool.calibrate(network, (x, y), ic_tool.Settings(mode="T"))
        gc.collect()
        maps = [each for each in gc.garbage if type(each) is torch.Tensor and each.shape[-2:] == x.shape[-2:]]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()

    assert not maps


@pytest.mark.parametrize("side", [33, 32])
@pytest.mark.parametrize("aligned", [True, False])
def test_the_way_that_production_enlarges_coarse_logits_is_found_and_recorded(ictool, side, aligned):
    network, x = nn.Conv2d(2, 3, 3, stride=8, padding=1).requires_grad_(False), 12 * torch.randn(80, 2, side, side)
    torch.jit.script(network).save("model.pt")

    def loss(network, aligned, y=None):
        logits = F.interpolate(network(x).detach(), side, mode="bilinear", align_corners=aligned)
        return logits if y is None else pytest.approx(F.cross_entropy(logits[40:], y[40:]).item(), rel=1e-4)

    y = heads.draw_classes(loss(network, aligned) / 2)
    np.savez("val.npz", x=x[:40], y=y[:40])
    np.savez("test.npz", x=x[40:], y=y[40:])
    Path("spec.yaml").write_text("validation: val.npz\ntest: test.npz")

    found = ictool("calibrate", "model.pt", "--data", "spec.yaml", "--json")
    assert f"align_corners={aligned}" in noted(found)
    assert found.metrics["nll"] == loss(torch.jit.load("model.calibrated.pt"), aligned, y)
    again = ictool("evaluate", "model.calibrated.pt", "--data", "test.npz", "--json")
    assert again.metrics["nll"] == pytest.approx(found.metrics["nll"], rel=1e-5)
    stated = ictool("evaluate", "model.pt", "--data", "test.npz", "--json", "--align-corners", not aligned)
    assert stated.metrics["nll"] == loss(network, not aligned, y)


def test_the_sample_that_a_fit_sees_is_cached(ictool, monkeypatch):
    _, x, y = segmenter(rows=60)
    np.savez("rows.npz", x=x, y=y)
    job, drawn, sample = ("calibrate", *JOB, "--dry-run", "--batch-size", 2), [], positions.sample_positions
    monkeypatch.setattr(positions, "sample_positions", lambda *each: drawn.append(1) or sample(*each))

    cold, runs = ictool(*job).metrics, len(drawn)
    assert (ictool(*job).metrics, len(drawn) - runs) == (cold, 2)
    np.savez("rows.npz", x=x, y=y.roll(1, 2).where(torch.rand(y.shape) < 0.05, y))
    assert ictool(*job).metrics == ictool(*job, "--no-cache").metrics != cold


def test_frames_of_one_scene_get_no_refit_that_could_learn_it(ictool):
    network, x, _ = segmenter(rows=80)
    x = x + torch.linspace(-2, 2, 80).view(-1, 1, 1, 1)
    np.savez("rows.npz", x=x, y=heads.draw_classes(network(x) / 2))
    Path("spec.yaml").write_text("validation: rows.npz")
    found = ictool("calibrate", "model.pt", "--data", "spec.yaml", "--json", "--fit-split", "all").json
    verdicts = {each["name"]: each["verdict"] for each in found["candidates"]}
    assert "neighbouring rows are so alike" in verdicts["IC-O"]
    assert "not tried" not in verdicts["vector"]


def test_depths_are_calibrated_where_they_are_known(ictool):
    network, x = nn.Conv2d(2, 1, 1).requires_grad_(False), torch.randn(40, 2, 16, 12)
    network.bias += 5
    torch.jit.script(network).save("model.pt")
    depth = 1.1 * network(x)[:, 0] - 0.4 + torch.randn(40, 16, 12) / 10
    np.savez("rows.npz", x=x, y=depth.where(known := torch.rand(depth.shape) < 0.8, 0))
    found = ictool(
        "calibrate", *JOB, "--ignore", 0, "--fit-split", "all", "--predictions", "out.csv", "--report", "r.html"
    )
    errors = (torch.jit.load("model.calibrated.pt")(x)[:, 0].detach() - depth)[known]
    assert (found.json["task"], found.json["positions"]) == ("regression", known.sum())
    assert found.metrics["rmse"] == pytest.approx(errors.square().mean().sqrt().item(), rel=1e-4)
    assert found.metrics["rmse"] < 0.105
