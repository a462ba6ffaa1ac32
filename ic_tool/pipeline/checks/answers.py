"""What a prompted model's predictions say. It was not trained for the task, so bias and guessing are no faults."""

import math

import torch

from ic_tool.core.messages import Doubt
from ic_tool.core.predictions import Predictions
from ic_tool.pipeline.context import Context
from ic_tool.tasks.classification import least_auc, mean_auc
from ic_tool.tasks.pooling import hard_labels

_REVERSED, _STANDARD_ERRORS = 0.4, 3.5


def check_answers(context: Context, name: str, predictions: Predictions) -> None:
    labels, logs = hard_labels(predictions.targets), predictions.outputs.log_softmax(1)
    if len(counts := labels.unique(return_counts=True)[1].double()) < 2:
        return
    area = mean_auc(logs, labels[:, None] == torch.arange(logs.shape[1]))
    error = math.sqrt(float((1 / counts + 1 / (len(labels) - counts)).mean()) / 12)  # of a guess's area
    if area < min(_REVERSED, 0.5 - _STANDARD_ERRORS * error):
        context.messages.doubt(
            Doubt.LABELS,
            f"{name}: its answers are worse than chance (ROC AUC {area:.2f}), and a refit would learn to reverse "
            "them. Check that the answers are in the labels' order.",
            "classes",
        )
    elif area < least_auc(len(labels)):
        context.messages.note(f"{name}: its answers are near chance. Another prompt or a larger model may do better.")
