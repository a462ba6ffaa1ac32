"""Seeded calibration jobs: a small network trained on simulated rows, with held-out rows and fresh ones."""

import inspect
import math
import random
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from pyarrow import csv
from torch import nn
from torch.nn import functional as F

import ic_tool

TASKS = ("multiclass", "binary", "multilabel", "regression")
CLASSES = ("ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen")
_FRESH_ROWS = 10_000
_META = 3


class Net(nn.Module):
    def __init__(self, width, outputs, hidden, depth, rate, norm):
        super().__init__()
        layers = []
        for inputs in (width, *[hidden] * (depth - 1)):
            layers += [nn.Linear(inputs, hidden), *[nn.BatchNorm1d(hidden)] * norm, nn.ReLU()]
            layers += [nn.Dropout(rate)] * (rate > 0)
        self.body, self.head = nn.Sequential(*layers), nn.Linear(hidden, outputs)

    def forward(self, x):
        return self.head(self.body(x))


class NetWithMeta(Net):
    def forward(self, x, meta=None):
        return super().forward(torch.cat([x, x.new_zeros(len(x), 3) if meta is None else meta], 1))


@dataclass
class Job:
    task: str
    arguments: dict
    net: Net
    splits: dict  # by split, then by array
    fresh: dict
    as_table: bool
    classes: list = field(default_factory=lambda: list(CLASSES))  # a table's words for the labels


def sound_job(seed, tasks=TASKS, *, meta=None, as_table=None, with_train=None):
    """What is left None is drawn. Columns differ in weight, and networks run from underfitted to overfitted."""
    chance = random.Random(seed)
    torch.manual_seed(seed)

    def between(low, high):
        return math.exp(chance.uniform(math.log(low), math.log(high)))

    task, width = chance.choice(tasks), round(between(4, 24))
    meta = chance.random() < 0.2 and not as_table if meta is None else meta
    as_table = chance.random() < 0.5 and not meta if as_table is None else as_table
    with_train = chance.random() < 0.5 if with_train is None else with_train
    outputs = {"multiclass": chance.randint(2, 8), "multilabel": chance.randint(2, 5)}.get(task, 1)
    draw = _population(task, width + _META * meta, outputs, between(1.5, 5), meta)
    arguments = {
        "width": width + _META * meta,
        "outputs": outputs,
        "hidden": chance.choice((32, 64)),
        "depth": chance.choice((1, 2)),
        "rate": chance.choice((0, 0, 0.1, 0.3, 0.5)),
        "norm": chance.random() < 0.3,
    }
    net, train = (NetWithMeta if meta else Net)(**arguments), draw(round(between(1000, 6000)))
    _train(net, task, train, steps=round(between(300, 1000)))
    splits = {"train": train} if with_train else {}
    splits["test"] = draw(round(between(500, 5000)))
    return Job(task, arguments, net.eval(), splits, draw(_FRESH_ROWS), as_table)


def calibrate(job, folder):
    """The report, and the written network's loss on the fresh rows as a multiple of the original's."""
    folder = Path(folder)
    code = "import torch\nfrom torch import nn\n\n\n" + "\n\n".join(map(inspect.getsource, (Net, NetWithMeta)))
    (folder / "net.py").write_text(code)
    torch.save(job.net.state_dict(), folder / "model.pt")
    spec = [f"task: {job.task}"]
    spec += [f"{split}: {_save(job, arrays, folder / split).name}" for split, arrays in job.splits.items()]
    if job.as_table and job.task == "multilabel":
        spec.append(f"table: {{target: [{', '.join(f'y{each}' for each in range(job.arguments['outputs']))}]}}")
    (folder / "spec.yaml").write_text("\n".join(spec))
    settings = ic_tool.Settings(
        arch=f"{folder / 'net.py'}:{type(job.net).__name__}",
        arch_arg=[f"{name}={value}" for name, value in job.arguments.items()],
        no_cache=True,
    )
    report = ic_tool.calibrate(folder / "model.pt", folder / "spec.yaml", settings, output=folder / "new.pt")
    written = type(job.net)(**job.arguments).eval()
    written.load_state_dict(torch.load(folder / "new.pt"))
    with torch.no_grad():
        before, after = (float(_loss(net, job.task, _tensors(job.fresh))) for net in (job.net, written))
    return report, math.sqrt(after / before) if job.task == "regression" else after / before


def _population(task, width, outputs, signal, meta):
    mixing = torch.eye(width) + 0.4 * torch.randn(width, width) / width**0.5
    mixing /= mixing.norm(dim=0)
    inner = torch.randn(width, 16) * torch.rand(width, 1).mul(2).square()
    inner, outer = 1.2 * inner / inner.norm(dim=0), torch.randn(16, outputs)
    inner_bias, bias = torch.randn(16) / 2, torch.randn(outputs) / 2

    def scores(x):
        return (x @ inner + inner_bias).tanh() @ outer

    usual = scores(torch.randn(2000, width) @ mixing)

    def draw(rows):
        x = torch.randn(rows, width) @ mixing
        logits = signal * (scores(x) - usual.mean(0)) / usual.std(0) + bias
        if task == "multiclass":
            y = torch.multinomial(logits.softmax(1), 1)[:, 0]
        elif task == "regression":
            y = (logits + torch.randn_like(logits)) / signal
        else:
            y = torch.bernoulli(logits.sigmoid())
        arrays = {"x": x[:, :-_META], "meta": x[:, -_META:], "y": y} if meta else {"x": x, "y": y}
        return {name: each.numpy().copy() for name, each in arrays.items()}

    return draw


def _tensors(arrays):
    return {name: torch.from_numpy(each) for name, each in arrays.items()}


def _loss(net, task, rows):
    loss = {"multiclass": F.cross_entropy, "regression": F.mse_loss}.get(task, F.binary_cross_entropy_with_logits)
    return loss(net(**{name: each for name, each in rows.items() if name != "y"}), rows["y"])


def _train(net, task, arrays, steps):
    rows, optimiser = _tensors(arrays), torch.optim.Adam(net.parameters(), 5e-3, fused=True)
    for batch in torch.randint(len(rows["y"]), (steps, 128)):
        optimiser.zero_grad()
        _loss(net, task, {name: each[batch] for name, each in rows.items()}).backward()
        optimiser.step()


def _save(job, arrays, stem):
    if not job.as_table:
        np.savez(path := stem.with_suffix(".npz"), **arrays)
        return path
    columns, y = {f"x{place}": column for place, column in enumerate(arrays["x"].T)}, arrays["y"]
    if job.task == "multilabel":
        columns |= {f"y{place}": column for place, column in enumerate(y.T)}
    else:
        columns["y"] = y[:, 0] if job.task == "regression" else np.array(job.classes)[y.astype(int).ravel()]
    csv.write_csv(pa.table(columns), path := stem.with_suffix(".csv"))
    return path
