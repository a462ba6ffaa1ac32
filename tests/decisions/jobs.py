"""Small jobs with a table, and the written model run in plain PyTorch."""

import csv
from pathlib import Path

import numpy as np
import torch

from tests.command import save_identity


def write_csv(path, columns):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        names, *rows = csv.reader(file)
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


def drawn(rows, outputs, seed, *, multilabel=False, offset=0.0):
    """Logits that are twice too sure, and their labels."""
    chance = np.random.default_rng(seed)
    truth = (3 * chance.normal(size=(rows, outputs)) + offset).round(6)
    if multilabel or outputs == 1:
        labels = (truth + chance.logistic(size=truth.shape) > 0).astype(int)
        return 2 * truth, labels if multilabel else labels[:, 0]
    return 2 * truth, (truth + chance.gumbel(size=truth.shape)).argmax(1)


def columns_of(x):
    return {f"x{place}": column for place, column in enumerate(x.T)}


def table_job(outputs, rows=4000, **more):
    """The arguments for a model whose logits are the columns of val.csv."""
    x, y = drawn(rows, outputs, 0, **more)
    write_csv("val.csv", {**columns_of(x), "label": y})
    return save_identity("model.pt", outputs), "--data", "val.csv", "--json"


def probabilities(path, x, *, sigmoid=False):
    logits = torch.jit.load(path)(torch.tensor(x, dtype=torch.float32)).detach()
    return (logits.sigmoid() if sigmoid else logits.softmax(1)).numpy()
