"""Images of five pixels against those pixels as rows in groups of five, and pooled decisions against all of them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from ic_tool.matching import tally
from tests.reference import draw_labels

PIXELS, WIDTH = 5, 6
TASKS = {"multiclass": 3, "two logits": 2, "binary": 1, "multilabel": 3, "soft": 3, "regression": 2}
WITHOUT_OVERLAP = {"miou", "dice", "per_class_ece"}


def save_job(task, images=240, pixels=PIXELS):
    """The same network, decisions and splits, under images/ and rows/."""
    outputs = TASKS[task]
    for name in ("a", "b"):
        torch.manual_seed(1)
        flat = nn.Sequential(nn.Linear(4, WIDTH), nn.ReLU(), nn.Dropout(0.2), nn.Linear(WIDTH, outputs))
        flat = flat.double().eval().requires_grad_(False)
        flat[3].weight.mul_(1 if task == "regression" else 10).add_(0.2 * (name == "b"))
        wide = nn.Sequential(nn.Conv2d(4, WIDTH, 1), nn.ReLU(), nn.Dropout(0.2), nn.Conv2d(WIDTH, outputs, 1)).double()
        wide.load_state_dict(
            {key: each.view(*each.shape, *[1, 1] * (each.ndim - 1)) for key, each in flat.state_dict().items()}
        )
        for folder, model in (("rows", flat), ("images", wide.eval())):
            Path(folder).mkdir(exist_ok=True)
            torch.jit.script(model).save(f"{folder}/{name}.pt")
    for split in ("val", "test"):
        x = torch.randn(images * pixels, 4).double()
        true = (
            0.6 * flat(x) + 0.2 * torch.arange(outputs) + torch.randn(images, outputs).repeat_interleave(pixels, 0) / 4
        )
        y = {"soft": true.softmax(1), "regression": flat(x) * 1.1 + 0.1 * torch.randn_like(true)}.get(task)
        y = (
            torch.bernoulli(true.sigmoid())
            if task in ("binary", "multilabel")
            else draw_labels(true)
            if y is None
            else y
        )
        more = {"site": np.arange(images) % 3, "image": np.arange(images) + images * (split == "test")}
        more["w"] = np.random.uniform(0.5, 2, images)
        np.savez(f"rows/{split}.npz", x=x, y=y, **{name: each.repeat(pixels) for name, each in more.items()})
        x, y = (each.view(images, 1, pixels, -1).movedim(-1, 1) for each in (x, y))
        np.savez(f"images/{split}.npz", x=x, y=y if y.shape[1] > 1 else y[:, 0], **more)
    for folder in ("rows", "images"):
        stated = {"two logits": "multiclass", "soft": "multiclass"}.get(task, task)
        Path(folder, "spec.yaml").write_text(f"validation: val.npz\ntest: test.npz\ntask: {stated}\ngroup: image\n")


def run(ictool, folder, command, *flags):
    flags = [f"{folder}/{each}" if str(each).endswith(".pt") else each for each in flags]
    return ictool(
        command, f"{folder}/a.pt", *flags, "--data", f"{folder}/spec.yaml", "--accept", "retraining,shares", "--json"
    ).json


def near(found, expected, tolerance):
    return np.array(found, dtype=float) == pytest.approx(np.array(expected, dtype=float), nan_ok=True, **tolerance)


def assert_same(found, expected, rough=()):
    parts = [(found, expected), *zip(found["slices"], expected["slices"], strict=True)]
    for own, other in (pair for one, two in parts for pair in zip(one["results"], two["results"], strict=True)):
        for name in other["metrics"].keys() & own["metrics"].keys():
            tolerance = {"abs": 0.03} if name in rough else {"abs": 2e-6, "rel": 1e-5}
            assert near(own["metrics"][name], other["metrics"][name], tolerance), name
            tolerance = {"abs": 0.004} if rough and "ece" in name and name not in rough else tolerance
            assert near(own["intervals"].get(name), other["intervals"].get(name), tolerance), name
            if own["comparison"] and name in own["intervals"]:
                changes = (each["comparison"]["intervals"][name] for each in (own, other))
                assert near(*changes, tolerance), name
        assert (own["comparison"] or {}).get("decisions") == (other["comparison"] or {}).get("decisions")
        assert own["threshold"] == pytest.approx(other["threshold"])
    assert (
        found["results"][0]["metrics"].keys() - WITHOUT_OVERLAP
        == expected["results"][0]["metrics"].keys() - WITHOUT_OVERLAP
    )


@pytest.mark.parametrize(
    ("task", "flags"),
    [
        *(("multiclass", f"--mode {mode}") for mode in ("auto", "T", "vector", "matrix", "A", "O")),
        *((task, "--by class --mode O") for task in TASKS),
        ("regression", "--mode auto"),
        ("regression", "--mode linear"),
        ("multiclass", "--mode T --by site --sample-weight w"),
        ("multiclass", "--mode T --prior 0.2,0.3,0.5"),
        ("multiclass", "b.pt --ensemble"),
        ("binary", "--mode vector --threshold 0.3"),
        ("two logits", "b.pt --ensemble --prior 0.3 --threshold 0.3"),
    ],
)
def test_five_pixels_are_calibrated_as_five_rows(ictool, task, flags):
    save_job(task)
    found, expected = (
        run(ictool, folder, "calibrate", *flags.split(), "--accept", "worse") for folder in ("images", "rows")
    )
    assert_same(found, expected)
    assert found["mode"] == expected["mode"] != "none"
    new, old = (torch.jit.load(each["outputs"][0]).state_dict() for each in (found, expected))
    for name in ("3.weight", "3.bias"):
        torch.testing.assert_close(new[name].flatten(), old[name].flatten(), atol=1e-5, rtol=1e-5)


def test_five_pixels_under_dropout_and_an_estimated_prior_are_as_five_rows(ictool):
    save_job("multiclass")
    found, expected = (run(ictool, each, "evaluate", "--mc-dropout", "1,200") for each in ("images", "rows"))
    assert found["results"][-1]["metrics"]["nll"] == pytest.approx(expected["results"][-1]["metrics"]["nll"], rel=0.01)
    flags = "--prior", "estimate", "--unlabeled"
    assert_same(*(run(ictool, each, "evaluate", *flags, f"{each}/val.npz") for each in ("images", "rows")))


@pytest.mark.parametrize(
    ("task", "flags"),
    [
        *((task, "--by class --sample-weight w") for task in TASKS),
        ("multiclass", "--by site --prior 0.2,0.3,0.5"),
        ("binary", "--by site --threshold 0.33 --bins 7"),
    ],
)
def test_pooled_decisions_give_the_figures_of_all(ictool, monkeypatch, task, flags):
    save_job(task, images=40, pixels=1500)
    expected = run(ictool, "images", "evaluate", "b.pt", *flags.split())
    monkeypatch.setattr(tally, "MOST_DECISIONS", 30_000)
    found = run(ictool, "images", "evaluate", "b.pt", *flags.split())
    by_sample = (
        "equal_mass_ece",
        "classwise_ece",
        "smooth_ece",
        "auc",
        "average_precision",
        "calibration_slope",
        "slope",
    )
    assert_same(found, expected, by_sample)
    assert found["results"][0]["metrics"] != expected["results"][0]["metrics"]
    assert found["positions"] == expected["positions"] == 60_000
    for name in ("reliability", "per_class")[task == "regression" :]:
        for own, other in zip(found["results"][1][name], expected["results"][1][name], strict=True):
            assert own.pop("interval", None) == pytest.approx(other.pop("interval", None), abs=1e-6)
            assert own == pytest.approx(other, abs=1e-6)
