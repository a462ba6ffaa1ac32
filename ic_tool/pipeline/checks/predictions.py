"""What a model's predictions say about whether the rows suit it."""

import torch

from ic_tool.commands.run import Run
from ic_tool.core.errors import InputError, listing
from ic_tool.core.predictions import Predictions
from ic_tool.data.rows import Rows
from ic_tool.metrics.mismatch import find_doubts, find_mismatch
from ic_tool.metrics.outliers import outlying_rows
from ic_tool.pipeline.predictor import Predictor


def check_predictions(
    run: Run, subject: Predictor, rows: Rows, predictions: Predictions, *, fitting: bool, doubts: bool = True
) -> None:
    """A refit would absorb a mismatch and report it as a gain, so for rows that are fitted on it is refused."""
    predictions = _without_outliers(run, rows, predictions)
    if mismatch := find_mismatch(predictions, subject.labelling):
        message = f"{subject.network.name} on {run.dataset.name}: {mismatch}"
        if fitting and not run.settings.allow_mismatch:
            raise InputError(f"{message} To calibrate all the same, pass --allow-mismatch.")
        run.messages.warn(message)
    elif doubts:
        for doubt in find_doubts(predictions):
            run.messages.warn(f"{subject.network.name}: {doubt}")


def _without_outliers(run: Run, rows: Rows, predictions: Predictions) -> Predictions:
    """They would pass for every other kind of fault."""
    if not (found := outlying_rows(predictions).tolist()):
        return predictions
    column = int((predictions.targets[found[0]] - predictions.outputs[found[0]]).abs().argmax())
    target, output = (float(each[found[0], column]) for each in (predictions.targets, predictions.outputs))
    others = f" So do {listing([rows.place(row) for row in found[1:]], 3)}." if found[1:] else ""
    run.messages.warn(
        f"{rows.place(found[0])}: has the target {target:.6g} and the prediction {output:.6g}, an error that dwarfs "
        f"those of ordinary rows and dominates any figure or fit.{others} If that is a slip or a placeholder, fix or "
        "remove the row."
    )
    return predictions.take(torch.ones(len(rows), dtype=torch.bool).index_fill(0, torch.tensor(found), False))
