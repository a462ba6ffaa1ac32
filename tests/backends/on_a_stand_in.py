"""Run by test_devices.py in a process of their own, since a device cannot be taken out of torch again."""

import ctypes
import gc
import os
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ic_tool
from ic_tool.backends.torch import devices
from ic_tool.backends.torch.tail import Tail
from tests import heads
from tests.command import save_rows
from tests.reference import ARCH, define_net, draw_labels, noted

LIBRARY = ctypes.CDLL(os.environ["STAND_IN"])
torch.utils.rename_privateuse1_backend("standin")
_SIMPLE = {
    "is_available": True,
    "is_initialized": True,
    "_is_in_bad_fork": False,
    "device_count": 1,
    "current_device": 0,
}
_MODULE = types.ModuleType("standin")
vars(_MODULE).update({name: lambda *_, value=value: value for name, value in _SIMPLE.items()}, manual_seed_all=id)
torch._register_device_module("standin", _MODULE)
used, peak, largest, calls = (ctypes.c_long.in_dll(LIBRARY, name) for name in ("used", "peak", "largest", "calls"))
missing = (ctypes.c_char * 64).in_dll(LIBRARY, "missing")
JOB = "--data", "rows.npz", "--json", "--no-cache", "--allow-mismatch", "--accept", "unseen,shares,worse"
REFIT = *JOB, "--mode", "O", "--l2", 0.1, "--force"


@pytest.fixture(autouse=True)
def _as_the_accelerator(monkeypatch):
    monkeypatch.setattr(devices, "accelerator", lambda: "standin:0")
    gc.collect()
    peak.value, largest.value, calls.value, missing.value = used.value, 2**60, 0, b""


def net_with(step="x", width=8):
    net = define_net(f"""
        def __init__(self):
            super().__init__()
            self.first, self.body, self.head = nn.Linear(4, {width}), nn.Linear({width}, {width}), nn.Linear({width}, 3)

        def forward(self, x):
            return self.head(self.body(self.first({step})).tanh())
    """)
    save_rows("rows.npz", x := 20 * torch.randn(200, 4), torch.randint(3, (200,)))
    if "standin" not in step:
        save_rows("rows.npz", x, draw_labels(10 * net(x)))
    return net, x


def device_of(outcome):
    return outcome.json["provenance"]["device"]


@pytest.mark.parametrize(("step", "lacks"), [("x + torch.ones(4)", b""), ("x", b"aten::tanh")])
def test_auto_goes_back_to_the_cpu_and_a_named_device_is_blamed(ictool, step, lacks):
    net_with(step)
    missing.value = lacks

    outcome = ictool("calibrate", "model.pt", *ARCH, *REFIT)

    assert device_of(outcome) == "cpu"
    assert "runs on the CPU, since it failed on standin:0" in noted(outcome)
    refusal = ictool("evaluate", "model.pt", *ARCH, *JOB, "--device", "standin:0").refusal
    assert "runs on the CPU, but not on standin:0" in refusal
    assert "Check that the data" not in refusal


def test_data_that_suits_no_device_is_still_blamed(ictool):
    net_with()
    save_rows("rows.npz", torch.randn(9, 5), torch.randint(3, (9,)))
    assert "Check that the data" in ictool("evaluate", "model.pt", *ARCH, *JOB).refusal


def as_if_traced_on_cuda(path):
    with zipfile.ZipFile("cpu.pt") as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'torch.device("cpu")', b'torch.device("cuda:0")'))
    assert b"cuda:0" in Path(path).read_bytes()


@pytest.mark.parametrize("form", ["frozen", "traced", "traced on cuda", "exported"])
def test_graphs_with_tensors_or_devices_built_in_run_on_the_device(ictool, form):
    net, x = net_with("x + torch.ones(4, device=x.device)")
    traced, path = torch.jit.trace(net, x), "graph.pt2" if form == "exported" else "graph.pt"
    (torch.jit.freeze(traced) if form == "frozen" else traced).save("cpu.pt")
    if form == "exported":
        torch.export.save(torch.export.export(net, (x,)), path)
    else:
        as_if_traced_on_cuda(path) if "cuda" in form else Path("cpu.pt").rename(path)

    on_cpu = ictool("calibrate", path, *REFIT, "--device", "cpu")
    assert calls.value == 0
    on_device = ictool("calibrate", path, *REFIT, "--device", "standin:0")

    assert (device_of(on_device), calls.value > 0) == ("standin", True)
    assert on_device.metrics == pytest.approx(on_cpu.metrics, abs=1e-5)


