"""Heads that are wrong in a known way, and rows drawn from the right ones."""

import torch
from torch.nn import functional as F

from ic_tool.core.choices import Task
from ic_tool.core.features import Features
from ic_tool.core.head import Head
from ic_tool.core.predictions import Labelling
from ic_tool.fit.calibrate_head import calibrate_head
from ic_tool.fit.fit_data import FitData
from ic_tool.fit.methods import METHODS
from ic_tool.fit.options import FitOptions
from ic_tool.fit.solvers.objective import Objective
from ic_tool.tasks.table import TASKS


def simulate(task, rows, width=8, outputs=3, *, bias=True, sharpness=2.0, error=0.5):
    """The head is the true one plus `error` in relative size, times `sharpness`."""
    outputs = 1 if task is Task.BINARY else outputs
    x, size = torch.randn(rows, width) + 0.3, 2.5 / width**0.5
    weight = torch.randn(outputs, width, dtype=torch.float64) * size
    logits = x.double() @ weight.T
    if task is Task.MULTICLASS:
        y = torch.multinomial(logits.softmax(1), 1)[:, 0]
    else:
        y = logits + torch.randn_like(logits) if task is Task.REGRESSION else logits.sigmoid().bernoulli()
    wrong = sharpness * (weight + error * size * torch.randn_like(weight))
    return Head(wrong, error * torch.randn(outputs, dtype=torch.float64) if bias else None), x, y


def torch_loss(task, head, x, y):
    losses = {Task.MULTICLASS: F.cross_entropy, Task.REGRESSION: F.mse_loss}
    return float(losses.get(task, F.binary_cross_entropy_with_logits)(head.logits(x), y))


def objective_for(task, head, x, y, penalty, mode="O"):
    """And the method that turns its parameters into a head."""
    rows = FitData.of(Features.of(x, y), head, TASKS[task].loss, "rows", seed=0, memory=2**30)
    method = METHODS[mode].module.problem(head, rows, None)
    return Objective(rows.loss, method.form, method.table, penalty), method


def fitted(task, head, train, validation, *, scale_only=False, **options):
    """Each split is Features, a pair of tensors, or None."""
    splits = [Features.of(*split) if isinstance(split, tuple) else split for split in (train, validation)]
    labelling = Labelling(task, tuple(f"class {index}" for index in range(max(head.outputs, 2))))
    return calibrate_head(labelling, head, *splits, FitOptions(**options), scale_only=scale_only)
