"""What a model's predictions say about whether the rows suit it."""

import torch

from ic_tool.core.errors import InputError, listing
from ic_tool.core.messages import Doubt
from ic_tool.core.predictions import Predictions
from ic_tool.data.rows import Rows
from ic_tool.pipeline.checks.answers import check_answers
from ic_tool.pipeline.checks.no_chance import check_no_chance
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.predictor import Predictor
from ic_tool.tasks.definition import FEWEST_ROWS
from ic_tool.tasks.table import task_of

_MOST_ROWS = 10_000


def check_predictions(
    context: Context, predictor: Predictor, rows: Rows, predictions: Predictions, *, fitting: bool, doubts: bool = True
) -> None:
    """A refit would absorb a mismatch and report it as a gain, so for rows that are fitted on it is refused."""
    predictions, task = _without_outliers(context, rows, predictions.typical()), task_of(predictions)
    check_no_chance(context, predictor, predictions)
    if mismatch := task.mismatch(predictions, predictor.labelling):
        message = f"{predictor.name} on {context.dataset.name}: {mismatch}"
        if fitting and not context.allow_mismatch:
            raise InputError(message, "allow_mismatch")
        context.messages.doubt(Doubt.LABELS, message)
    elif doubts and (order := task.better_order(predictions.thinned(_MOST_ROWS), predictor.labelling.names)):
        context.messages.doubt(Doubt.LABELS, f"{predictor.name} on {context.dataset.name}: {order}")
    elif doubts and predictor.backend.facts.is_prompted:
        check_answers(context, predictor.name, predictions.thinned())
    elif doubts and len(predictions) >= FEWEST_ROWS and (sign := task.doubt(predictions.thinned())):
        context.messages.doubt(Doubt.INPUTS, f"{predictor.name}: {sign}")


def _without_outliers(context: Context, rows: Rows, predictions: Predictions) -> Predictions:
    """They would pass for every other kind of fault."""
    if predictions.owners is not None or not (found := task_of(predictions).outliers(predictions)):
        return predictions
    points = task_of(predictions).point_predictions(predictions)
    column = int((points.targets[found[0]] - points.outputs[found[0]]).abs().argmax())
    target, output = (float(each[found[0], column]) for each in (points.targets, points.outputs))
    others = f" So do {listing([rows.place(row) for row in found[1:]], 3)}." if found[1:] else ""
    context.messages.doubt(
        Doubt.LABELS,
        f"{rows.place(found[0])}: has the target {target:.6g} and the prediction {output:.6g}, an error that dwarfs "
        f"those of ordinary rows and dominates any figure or fit.{others} If that is a slip or a placeholder, fix or "
        "remove the row.",
    )
    return predictions.take(torch.ones(len(rows), dtype=torch.bool).index_fill(0, torch.tensor(found), False))
