"""Doubts about a calibration's result: worse than the original, or better than calibration can explain."""

from ic_tool.commands.run import Run
from ic_tool.core.choices import Split
from ic_tool.core.errors import listing
from ic_tool.data.splits import Splits
from ic_tool.metrics.catalogue import METRICS, Better
from ic_tool.metrics.large_gain import describe_large_gain
from ic_tool.metrics.numbers import figure_text
from ic_tool.pipeline.checks.columns import find_misfed_columns
from ic_tool.pipeline.checks.inputs import unfilled_arguments
from ic_tool.pipeline.fitting import Refit
from ic_tool.pipeline.predictor import Predictor
from ic_tool.report.report import Report

# Below these, a loss of accuracy or a rise in ECE is a fair price for a lower loss, however sure it is.
_LEAST_HARM = {"nll": 0.0, "rmse": 0.0, "accuracy": 0.01, "ece": 0.01}
_WIDER = 1.35  # a 95 % interval to about 99 %, since three figures are looked at
_CLEARLY_SHARPER = 0.9


def check_result(run: Run, subject: Predictor, splits: Splits, refit: Refit, report: Report) -> None:
    _check_harm(run, report)
    if refit.fit.mode == "none":
        return
    if refit.fit.temperature < _CLEARLY_SHARPER and Split.TRAIN not in run.dataset.given:
        run.messages.note(
            "The result is more confident than the original. That holds only if the model was never trained on "
            "these rows, which ictool cannot check without its training rows."
        )
    name, doubts = subject.network.name, []
    if unfilled := unfilled_arguments(subject.capturer, splits.test):
        doubts.append(
            f"{name}: was calibrated without {listing(unfilled)}. If production gives the model that, the result is "
            "wrong there: add it to the data, under that name."
        )
    if fault := find_misfed_columns(subject, splits.held_out, run.settings.seed):
        doubts.append(f"{name} on {run.dataset.name}: {fault}")
    before, after = refit.entries[0].predictions, refit.entries[-1].predictions
    has_dropout = bool(subject.network.dropout_rates)
    if refit.fit.mode != "T" and (gain := describe_large_gain(before, after, has_dropout=has_dropout)):
        doubts.append(gain)
    for doubt in doubts:
        if run.settings.allow_mismatch:
            run.messages.note(doubt)
        else:
            run.messages.warn(f"{doubt} If all is as in production, --allow-mismatch confirms that.")


def _check_harm(run: Run, report: Report) -> None:
    before, after = report.results[0], report.results[-1]
    assert after.comparison is not None
    for name in (name for name in _LEAST_HARM if name in after.metrics):
        metric = METRICS[name]
        sign, operator = (1, "<=") if metric.better is Better.LOWER else (-1, ">=")
        harm = sign * after.comparison.differences[name]
        least = min(sign * end for end in after.comparison.intervals[name])
        if harm > _LEAST_HARM[name] and harm > _WIDER * (harm - least):
            old, new = (figure_text(metric, each.metrics[name]) for each in (before, after))
            run.messages.warn(
                f"The result is worse than the original on the test rows: {name} went from {old} to {new}. "
                f"Do not ship it unchecked; --require '{name}{operator}baseline' writes no such model."
            )
            return
