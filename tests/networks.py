"""A small network with Dropout and BatchNorm, saved in each way that can run, and rows for it."""

import inspect
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

from tests.command import save_rows


class Net(nn.Module):
    def __init__(self, outputs=3, rate=0.4):
        super().__init__()
        self.body = nn.Linear(5, 12)
        self.norm = nn.BatchNorm1d(12)
        self.head = nn.Linear(12, outputs)
        self.rate = rate
        self.norm.running_mean.normal_(std=0.3)
        self.head.weight.data *= 10

    def forward(self, x):
        return self.head(F.dropout(self.norm(self.body(x)).relu(), self.rate, training=self.training))


ARCH = ("--arch", "net.py:Net")


def save_model(net, path, kind):
    """As it stands, in train mode or not. A state dict goes with ARCH."""
    example = torch.randn(4, 5)
    Path("net.py").write_text(
        f"from torch import nn\nfrom torch.nn import functional as F\n\n\n{inspect.getsource(Net)}"
    )
    if kind == "state dict":
        torch.save(net.state_dict(), path)
    elif kind == "exported":
        program = torch.export.export(net, (example,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
        torch.export.save(program, path := Path(path).with_suffix(".pt2"))
    elif kind == "traced":
        torch.jit.trace(net, example, check_trace=False).save(str(path))
    else:
        scripted = torch.jit.script(net)
        (torch.jit.freeze(scripted) if kind == "frozen" else scripted).save(str(path))
    return Path(path)


def draw_rows(net, rows):
    """Labels from the network's softened outputs, so that it is over-confident."""
    x = torch.randn(rows, 5)
    training = net.training
    with torch.no_grad():
        y = torch.multinomial((net.eval()(x) / 2.5).softmax(1), 1)[:, 0]
    net.train(training)
    return x, y


def save_splits(net, **sizes):
    """Writes spec.yaml and a file for each split, and gives the test rows."""
    splits = {split: draw_rows(net, rows) for split, rows in sizes.items()}
    for split, (x, y) in splits.items():
        save_rows(f"{split}.npz", x, y)
    Path("spec.yaml").write_text("".join(f"{split}: {split}.npz\n" for split in splits))
    return splits["test"]


def calibration_error(probabilities, y, bins=10):
    confidence, guess = probabilities.max(1)
    gaps = (guess == y).double() - confidence
    return float(
        torch.zeros(bins).double().index_add(0, (confidence * bins).long().clamp(max=bins - 1), gaps).abs().sum()
        / len(y)
    )
