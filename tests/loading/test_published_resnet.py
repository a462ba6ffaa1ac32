"""Yerlan Idelbayev's ResNet-20, reloaded by a class that shares no code with ictool's."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.contract import Saved, changed_tensors

USERS_SCRIPT = """
import sys; sys.modules["ic_tool"] = sys.modules["ictool_cli"] = None
import numpy, torch, torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn

class Block(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.padding = (after - before) // 2
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, after // before, 1, bias=False), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
    def forward(self, x):
        shortcut = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.padding, self.padding)) if self.padding else x
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + shortcut)

class ResNet20(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1, self.linear = nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16), nn.Linear(64, 10)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(Block(a, b), Block(b, b), Block(b, b)) for a, b in ((16, 16), (16, 32), (32, 64))
        )
    def forward(self, x):
        return self.linear(self.layer3(self.layer2(self.layer1(F.relu(self.bn1(self.conv1(x)))))).mean((2, 3)))

path, model = sys.argv[1], ResNet20().eval()
if path.endswith(".th"):
    nn.DataParallel(model).load_state_dict(torch.load(path, map_location="cpu")["state_dict"])
    torch.jit.trace(model, torch.zeros(1, 3, 32, 32)).save(path.replace(".th", ".ts"))
elif path.endswith(".safetensors"):
    model.load_state_dict(load_file(path))
else:
    model = torch.jit.load(path)
x, y = (torch.from_numpy(numpy.load("test.npz")[name]) for name in "xy")
with torch.no_grad():
    logits = model(x)
print(F.cross_entropy(logits, y).item(), (logits.argmax(1) == y).double().mean().item())
"""


def users_figures(path):
    printed = subprocess.run([sys.executable, "-c", USERS_SCRIPT, path], capture_output=True, text=True, check=True)
    return [float(word) for word in printed.stdout.split()]


def state_of(path):
    return torch.load(path, map_location="cpu")["state_dict"]


def test_the_output_gives_the_reported_figures_in_plain_pytorch_in_each_format(ictool, real_data):
    shutil.copyfile(real_data("resnet20-12fca82f.th"), "model.th")
    rows = np.load(real_data("cifar10-test.npz"))
    images = ((rows["x"][:800] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(0, 3, 1, 2)
    for name, part in (("validation", slice(500)), ("test", slice(500, 800))):
        np.savez(name, x=np.ascontiguousarray(images[part], np.float32), y=rows["y"][part].astype(np.int64))
    Path("data.yaml").write_text("validation: validation.npz\ntest: test.npz\n")
    original = users_figures("model.th")  # also writes the TorchScript copy
    save_file({key.removeprefix("module."): each for key, each in state_of("model.th").items()}, "model.safetensors")

    readers = {"th": state_of, "ts": lambda path: torch.jit.load(path).state_dict(), "safetensors": load_file}
    for suffix in ("ts", "safetensors", "th"):
        result = ictool("calibrate", f"model.{suffix}", "--data", "data.yaml", "--mode", "O", "--json").json
        before, after = ([each["metrics"]["nll"], each["metrics"]["accuracy"]] for each in result["results"][::2])
        [output] = result["outputs"]
        assert before == pytest.approx(original, abs=1e-5)
        assert after == pytest.approx(users_figures(output), abs=1e-5)
        assert after[0] < before[0]
        changed = changed_tensors(Saved(Path(f"model.{suffix}"), None, readers[suffix]), Path(output))
        assert {name.removeprefix("module.") for name in changed} == {"linear.weight", "linear.bias"}
