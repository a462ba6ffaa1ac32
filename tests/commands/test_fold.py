from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from tests.networks import ARCH, Net, save_model, save_splits

RECORD = "model.calibrated.pt.ictool"


@pytest.fixture
def net():
    net = Net().eval()
    save_splits(net, train=500, test=600)
    save_model(net, "model.pt", "state dict")
    return net


@pytest.fixture
def calibrated(ictool, net):
    assert ictool("calibrate", "model.pt", *ARCH, "--data", "spec.yaml", "--mode", "A", "--l2", "0.001").status == 0
    calibrated = Net().eval()
    calibrated.load_state_dict(torch.load("model.calibrated.pt"))
    return calibrated


def load(path):
    return torch.export.load(path).module() if path.endswith(".pt2") else torch.jit.load(path)


@pytest.mark.parametrize("kind", ["scripted", "traced", "frozen", "exported"])
def test_a_calibration_of_the_state_dict_folds_into_any_copy(ictool, net, calibrated, kind):
    (written,) = ictool("fold", save_model(net, "copy.pt", kind), RECORD, "--json").json["outputs"]
    x = torch.randn(9, 5)
    torch.testing.assert_close(load(written)(x), calibrated(x))
    assert ictool("evaluate", written, "--data", "spec.yaml", "--json").json["rows"] == 300


def test_the_head_is_found_by_value_under_other_names_and_in_half_precision(ictool, net, calibrated):
    save_file(
        {f"x.{name.replace('head', 'out')}": value.half() for name, value in net.state_dict().items()}, "h.safetensors"
    )
    assert ictool("fold", "h.safetensors", RECORD).status == 0
    assert torch.equal(load_file("h.calibrated.safetensors")["x.out.weight"], calibrated.head.weight.half())


def test_a_calibration_for_another_head_or_folded_already_is_refused(ictool, calibrated):
    assert "made for another head" in ictool("fold", save_model(Net().eval(), "other.pt", "scripted"), RECORD).refusal
    assert "already has" in ictool("fold", "model.calibrated.pt", RECORD).refusal
    assert not list(Path().glob("other.calibrated*"))


def test_undo_restores_the_original_to_the_byte(ictool, calibrated):
    assert ictool("fold", "model.calibrated.pt", RECORD, "--undo", "-o", "restored.pt").status == 0
    assert Path("restored.pt").read_bytes() == Path("model.pt").read_bytes()


@pytest.mark.parametrize("flags", [ARCH, ("--head", "head")])
def test_d_and_b_fold_as_in_the_papers_equation(ictool, net, flags):
    d, b = torch.rand(12) + 0.5, torch.randn(12)
    save_file({"d": d, "b": b}, "affine.safetensors")
    assert ictool("fold", "model.pt", "affine.safetensors", *flags).status == 0
    written = torch.load("model.calibrated.pt")
    torch.testing.assert_close(written["head.weight"], net.head.weight @ torch.diag(d))
    torch.testing.assert_close(written["head.bias"], net.head.weight @ b + net.head.bias)


@pytest.mark.parametrize(("width", "cause"), [(4, "no bias"), (5, "takes 4 features")])
def test_d_and_b_that_do_not_fit_the_head_are_refused(ictool, width, cause):
    torch.jit.script(nn.Linear(4, 2, bias=False)).save("model.pt")
    save_file({"d": torch.ones(width), "b": torch.ones(width)}, "affine.safetensors")
    assert cause in ictool("fold", "model.pt", "affine.safetensors").refusal


def test_a_temperature_needs_neither_data_nor_a_shape(ictool):
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(2 * 26 * 26, 3))
    torch.jit.script(model).save("model.pt")
    assert ictool("fold", "model.pt", "--temperature", 4).status == 0
    x = torch.randn(2, 1, 28, 28)
    torch.testing.assert_close(torch.jit.load("model.calibrated.pt")(x), model(x) / 4)


def test_an_odd_input_shape_is_asked_for(ictool):
    torch.jit.script(nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(2 * 5 * 9, 3))).save("model.pt")
    assert "--input-shape" in ictool("fold", "model.pt", "--temperature", 2).refusal
    assert ictool("fold", "model.pt", "--temperature", 2, "--input-shape", "1,7,11", "--json").json["head"] == ["2"]


@pytest.mark.parametrize("temperature", ["0", "-1", "nan", "inf"])
def test_a_temperature_must_be_positive(ictool, net, temperature):
    assert "above 0" in ictool("fold", "model.pt", *ARCH, "--temperature", temperature).refusal


def test_a_head_that_would_overflow_its_dtype_is_refused(ictool, net):
    save_model(net.half(), "half.pt", "scripted")
    assert "too large for float16" in ictool("fold", "half.pt", "--temperature", "1e-9").refusal
