"""Doubts about a result: worse than the original, more confident, or better than calibration can explain."""

from ic_tool.core.messages import Doubt
from ic_tool.core.predictions import Predictions
from ic_tool.metrics.catalogue import METRICS, Better
from ic_tool.metrics.numbers import figure_text
from ic_tool.metrics.results import Result
from ic_tool.pipeline.checks.means import mean_of
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.predictor import Predictor
from ic_tool.tasks.table import task_of

# Below these, a loss of accuracy or a rise in ECE is too small to ask about, however sure it is.
_LEAST_HARM = {"accuracy": 0.01, "ece": 0.01, "miou": 0.005, "dice": 0.005, "ap": 0.005}
_WIDER = 1.35  # a 95 % interval to about 99 %, since three figures are looked at
_CLEARLY_SHARPER = 1.05
_FEWEST_ROWS, _MOST_ROWS = 20, 10_000
_MOST_LEARNT = (0.1, 0.12)  # of the best constant's loss: without dropout, and with it


def check_harm(context: Context, loss: str, before: Result, after: Result) -> None:
    assert after.comparison is not None
    least_harm = {loss: 0.0, **_LEAST_HARM}
    if after.comparison.differences[loss] < 0:  # a lower loss outranks ECE, which only a part of it bears on
        del least_harm["ece"]
    for name in (name for name in least_harm if name in after.metrics):
        metric = METRICS[name]
        sign = 1 if metric.better is Better.LOWER else -1
        harm = sign * after.comparison.differences[name]
        least = min(sign * end for end in after.comparison.intervals[name])
        if harm > least_harm[name] and harm > _WIDER * (harm - least):
            old, new = (figure_text(metric, each.metrics[name]) for each in (before, after))
            cause = (
                "A prior that makes a class rarer also has it predicted less often."
                if context.prior and name != loss
                else "The usual causes are fitted rows that differ from the test rows, as those of one region or month "
                "do, and a method with too much freedom for them."
            )
            context.messages.doubt(
                Doubt.WORSE,
                f"The result is worse than the original on the test rows: {name} went from {old} to {new}. {cause}",
            )
            return


def note_higher_ece(context: Context, before: Result, after: Result) -> None:
    if after.noise_floor and after.metrics["ece"] - before.metrics["ece"] > after.noise_floor.mean:
        old, new = (figure_text(METRICS["ece"], each.metrics["ece"]) for each in (before, after))
        context.messages.note(
            f"ECE rose on the test rows by more than its noise floor, from {old} to {new}.",
            "loss",
        )


def check_confidence(context: Context, before: Predictions, after: Predictions) -> None:
    """For rows that nobody has said are new to the model. It does better than it expects on those that it has seen."""
    if task_of(before).sharpening(before.typical().thinned(), after.typical().thinned()) > _CLEARLY_SHARPER:
        context.messages.doubt(
            Doubt.UNSEEN,
            f"{context.dataset.name}: the result is more confident than the original, which is what rows that the "
            "model was trained on lead to, and nothing says that these are held out.",
        )


def check_gain(context: Context, predictor: Predictor, before: Predictions, after: Predictions) -> None:
    before, after = (each.typical().thinned(_MOST_ROWS) for each in (before, after))
    if len(before) >= _FEWEST_ROWS and (gain := _large_gain(before, after, predictor.backend.facts.has_dropout)):
        inputs = (
            "columns in another order, a missing input, other preprocessing or units than in training"
            if predictor.backend.facts.weights
            else "columns of scores in another order or on other scales"
        )
        context.messages.doubt(
            Doubt.RETRAINING,
            f"The result {gain}. Such a gain is retraining, not calibration. Its usual causes are {inputs}, labels "
            "that mean something else than the model's, another loss than it was trained under, and rows that leak "
            "between splits.",
        )


def _large_gain(before: Predictions, after: Predictions, has_dropout: bool) -> str | None:
    task = task_of(before)
    if move := task.large_move(before, after, has_dropout):
        return move
    old = task.rescaled_losses(before)
    gain = mean_of(before, old - task.rescaled_losses(after))
    if not gain.exceeds(_MOST_LEARNT[has_dropout] * task.blind_loss(before.targets), 3):
        return None
    left = before.mean(old.numpy())
    return f"takes the loss to {left - gain.value:.3g}, where the best scale and offsets leave {left:.3g}"
