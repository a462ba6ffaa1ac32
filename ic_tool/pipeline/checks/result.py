"""Doubts about a calibration's result: worse than the original, or better than calibration can explain."""

import math
from dataclasses import replace

from ic_tool.core.choices import Split
from ic_tool.core.errors import listing
from ic_tool.core.predictions import Predictions
from ic_tool.data.splits import Splits
from ic_tool.fit.methods import TEMPERATURE
from ic_tool.fit.prior import balance, class_shares
from ic_tool.fit.result import Fit
from ic_tool.metrics.catalogue import METRICS, Better
from ic_tool.metrics.numbers import figure_text
from ic_tool.metrics.results import Result
from ic_tool.metrics.values import Prior
from ic_tool.pipeline.checks.columns import find_misfed_columns
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.measure import Measured
from ic_tool.pipeline.predictor import Predictor
from ic_tool.tasks.definition import CHECK_INPUTS
from ic_tool.tasks.table import task_of

# Below these, a loss of accuracy or a rise in ECE is a fair price for a lower loss, however sure it is.
_LEAST_HARM = {"accuracy": 0.01, "ece": 0.01, "miou": 0.005, "dice": 0.005}
_WIDER = 1.35  # a 95 % interval to about 99 %, since three figures are looked at
_CLEARLY_SHARPER = 0.9
_FEWEST_ROWS, _MOST_ROWS = 50, 10_000
_RAREST_ASSUMED = 0.5  # of the rarest share, in the rows or in the prior
_MOST_LEARNT = (0.08, 0.1)  # of the best constant's loss: without dropout, and with it
_CAUSES = (
    "Its usual causes are columns in another order, a missing input, other preprocessing or units than in training, "
    "labels or class shares that differ from the model's (see --prior), another loss than it was trained under (see "
    "--loss), and rows that leak between splits."
)


def check_result(context: Context, predictor: Predictor, splits: Splits, fit: Fit, measured: Measured) -> None:
    """`fit` is as it was selected: a prior or a conformal offset may rightly move the outputs far."""
    _check_harm(context, measured.results.results[0], measured.results.results[-1])
    if fit.mode == "none":
        return
    if fit.temperature < _CLEARLY_SHARPER and Split.TRAIN not in context.dataset.given:
        context.messages.note(
            "The result is more confident than the original. That holds only if the model was never trained on "
            "these rows, which ictool cannot check without its training rows."
        )
    name, facts, doubts = predictor.name, predictor.backend.facts, []
    if unfilled := facts.signature.unfilled(next(splits.test.batches(1, predictor.capturer.preprocessing))):
        doubts.append(
            f"{name}: was calibrated without {listing(unfilled)}. If production gives the model that, the result is "
            "wrong there: add it to the data, under that name."
        )
    if predictor.labelling.position_axes and (fault := _worse_than_guessing(measured)):
        doubts.append(f"{name} on {context.dataset.name}: {fault}")
    if fault := find_misfed_columns(predictor, splits.held_out, context.seed):
        doubts.append(f"{name} on {context.dataset.name}: {fault}")
    compared = (predictor.typical(measured.entries[each].predictions) for each in (0, len(fit.stages) or -1))
    before, after = (each.thinned(_MOST_ROWS) for each in compared)
    if _offsets_are_expected(before, measured.results.prior, bool(predictor.labelling.position_axes)):
        before, after = map(_with_best_offsets, (before, after))
    if (
        fit.mode != TEMPERATURE
        and len(before) >= _FEWEST_ROWS
        and (gain := _large_gain(before, after, facts.has_dropout))
    ):
        doubts.append(f"The result {gain}. Such a gain is retraining, not calibration. {_CAUSES}")
    for doubt in doubts:
        if context.allow_mismatch:
            context.messages.note(doubt)
        else:
            context.messages.warn(f"{doubt} If all is as in production, --allow-mismatch confirms that.")


def _worse_than_guessing(measured: Measured) -> str | None:
    """Most pixels are easy, so even an over-confident model stays far below that on its own kind of input."""
    original, classes = measured.results.results[0], max(2, measured.entries[0].predictions.outputs.shape[1])
    guessing = math.log(classes if task_of(measured.labelling).one_class_a_row else 2)
    if original.intervals["nll"].low > 1.5 * guessing:
        return f"its loss is {original.metrics['nll']:.3g}, where an even guess gives {guessing:.2f}. {CHECK_INPUTS}"
    return None


def _offsets_are_expected(original: Predictions, prior: Prior | None, by_position: bool) -> bool:
    """Training is likely to have weighted the classes of pixels, and with a prior the shares are known to differ.

    Wrong inputs move the offsets too, but to shares rarer than any that the model is likely to have been trained on.
    """
    if by_position or prior is None:
        return by_position and task_of(original).one_class_a_row
    rows = _of_present_classes(original)
    assumed = balance(rows, rescale=True).offsets.neg().softmax(0)
    return bool(assumed.min() >= _RAREST_ASSUMED * min(float(class_shares(rows).min()), *prior.shares))


def _of_present_classes(predictions: Predictions) -> Predictions:
    rows = task_of(predictions).by_class(predictions)
    present = class_shares(rows) > 0
    return replace(rows, outputs=rows.outputs[:, present], targets=present.cumsum(0)[rows.targets] - 1)


def _with_best_offsets(predictions: Predictions) -> Predictions:
    rows = _of_present_classes(predictions)
    return replace(rows, outputs=balance(rows, rescale=True).logits(rows.outputs, class_shares(rows)))


def _large_gain(before: Predictions, after: Predictions, has_dropout: bool) -> str | None:
    task = task_of(before)
    if move := task.large_move(before, after, has_dropout):
        return move
    old = task.rescaled_losses(before)
    gains = old - task.rescaled_losses(after)
    if gains.mean() > max(
        _MOST_LEARNT[has_dropout] * task.blind_loss(before.targets), 3 * gains.std() / len(old) ** 0.5
    ):
        return f"takes the loss to {float((old - gains).mean()):.3g}, where a rescaling leaves {float(old.mean()):.3g}"
    return None


def _check_harm(context: Context, before: Result, after: Result) -> None:
    assert after.comparison is not None
    least_harm = {next(iter(after.metrics)): 0.0, **_LEAST_HARM}  # the first is the loss
    for name in (name for name in least_harm if name in after.metrics):
        metric = METRICS[name]
        sign, operator = (1, "<=") if metric.better is Better.LOWER else (-1, ">=")
        harm = sign * after.comparison.differences[name]
        least = min(sign * end for end in after.comparison.intervals[name])
        if harm > least_harm[name] and harm > _WIDER * (harm - least):
            old, new = (figure_text(metric, each.metrics[name]) for each in (before, after))
            context.messages.warn(
                f"The result is worse than the original on the test rows: {name} went from {old} to {new}. "
                f"Do not ship it unchecked; --require '{name}{operator}baseline' writes no such model."
            )
            return
    if after.noise_floor and after.comparison.differences["ece"] > after.noise_floor.mean:
        old, new = (figure_text(METRICS["ece"], each.metrics["ece"]) for each in (before, after))
        context.messages.warn(
            f"ECE rose on the test rows by more than its noise floor, from {old} to {new}. If ECE matters more to you "
            "than the loss, try --loss brier, or keep the original."
        )
