"""Probabilities of exactly 0, as a forest or a quantised softmax gives them."""

import math

from ic_tool.core.messages import Doubt
from ic_tool.core.predictions import Predictions
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.predictor import Predictor
from ic_tool.tasks.table import task_of


def check_no_chance(context: Context, predictor: Predictor, predictions: Predictions) -> None:
    if (least := predictor.backend.facts.least_probability) is None:
        return
    task = task_of(predictions)
    labels = 1 if task.loss.ignores_shift else predictions.outputs.shape[1]  # a row's loss is the mean of theirs
    if count := int((task.nll(predictions.outputs, predictions.targets) * labels > -0.99 * math.log(least)).sum()):
        context.messages.doubt(
            Doubt.MODEL,
            f"{predictor.name}: gives the label a probability of 0 in {count:,} of {len(predictions):,} cases, so its "
            f"true loss is infinite. The loss here counts each as {least:.2g}, as scikit-learn does; the other figures "
            "hold as they are.",
        )
