from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from tests.command import save_rows
from tests.networks import ARCH, Net, calibration_error, save_model, save_splits


def similar_members(count, outputs=3):
    members = [Net(outputs).eval() for _ in range(count)]
    for member in members[1:]:
        member.load_state_dict(members[0].state_dict())
        member.head.weight.data += torch.randn_like(member.head.weight)
    return members


def mixture(members, x):
    with torch.no_grad():
        return torch.stack([member(x).double().softmax(1) for member in members]).mean(0)


def test_an_ensemble_of_mixed_formats_equals_plain_pytorch(ictool):
    members = similar_members(3)
    x, y = save_splits(members[0], test=500)
    paths = [
        save_model(member, f"{kind}.pt", kind)
        for member, kind in zip(members, ("state dict", "frozen", "traced"), strict=True)
    ]
    report = ictool("evaluate", *paths, *ARCH, "--data", "spec.yaml", "--ensemble", "--changes", "c.png", "--json").json
    assert [result["role"] for result in report["results"]] == ["model", "model", "model", "ensemble"]
    expected, metrics = mixture(members, x), report["results"][-1]["metrics"]
    assert metrics["nll"] == pytest.approx(F.nll_loss(expected.log(), y).item(), abs=1e-6)
    assert metrics["ece"] == pytest.approx(calibration_error(expected, y), abs=1e-6)
    assert report["curves"][0]["metrics"]["ece"][1] == pytest.approx(
        calibration_error(mixture(members[:2], x), y), abs=1e-6
    )
    assert Path("c.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("task", ["binary", "multilabel", "regression"])
def test_other_tasks_average_probabilities_or_outputs(ictool, task):
    members = similar_members(2, outputs=1 if task == "binary" else 2)
    x = torch.randn(200, 5)
    outputs = torch.stack([member(x).detach().double() for member in members])
    y = outputs[0] + torch.randn_like(outputs[0]) if task == "regression" else outputs[0].sigmoid().bernoulli()
    save_rows("rows.npz", x, y)
    paths = [save_model(member, f"{number}.pt", "scripted") for number, member in enumerate(members)]
    metrics = ictool("evaluate", *paths, "--data", "rows.npz", "--task", task, "--ensemble", "--json").metrics
    if task == "regression":
        assert metrics["rmse"] == pytest.approx(F.mse_loss(outputs.mean(0), y).sqrt().item(), abs=1e-6)
    else:
        assert metrics["nll"] == pytest.approx(F.binary_cross_entropy(outputs.sigmoid().mean(0), y).item(), abs=1e-6)


def test_one_temperature_for_the_mixture_is_folded_into_every_member(ictool):
    members = similar_members(3)
    x, y = save_splits(members[0], validation=1000, test=500)
    paths = [save_model(member, f"{number}.pt", "scripted") for number, member in enumerate(members)]
    report = ictool(
        "calibrate", *paths, "--data", "spec.yaml", "--ensemble", "-o", "out", "--prior", "rows", "--json"
    ).json
    written = [torch.jit.load(path) for path in report["outputs"]]
    assert report["outputs"] == [f"out/{number}.calibrated.pt" for number in range(3)]
    for member, copy in zip(members, written, strict=True):
        torch.testing.assert_close(copy.head.weight * report["temperature"], member.head.weight)
    before, after = (result["metrics"]["nll"] for result in report["results"])
    assert after == pytest.approx(F.nll_loss(mixture(written, x).log(), y).item(), abs=1e-6)
    assert after < before


def test_each_ensemble_loss_wins_by_its_own_figure(ictool):
    members = similar_members(3)
    save_splits(members[0], test=1000)
    paths = [save_model(member, f"{number}.pt", "scripted") for number, member in enumerate(members)]
    flags = ("--data", "test.npz", "--fit-split", "all", "--prior", "rows", "--dry-run", "--json", "--ensemble-loss")
    log, brier = (ictool("calibrate", *paths, "--ensemble", *flags, loss).metrics for loss in ("log", "brier"))
    assert log["nll"] < brier["nll"]
    assert brier["brier"] < log["brier"]


def test_members_that_differ_in_classes_are_refused(ictool):
    save_splits(Net(), test=20)
    paths = [save_model(Net(outputs).eval(), f"{outputs}.pt", "scripted") for outputs in (3, 4)]
    refusal = ictool("evaluate", *paths, "--data", "spec.yaml", "--ensemble").refusal
    assert "4.pt: has 4 outputs, but 3.pt has 3 outputs" in refusal


def test_members_of_one_name_are_numbered(ictool):
    members = similar_members(2)
    save_splits(members[0], test=200)
    for folder, member in zip("ab", members, strict=True):
        Path(folder).mkdir()
        save_model(member, f"{folder}/best.pt", "scripted")
    report = ictool("calibrate", "a/best.pt", "b/best.pt", "--data", "spec.yaml", "--ensemble", "-o", "out", "--json")
    assert report.json["outputs"] == ["out/1-best.calibrated.pt", "out/2-best.calibrated.pt"]
