"""Each row's loss once the outputs are rescaled as well as they can be.

It compares ways to feed a model. Unadjusted, an over-confident model would favour whatever shrinks its inputs.
"""

from torch import Tensor
from torch.nn import functional as F

from ic_tool.core.choices import Task
from ic_tool.core.predictions import Predictions

_FACTORS = tuple(2 ** (step / 4) for step in range(-12, 5))


def adjusted_losses(predictions: Predictions) -> Tensor:
    """(rows,). At the best temperature; for regression, at the best slope and offset."""
    outputs, targets = predictions.outputs, predictions.targets
    if predictions.task is Task.REGRESSION:
        outputs, targets = outputs - outputs.mean(0), targets - targets.mean(0)
        slope = ((outputs * targets).sum(0) / outputs.square().sum(0)).nan_to_num(0, 0, 0).clamp(min=0)
        return (outputs * slope - targets).square().mean(1)
    loss = F.cross_entropy if predictions.task is Task.MULTICLASS else F.binary_cross_entropy_with_logits
    tempered = (loss(outputs * factor, targets, reduction="none").view(len(outputs), -1).mean(1) for factor in _FACTORS)
    return min(tempered, key=lambda losses: float(losses.mean()))
