"""Predictions whose truth is known, and the files that put them through the command."""

import torch

from ic_tool.core.choices import Task
from ic_tool.core.messages import Messages
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.pipeline.measure import Entry, results_of
from ic_tool.report.report import Report
from ic_tool.tasks.table import TASKS
from tests.command import save_identity, save_linear, save_rows

ROW_TASKS = [name for name, task in TASKS.items() if not task.finds_boxes]


def calibrated(task, rows, outputs=5, spread=3.0):
    """Targets drawn from the outputs themselves, which are exact in float32."""
    values = (torch.randn(rows, 1 if task is Task.BINARY else outputs) * spread).double()
    if task is Task.MULTICLASS:
        return Predictions(task, values, torch.multinomial(values.softmax(dim=1), 1)[:, 0])
    if task is Task.REGRESSION:
        return Predictions(task, values, values + torch.randn_like(values))
    return Predictions(task, values, torch.bernoulli(values.sigmoid()))


def labelling_for(predictions):
    outputs = 2 if predictions.task is Task.BINARY else predictions.outputs.shape[1]
    return Labelling(predictions.task, tuple(f"class {index}" for index in range(outputs)))


def compare(before, after, **options):
    """The report on a model and its baseline."""
    entries = [Entry("before", "baseline", before), Entry("after", "model", after)]
    return build_report("evaluate", entries, labelling_for(before), **options)


def with_outputs(predictions, outputs):
    return Predictions(predictions.task, outputs, predictions.targets)


def save_predictions(predictions):
    """model.pt says just these on rows.npz, and bold.pt says twice as much. Returns the arguments for the data."""
    outputs = predictions.outputs.shape[1]
    save_identity("model.pt", outputs)
    save_linear("bold.pt", 2 * torch.eye(outputs))
    save_rows("rows.npz", predictions.outputs, predictions.targets)
    return "--data", "rows.npz", "--task", predictions.task


def score(predictions, bins=10):
    return TASKS[predictions.task].evidence(predictions, bins, 0).metrics


def build_report(command, entries, labelling, *, gates=(), bins=10, seed=0, by=(), messages=None, **fields):
    results = vars(results_of(entries, labelling, bins=bins, seed=seed, by=by))
    return Report(**results | fields, command=command).with_messages(messages or Messages()).with_gates(gates)
