from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from ic_tool.commands.notation import NORMALISATIONS


def save_task(name, channels=3, **sizes):
    """Flat-coloured images, and a model that is only right under that normalisation."""
    mean, std = (torch.tensor(side).view(1, -1, 1, 1) for side in NORMALISATIONS[name])
    model = nn.Sequential(nn.Conv2d(channels, channels, 1), nn.Flatten(), nn.Linear(channels * 16, 4))
    for split, rows in sizes.items():
        x = torch.randint(256, (rows, channels, 1, 1)).expand(-1, -1, 4, 4)
        inputs = (x / 255 - mean) / std
        if split == next(iter(sizes)):
            model[2].weight.data *= 8 / model(inputs).std(0).mean().detach()
            model[2].bias.data -= model(inputs).mean(0).detach()
        y = torch.multinomial(model(inputs).softmax(1), 1)[:, 0]
        np.savez(f"{split}.npz", x=x.permute(0, 2, 3, 1).to(torch.uint8).numpy(), y=y.numpy())
    torch.jit.script(model).save("model.pt")
    Path("spec.yaml").write_text("".join(f"{split}: {split}.npz\n" for split in sizes))


@pytest.mark.parametrize(("name", "channels"), [("imagenet", 3), ("half", 3), ("none", 3), ("raw", 3), ("mnist", 1)])
def test_the_true_normalisation_is_found_and_its_flags_give_the_same_figures(ictool, name, channels):
    save_task(name, channels, train=1000, test=200)
    command = ("evaluate", "model.pt", "--data", "spec.yaml", "--json")
    searched, pinned = ictool(*command).json, ictool(*command, "--normalize", name).json
    assert f"--normalize {name}" in searched["notes"][0]
    assert (searched["rows"], searched["results"]) == (200, pinned["results"])
    assert "preprocessing" not in pinned["doubts"]


def test_rows_that_chose_the_preprocessing_are_not_scored(ictool):
    save_task("half", test=500)
    assert ictool("evaluate", "model.pt", "--data", "test.npz", "--json").json["rows"] == 400


def test_with_too_few_rows_the_flags_are_asked_for(ictool):
    save_task("half", test=40)
    assert "--normalize" in ictool("evaluate", "model.pt", "--data", "test.npz").refusal


def test_a_calibrated_model_remembers_its_preprocessing(ictool):
    save_task("half", test=400)
    calibrated = ictool(
        "calibrate", "model.pt", "--data", "test.npz", "--normalize", "0.4:0.45", "--prior", "rows", "--json"
    ).metrics
    report = ictool("evaluate", "model.calibrated.pt", "--data", "test.npz", "--json").json
    assert report["provenance"]["preprocessing"] == "--normalize 0.4:0.45"
    assert report["results"][0]["metrics"] == pytest.approx(calibrated)
    both = ictool("evaluate", "model.calibrated.pt", "--baseline", "model.pt", "--data", "test.npz", "--json").json
    assert (both["rows"], both["warnings"]) == (200, [])


def test_an_over_confident_model_does_not_favour_smaller_inputs(ictool):
    save_task("half", train=1000, test=200)
    assert ictool("fold", "model.pt", "--temperature", 0.2, "--input-shape", "3,4,4", "-o", "sure.pt").status == 0
    report = ictool("evaluate", "sure.pt", "--data", "spec.yaml", "--json").json
    assert report["provenance"]["preprocessing"] == "--normalize half"


def test_another_preprocessing_than_the_calibrations_draws_a_warning(ictool):
    save_task("half", test=400)
    ictool("calibrate", "model.pt", "--data", "test.npz", "--normalize", "half")
    report = ictool("evaluate", "model.calibrated.pt", "--data", "test.npz", "--normalize", "0.5:0.4", "--json").json
    assert "fitted with --normalize half" in report["warnings"][0]