@pytest.mark.parametrize("step", ["x", "x + torch.ones(4, device='standin:0')"])
def test_writing_and_verifying_hold_the_weights_on_the_device_once(ictool, step):
    net, _ = net_with(step, width=2000)
    flags = "--mode", "vector", "--l2", 1, "--no-temperature", "--batch-size", 8, "--allow-mismatch"

    assert device_of(ictool("calibrate", "model.pt", *ARCH, *JOB, *flags)) == "standin"

    assert 1 <= peak.value / net.body.weight.nbytes < 1.3


def test_a_module_on_the_device_is_there_twice_at_most_and_its_copy_is_there_too():
    net, x = net_with(width=2000)
    y = draw_labels(10 * net(x))
    report = ic_tool.calibrate(
        net.to("standin:0"), (x, y), ic_tool.Settings(mode="T", batch_size=8, accept="unseen,inputs")
    )
    assert report.model.head.weight.device.type == "standin"
    assert peak.value / net.body.weight.nbytes < 2.3


def test_a_batch_is_halved_when_cublas_has_no_memory(ictool):
    net_with()
    roomy, largest.value = ictool("evaluate", "model.pt", *ARCH, *JOB).metrics, 1000
    cramped = ictool("evaluate", "model.pt", *ARCH, *JOB)
    assert (device_of(cramped), cramped.metrics) == ("standin", pytest.approx(roomy, abs=1e-6))


def test_tf32_is_off_while_the_model_runs_and_at_no_other_time():
    cudnn, seen = torch.backends.cudnn, set()

    def allowed():
        return cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32

    class Net(nn.Linear):
        def forward(self, x):
            seen.add(("model", allowed()))
            return super().forward(x)

    class Rows(list):
        def __getitem__(self, row):
            seen.add(("data", allowed()))
            return super().__getitem__(row)

    ic_tool.evaluate(Net(4, 3), torch.utils.data.Subset(Rows((torch.randn(4), 1) for _ in range(9)), range(9)))
    assert (seen, allowed()) == ({("model", False), ("data", True)}, True)


@pytest.mark.parametrize("kind", [heads.Upsampled, heads.Normalised, heads.Flipped])
def test_heads_with_a_tail_give_the_figures_of_the_cpu(ictool, kind):
    network, x = heads.lively(kind), torch.randn(60, *kind.shape)
    torch.jit.script(network).save("model.pt")
    np.savez("rows.npz", x=x, y=heads.draw_classes(network(x) / 3))
    on_device, on_cpu = (ictool("calibrate", "model.pt", *REFIT, "--device", each) for each in ("standin:0", "cpu"))
    assert on_device.metrics == pytest.approx(on_cpu.metrics, abs=1e-4)


def test_a_wide_fit_runs_its_products_on_the_device(ictool):
    np.savez("rows.npz", logits=(x := 4 * torch.randn(2000, 64)), labels=draw_labels(x / 2))
    job = "calibrate", "--scores", "logits", *REFIT, "--dry-run"
    on_the_cpu = ictool(*job, "--device", "cpu").metrics
    assert calls.value == 0
    assert ictool(*job).metrics == pytest.approx(on_the_cpu, abs=1e-4)
    assert calls.value > 0


def test_coarse_logits_need_no_grid_sample_and_are_replayed_without_tf32(ictool, monkeypatch):
    network, x = nn.Conv2d(2, 3, 2, stride=2).requires_grad_(False), 6 * torch.randn(60, 2, 8, 8)
    torch.jit.script(network).save("model.pt")
    y = heads.draw_classes(nn.functional.interpolate(network(x), 8, mode="bilinear") / 2)
    np.savez("rows.npz", x=x, y=y.int())
    seen, run, cudnn = set(), Tail._run, torch.backends.cudnn

    def watched(tail, output_of):
        if tail.calls[0].input.device.type != "cpu":
            seen.add(cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32)
        return run(tail, output_of)

    monkeypatch.setattr(Tail, "_run", watched)
    missing.value = b"aten::grid_sampler_2d"
    for job in (("evaluate", "model.pt", *JOB), ("calibrate", "model.pt", *REFIT)):
        on_device, on_cpu = (ictool(*job, "--device", each) for each in ("standin:0", "cpu"))
        assert on_device.metrics == pytest.approx(on_cpu.metrics, abs=1e-4)
    assert seen == {False}
