"""Whether a pass over the training rows is worth its cost."""

import math

import torch

from ic_tool.core.features import Features
from ic_tool.core.head import Head
from ic_tool.tasks.definition import TaskDefinition

_SHARE = 0.25  # of the held-out error, below which training rows show the head few of its real mistakes
_STANDARD_ERRORS = 2.0


def training_rows_can_help(task: TaskDefinition, head: Head, sample: Features, validation: Features) -> bool:
    """False only when the network has clearly memorised its training rows, of which `sample` holds some.

    It compares errors and not log losses, which would also differ with the model's temperature.
    """
    if not sample.rows or not validation.rows:
        return True
    return not _error_bounds(task, head, sample)[1] < _SHARE * _error_bounds(task, head, validation)[0]


def _error_bounds(task: TaskDefinition, head: Head, features: Features) -> tuple[float, float]:
    loss, sums = task.loss, torch.zeros(2, dtype=torch.float64)
    for chunk in features:
        errors = loss.errors(head.logits(chunk.features).T, chunk.targets)
        if features.weights is not None:
            errors = errors * features.weights[chunk.row_numbers] / features.weights.mean()
        sums += torch.stack([errors.sum(), errors.square().sum()])
    mean, square = (features.total(sums) / features.rows).tolist()
    margin = _STANDARD_ERRORS * math.sqrt(max(square - mean**2, 0.0) / features.rows)
    # No mistake in n rows is still consistent with a rate of 3 / n.
    unseen = 0.0 if loss.is_regression else 3 * loss.nat(mean, head.outputs) / features.rows
    return mean - margin, mean + max(margin, unseen)
