"""The record holds every calibration that a head has had."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.command import save_identity, save_rows
from tests.reference import draw_labels, noted
from tests.verdict.jobs import frauds, save_fraud_model

PROBE = torch.randn(5000, 4, generator=torch.Generator().manual_seed(1))


def probability(path):
    return torch.jit.load(path)(PROBE).double().sigmoid()


def threshold_of(ictool, path):
    return ictool("evaluate", path, "--data", "test-3.npz", "--json").json["threshold"]


def assert_decides_as_the_original(ictool, path):
    assert ((probability(path) >= threshold_of(ictool, path)) != (probability("m.pt") >= 0.3)).sum() <= 1


@pytest.fixture(autouse=True)
def _job():
    save_fraud_model(0.5)
    for number, rate in enumerate((0.2, 0.05, 0.05), 1):
        save_rows(f"test-{number}.npz", *frauds(2000, rate)[:2])


@pytest.fixture
def twice(ictool):
    assert ictool("calibrate", "m.pt", "--data", "test-1.npz", "--threshold", 0.3, "-o", "once.pt").status == 0
    assert ictool("calibrate", "once.pt", "--data", "test-2.npz", "-o", "twice.pt").status == 0


def scored_rows(ictool, path):
    return [ictool("evaluate", path, "--data", f"test-{each}.npz", "--json").json["rows"] for each in (1, 2)]


def test_undo_gives_back_the_first_calibration_with_its_rows_and_threshold(ictool, twice):
    assert scored_rows(ictool, "twice.pt") == [1000, 1000]
    assert ictool("fold", "twice.pt", "twice.pt.ictool", "--undo", "-o", "back/m.pt").status == 0
    assert Path("back/m.pt.ictool").read_bytes() == Path("once.pt.ictool").read_bytes()
    assert torch.equal(probability("back/m.pt"), probability("once.pt"))
    assert ictool("fold", "back/m.pt", "back/m.pt.ictool", "--undo", "-o", "back/first.pt").status == 0
    assert (torch.equal(probability("back/first.pt"), probability("m.pt")), Path("back/first.pt.ictool").exists()) == (
        True,
        False,
    )


@pytest.mark.parametrize("start", ["m.pt", "once.pt"])
def test_the_second_record_folds_into_an_export_of_any_earlier_model(ictool, twice, start):
    Path("export").mkdir()
    torch.jit.freeze(torch.jit.load(start)).save("export/frozen.pt")
    assert ictool("fold", "export/frozen.pt", "twice.pt.ictool", "-o", "export/new.pt").status == 0
    assert torch.equal(probability("export/new.pt"), probability("twice.pt"))
    assert scored_rows(ictool, "export/new.pt") == [1000, 1000]
    assert_decides_as_the_original(ictool, "export/new.pt")


def save_map(ictool, number, *earlier):
    rows = np.load(f"test-{number}.npz")
    save_rows("test-scores.npz", torch.jit.load("m.pt")(torch.tensor(rows["x"])).detach(), rows["y"])
    job = "--scores", "logits", "--data", "test-scores.npz", "--threshold", 0.3
    assert ictool("calibrate", *earlier, *job, "-o", f"{number}.ictool").status == 0
    return f"{number}.ictool"


def test_a_map_goes_in_once_and_one_on_top_of_it_replaces_it(ictool):
    assert ictool("fold", "m.pt", first := save_map(ictool, 1), "-o", "once.pt").status == 0
    assert "folded in already" in ictool("fold", "once.pt", first, "-o", "twice.pt").refusal
    assert ictool("fold", "once.pt", second := save_map(ictool, 2, first), "-o", "twice.pt").status == 0
    assert ictool("fold", "m.pt", second, "-o", "direct.pt").status == 0
    assert torch.allclose(probability("twice.pt"), probability("direct.pt"), atol=1e-6)
    assert_decides_as_the_original(ictool, "twice.pt")
    assert "folded in already" in ictool("fold", "twice.pt", second, "-o", "thrice.pt").refusal


def test_a_threshold_moves_with_a_temperature_and_is_a_doubt_where_it_cannot(ictool, twice):
    assert "Decide at" in noted(ictool("fold", "twice.pt", "--temperature", 2, "-o", "cool.pt", "--json"))
    assert_decides_as_the_original(ictool, "cool.pt")
    save_file({"d": torch.tensor([1.0, 2, 3, 4])}, "d.safetensors")
    assert ictool("fold", "twice.pt", "d.safetensors", "-o", "new.pt", "--json").stopped["doubts"] == ["settings"]
    assert not Path("new.pt").exists()


def test_a_map_that_is_part_of_one_that_was_folded_in_is_refused(ictool):
    x = 3 * torch.randn(3000, 3)
    job = "calibrate", "--scores", "logits", "--data", "val.npz", "--prior", "rows", "--fit-split", "all"
    save_rows("val.npz", x, draw_labels(x / 2 + torch.tensor([0.5, 0, 0])))
    assert ictool(*job, "--mode", "T", "-o", "first.ictool").status == 0
    assert ictool(*job, "first.ictool", "--mode", "vector", "-o", "second.ictool").status == 0
    assert ictool("fold", save_identity("m.pt", 3), "second.ictool", "-o", "new.pt").status == 0
    assert "folded in already" in ictool("fold", "new.pt", "first.ictool").refusal
