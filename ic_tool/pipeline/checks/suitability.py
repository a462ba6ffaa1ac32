"""The checks that run a model again on its held-out rows. `calibrate` and `evaluate` share them."""

import math

from ic_tool.core.head import Head
from ic_tool.core.messages import Doubt
from ic_tool.core.predictions import Predictions
from ic_tool.data.rows import Rows
from ic_tool.pipeline.checks.columns import find_misfed_columns
from ic_tool.pipeline.checks.means import mean_of
from ic_tool.pipeline.checks.shares import check_shares
from ic_tool.pipeline.checks.slips import find_slipped_labels
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.predictor import Predictor
from ic_tool.tasks.definition import CHECK_INPUTS
from ic_tool.tasks.table import task_of


def check_suitability(
    context: Context, predictor: Predictor, rows: Rows, predictions: Predictions, written: Head | None = None
) -> None:
    if predictions.owners is not None:  # their inputs are no columns, and their classes are not resampled
        _check_loss(context, predictor, predictions)
        return
    if fault := find_misfed_columns(predictor, rows, context.seed, written):
        context.messages.doubt(
            Doubt.COLUMNS, f"{predictor.name} on {context.dataset.name}: {fault}", "features" * ("swapped" in fault)
        )
    if fault := find_slipped_labels(rows, predictions):
        context.messages.doubt(Doubt.LABELS, f"{predictor.name}: {fault}")
    check_shares(context, predictor.name, predictor.labelling, predictions, rows.copies)


def _check_loss(context: Context, predictor: Predictor, rows: Predictions) -> None:
    """Most pixels are easy, so even an over-confident model stays far below an even guess on its own kind of input."""
    if not (task := task_of(rows)).has_classes or task.finds_boxes:
        return
    guessing = math.log(max(2, predictor.backend.head.outputs) if task.one_class_a_row else 2)
    own = rows.one_by_one or rows
    if (loss := mean_of(own, task.nll(own.outputs, own.targets))).value - 2 * loss.error > 1.5 * guessing:
        context.messages.doubt(
            Doubt.INPUTS,
            f"{predictor.name} on {context.dataset.name}: its loss is {task.headline(rows, 1)['nll']:.3g}, where an "
            f"even guess gives {guessing:.2f}. {CHECK_INPUTS}",
        )
