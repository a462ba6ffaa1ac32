"""Small jobs with one known fault each."""

from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from tests.command import save_linear, save_rows

CALIBRATE = ("calibrate", "m.pt", "-o", "new.pt", "--json", "--data")


def trained(net, x, y, steps=300, loss=F.cross_entropy, rate=0.01, **options):
    optimiser = torch.optim.Adam(net.parameters(), rate)
    for _ in range(steps):
        optimiser.zero_grad()
        loss(net(x), y, **options).backward()
        optimiser.step()
    return net.eval().requires_grad_(False)


def frauds(rows, rate):
    """Rows of which about that share is positive, and their true log-odds."""
    y = torch.bernoulli(torch.full((rows, 1), rate))
    x = torch.randn(rows, 4) + 0.6 * y
    return x, y, 0.6 * x.sum(1, keepdim=True) - 0.72 + np.log(rate / (1 - rate))


def save_fraud_model(rate, name="m.pt"):
    """The one that is right where that share is positive."""
    return save_linear(name, torch.full((1, 4), 0.6), torch.tensor([np.log(rate / (1 - rate)) - 0.72]).float())


def save_weighted_fraud_job(rows=8000):
    x, y, _ = frauds(20_000, 0.03)
    net = trained(
        nn.Sequential(nn.Linear(4, 1)),
        x,
        y,
        200,
        F.binary_cross_entropy_with_logits,
        0.05,
        pos_weight=torch.tensor(34.0),
    )
    torch.jit.script(net).save("m.pt")
    x, y, _ = frauds(rows, 0.03)
    save_rows("fraud.npz", x, y)
    return net, x, y


def save_table(name, **columns):
    lines = zip(*(np.asarray(each).tolist() for each in columns.values()), strict=True)
    Path(name).write_text("\n".join(",".join(map(str, line)) for line in (columns, *lines)))
    return name


def written():
    return sorted(str(each) for each in Path().glob("new.pt*"))
