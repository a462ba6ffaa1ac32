"""The cache may save work, and may never change a figure."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from ic_tool.backends.torch.network import Network
from ic_tool.pipeline.checks import suitability
from tests.command import save_linear, save_rows
from tests.networks import ARCH, Net, save_model, save_splits

EVALUATE = ("evaluate", "model.pt", *ARCH, "--data", "spec.yaml", "--json")
CHECKS = 40  # rows that run anyway: to test the cache, the batching and the written model


@pytest.fixture
def rows_run(monkeypatch):
    """Calling it gives the rows whose features were computed since the last call."""
    counts, features = [], Network.features
    monkeypatch.setattr(Network, "features", lambda self, inputs: counts.append(len(inputs)) or features(self, inputs))
    monkeypatch.setattr(
        suitability, "find_misfed_columns", lambda *_: None
    )  # it runs altered rows, which no cache holds

    def since():
        total = sum(counts)
        counts.clear()
        return total

    return since


@pytest.fixture
def net():
    net = Net().eval()
    save_splits(net, train=600, test=600)
    save_model(net, "model.pt", "state dict")
    return net


def blocks():
    return sorted(Path(os.environ["ICTOOL_CACHE_DIR"]).rglob("*.block"))


@pytest.mark.parametrize("kind", ["state dict", "scripted", "frozen", "exported"])
def test_other_modes_and_commands_reuse_the_features(ictool, net, rows_run, kind):
    path = save_model(net, "copy.pt", kind)
    shared = (*ARCH, "--data", "spec.yaml", "--json")
    (written,) = ictool("calibrate", path, *shared, "--mode", "O").json["outputs"]
    assert rows_run() >= 1200
    for command in (("calibrate", path, "--mode", "A", "--force"), ("evaluate", written), ("reliability", path)):
        assert ictool(*command, *shared).status == 0
        assert rows_run() < CHECKS


def change_weight(net):
    net.body.weight.data[3, 0] += 1e-3
    torch.save(net.state_dict(), "model.pt")


def change_head(net):
    net.head.bias.data[0] += 1
    torch.save(net.state_dict(), "model.pt")


def change_row(net):
    x, y = np.load("test.npz").values()
    x[-1] += 1
    save_rows("test.npz", x, y)


def change_label(net):
    x, y = np.load("test.npz").values()
    y[-1] = (y[-1] + 1) % 3
    save_rows("test.npz", x, y)


def change_code(net):
    Path("net.py").write_text(Path("net.py").read_text().replace("relu()", "tanh()"))


@pytest.mark.parametrize("change", [change_weight, change_head, change_row, change_label, change_code])
def test_a_change_never_gives_a_stale_result(ictool, net, change):
    before = ictool(*EVALUATE).metrics["nll"]
    change(net)
    after = ictool(*EVALUATE).metrics["nll"]
    assert after != before
    assert after == pytest.approx(ictool(*EVALUATE, "--no-cache").metrics["nll"], abs=1e-7)


def test_a_change_outside_the_key_is_noticed(ictool, net, monkeypatch):
    Path("net.py").write_text(
        "import os\n" + Path("net.py").read_text().replace("(x))", "(x * float(os.environ['GAIN'])))")
    )
    monkeypatch.setenv("GAIN", "1")
    before = ictool(*EVALUATE).metrics
    monkeypatch.setenv("GAIN", "1.1")
    assert before != ictool(*EVALUATE).metrics == ictool(*EVALUATE, "--no-cache").metrics


def test_a_changed_image_or_preprocessing_is_noticed_though_size_and_time_stay(ictool):
    torch.jit.script(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 2))).save("model.pt")
    for number in range(20):
        (folder := Path("images", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (number, 90, 200)).save(last := folder / f"{number}.bmp")
    command = ("evaluate", "model.pt", "--data", "images", "--json", "--normalize")
    losses = [ictool(*command, "half").metrics["nll"], ictool(*command, "none").metrics["nll"]]
    status = last.stat()
    Image.new("RGB", (4, 4), (255, 0, 0)).save(last)
    os.utime(last, ns=(status.st_atime_ns, status.st_mtime_ns))
    losses.append(ictool(*command, "half").metrics["nll"])
    assert len(set(losses)) == 3
    assert losses[-1] == pytest.approx(ictool(*command, "half", "--no-cache").metrics["nll"], abs=1e-7)


@pytest.mark.parametrize("seed", range(6))
def test_a_damaged_entry_is_made_again(ictool, net, rows_run, seed):
    expected = ictool(*EVALUATE).metrics
    (block,) = blocks()
    content, random = bytearray(block.read_bytes()), np.random.default_rng(seed)
    place = int(random.integers(len(content)))
    content[place] ^= 1 << int(random.integers(8))
    block.write_bytes([content, content[:place], bytes(len(content))][seed % 3])
    assert ictool(*EVALUATE).metrics["nll"] == pytest.approx(expected["nll"], abs=1e-7)
    rows_run()
    ictool(*EVALUATE)
    assert rows_run() < CHECKS


def test_an_interrupted_run_resumes(ictool, net, rows_run, monkeypatch):
    features, calls = Network.features, iter(range(100))
    with monkeypatch.context() as patch:

        def interrupted(self, inputs):
            if next(calls, None) is None:
                raise KeyboardInterrupt
            return features(self, inputs)

        patch.setattr(Network, "features", interrupted)
        assert ictool(*EVALUATE, "--batch-size", 4).status == 130
    rows_run()
    resumed = ictool(*EVALUATE).metrics["nll"]
    assert rows_run() < 400
    assert resumed == pytest.approx(ictool(*EVALUATE, "--no-cache").metrics["nll"], abs=1e-6)


def test_the_cache_is_bounded_and_can_be_listed_and_cleared(ictool):
    save_rows("rows.npz", torch.randn(100, 64), torch.arange(100) % 2)
    (stranger := Path(os.environ["ICTOOL_CACHE_DIR"], "mine.txt")).write_text("keep")
    for number in range(4):
        torch.jit.script(torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 2))).save(f"{number}.pt")
        assert ictool("evaluate", f"{number}.pt", "--data", "rows.npz", "--cache-size", "60KiB").status == 0
    listed = ictool("cache", "list", "--json").json
    assert {entry["label"] for entry in listed["entries"]} == {"2.pt", "3.pt"}
    assert ictool("cache", "clear", "--json").json["freed"] == listed["size"] <= 60 * 1024
    assert not blocks()
    assert stranger.read_text() == "keep"


def test_a_cache_that_cannot_be_written_is_only_noted(ictool, net):
    Path("file").touch()
    report = ictool(*EVALUATE, "--cache-dir", "file/cache").json
    assert any("not cached" in note for note in report["notes"])


def test_features_past_the_memory_limit_give_the_same_head(ictool):
    weight = torch.randn(4, 64)
    x = torch.randn(12_000, 64)
    save_linear("model.pt", weight)
    save_rows("rows.npz", x, torch.multinomial((x @ weight.T / 4).softmax(1), 1)[:, 0])
    command = ("calibrate", "model.pt", "--data", "rows.npz", "--mode", "O", "--l2", "0.001", "--dry-run", "--json")
    assert ictool(*command, "--max-memory", "1MiB").metrics["nll"] == pytest.approx(
        ictool(*command).metrics["nll"], abs=1e-5
    )


def test_the_batch_is_halved_when_memory_runs_out(ictool, net):
    expected = ictool(*EVALUATE, "--no-cache").metrics["nll"]
    guard = "        if len(x) > 50:\n            raise torch.OutOfMemoryError('CUDA out of memory')\n        return"
    Path("net.py").write_text("import torch\n" + Path("net.py").read_text().replace("        return", guard))
    assert ictool(*EVALUATE).metrics["nll"] == pytest.approx(expected, abs=1e-6)
