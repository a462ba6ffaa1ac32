"""Where log loss cannot tell two heads or two temperatures apart, ECE on the held-out rows decides."""

import math
from dataclasses import replace

from ic_tool.core.choices import EnsembleLoss, Task
from ic_tool.core.predictions import Predictions
from ic_tool.fit.blocks import Block, FeatureBlocks
from ic_tool.fit.mixture import factor_near
from ic_tool.tasks.classification import Classification
from ic_tool.tasks.table import task_of

_MOST_ROWS = 50_000


def predictions_of(task: Task, logits: FeatureBlocks) -> Predictions:
    rows = logits.source
    assert isinstance(rows, Block)
    targets = rows.targets.double() if rows.targets.is_floating_point() else rows.targets
    return Predictions(task, rows.inputs, targets, weights=None if rows.weights is None else rows.weights.double())


def ece_to_beat(rows: Predictions, factor: float, design_effect: float) -> float:
    """The ECE below which a rival is clearly better calibrated; 0 if these rows show no miscalibration."""
    ece, floor = _task(rows).ece_and_floor(_scaled(rows, factor))
    widening = math.sqrt(design_effect)
    return ece - widening * (floor.high - floor.mean) if ece > widening * floor.high else 0.0


def ece_of(rows: Predictions, factor: float) -> float:
    return _task(rows).ece_and_floor(_scaled(rows, factor))[0]


def better_calibrated_factor(rows: Predictions, factor: float, price: float, design_effect: float) -> float:
    """Log loss softens all rows for the sake of a few bad ones. This goes from its factor toward the Brier score's,
    as far as costs `price` in mean loss, if that clearly lowers ECE.
    """
    if not (target := ece_to_beat(rows, factor, design_effect)):
        return factor
    sample = rows.thinned(_MOST_ROWS)
    brier = factor_near([sample], EnsembleLoss.BRIER, factor)
    before, after = (_task(rows).headline(_scaled(sample, each), 1)["nll"] for each in (factor, brier))
    share = math.sqrt(price / max(after - before, price))  # the loss is about quadratic near its minimum
    moved = float(factor * (brier / factor) ** share)
    return moved if ece_of(rows, moved) < target else factor


def _scaled(rows: Predictions, factor: float) -> Predictions:
    return replace(rows, outputs=rows.outputs * factor)


def _task(rows: Predictions) -> Classification:
    task = task_of(rows)
    assert isinstance(task, Classification)
    return task
