"""What only a GPU can show. Where there is one, `--device auto` puts most other tests on it too."""

import json
from pathlib import Path

import pytest
import torch
import torch.distributed as distributed
from torch import nn

from ic_tool.core import ranks
from tests.command import save_rows, torchrun
from tests.contract import enliven, pictures
from tests.networks import ARCH, Net, save_model, save_splits

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

REFIT = ("--data", "spec.yaml", "--mode", "O", "--use-training-rows", "--force", "--json")


def save_convolutional(rows):
    inputs = pictures(rows, 32)
    layers = [nn.Conv2d(3, 256, 3), nn.ReLU(), nn.Conv2d(256, 64, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    network = enliven(nn.Sequential(*layers, nn.Linear(64, 5)), inputs[:64], ["6"])
    torch.jit.script(network).save("model.pt")
    save_rows("rows.npz", inputs, torch.randint(5, (rows,)))
    return "evaluate", "model.pt", "--data", "rows.npz", "--no-cache", "--json"


@pytest.mark.parametrize("kind", ["state dict", "scripted", "traced", "exported"])
def test_auto_takes_the_gpu_and_gives_the_figures_of_the_cpu(ictool, kind):
    net = Net().eval()
    save_splits(net, train=3000, validation=400, test=300)
    command = ("calibrate", save_model(net, "model.pt", kind), *ARCH * (kind == "state dict"), *REFIT)
    on_gpu, on_cpu = ictool(*command), ictool(*command, "--device", "cpu")
    assert on_gpu.json["provenance"]["device"] == "cuda"
    assert on_gpu.metrics == pytest.approx(on_cpu.metrics, abs=1e-4)


def test_convolutions_keep_full_precision(ictool):
    command = save_convolutional(64)
    assert ictool(*command).metrics["nll"] == pytest.approx(ictool(*command, "--device", "cpu").metrics["nll"], 1e-5)


def test_a_batch_too_large_for_the_gpu_is_halved(ictool):
    command = (*save_convolutional(1024), "--batch-size", 1024)
    roomy = ictool(*command).metrics
    torch.cuda.empty_cache()
    torch.cuda.reset_accumulated_memory_stats()
    torch.cuda.set_per_process_memory_fraction(2**29 / torch.cuda.mem_get_info()[1])
    try:
        cramped = ictool(*command).metrics
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > 0
    assert cramped == pytest.approx(roomy, abs=1e-4)


def test_ranks_on_gpus_give_the_figures_of_one_process(ictool):
    """With one GPU, the ranks share it."""
    net = Net().eval()
    save_splits(net, train=3001, validation=401, test=305)
    command = ("calibrate", save_model(net, "model.pt", "state dict"), *ARCH, *REFIT)
    job = torchrun(2, *command, device="cuda")
    assert job.returncode == 0, job.stderr
    alone = ictool(*command, "--no-cache").metrics
    assert json.loads(job.stdout)["results"][-1]["metrics"] == pytest.approx(alone, abs=1e-4)


def test_sums_and_objects_on_the_cpu_pass_through_a_callers_own_nccl_group(monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    distributed.init_process_group("nccl", Path("rendezvous").resolve().as_uri(), rank=0, world_size=1)
    monkeypatch.setattr(ranks, "count", lambda: 2)  # or a group of one would not be called
    try:
        values = torch.randn(3, 4, dtype=torch.float64).T
        assert torch.equal(ranks.total(values), values)
        assert torch.equal(ranks.gather(values)[0], values)
        assert ranks.agree("chosen") == "chosen"
    finally:
        distributed.destroy_process_group()
