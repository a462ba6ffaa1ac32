"""Labels that have slipped by a row in a part of a file, as after a line that was deleted from one column."""

import numpy as np
import torch

from ic_tool.core.predictions import Predictions
from ic_tool.data.rows import Rows
from ic_tool.metrics.outcomes import Floats
from ic_tool.tasks.table import task_of

_STANDARD_ERRORS = 6.0  # the best of all spans reaches about 4.5 by chance
_MOST_LOGITS = 2**23


def find_slipped_labels(rows: Rows, predictions: Predictions) -> str | None:
    """A forecast that lags fits its neighbour's label throughout, so the other rows must fit their own."""
    if predictions.outputs.numel() > _MOST_LOGITS:
        return None
    task, (earlier, later) = task_of(predictions), rows.neighbours()
    own = task.nll((points := task.point_predictions(predictions)).outputs, points.targets)
    for first, second, side in ((earlier, later, "next"), (later, earlier, "previous")):
        other = task.nll(points.outputs[first], points.targets[second])
        votes = torch.sign(own[first] - other).nan_to_num().numpy()
        if not len(votes):
            return None
        sums = np.append(0, votes.cumsum())
        end = int((sums - np.minimum.accumulate(sums)).argmax())
        start = int(sums[: end + 1].argmin())
        if min(_lean(votes[start:end]), -_lean(np.append(votes[:start], votes[end:]))) > _STANDARD_ERRORS:
            return (
                f"from about {rows.place(int(first[start]))} to {rows.place(int(first[end - 1]))}, its outputs fit the "
                f"{side} row's label better than their own. Check that the labels have not slipped there."
            )
    return None


def _lean(votes: Floats) -> float:
    return float(votes.sum() / max(int(np.count_nonzero(votes)), 1) ** 0.5)
