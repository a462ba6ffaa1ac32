from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.networks import ARCH, Net, save_model, save_splits


@pytest.mark.parametrize("kind", ["scripted", "pickled"])
def test_a_model_saved_in_train_mode_runs_as_in_eval_mode_and_keeps_its_buffers(ictool, kind):
    net = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 3))
    net[3].weight.data *= 10
    x, y = save_splits(net, validation=300, test=300)
    torch.jit.script(net).save("model.pt") if kind == "scripted" else torch.save(net, "model.pt")
    report = ictool("calibrate", "model.pt", "--data", "spec.yaml", "--json").json
    assert report["results"][0]["metrics"]["nll"] == pytest.approx(F.cross_entropy(net.eval()(x), y).item(), abs=1e-5)
    path = "model.calibrated.pt"
    written = torch.jit.load(path) if kind == "scripted" else torch.load(path, weights_only=False)
    for name, buffer in written.named_buffers():
        assert torch.equal(buffer, net.get_buffer(name))


@pytest.mark.parametrize("kind", ["traced", "exported"])
@pytest.mark.parametrize(("rate", "cause"), [(0.5, "random at inference"), (0.0, "each batch's statistics")])
def test_a_model_traced_in_train_mode_is_refused(ictool, kind, rate, cause):
    net = Net(rate=rate)
    save_splits(net, test=50)
    path = save_model(net, "model.pt", kind)
    before = path.read_bytes()
    refusal = ictool("evaluate", path, "--data", "spec.yaml").refusal
    assert cause in refusal
    assert "model.eval()" in refusal
    assert path.read_bytes() == before


@pytest.mark.parametrize("slip", ["True)", "False) + 0.1 * x.new_empty(len(x), 12).normal_()"])
def test_code_that_stays_random_in_eval_mode_is_refused(ictool, slip):
    net = Net()
    save_splits(net, test=50)
    save_model(net, "model.pt", "state dict")
    Path("net.py").write_text(Path("net.py").read_text().replace("self.training)", slip))
    assert "random at inference" in ictool("evaluate", "model.pt", *ARCH, "--data", "spec.yaml").refusal
