"""Doubts about a calibration's result on the test rows."""

from ic_tool.metrics.catalogue import METRICS, Better
from ic_tool.metrics.numbers import figure_text
from ic_tool.report.report import Report
from ic_tool.workflows.run import Run

# Below these, a loss of accuracy or a rise in ECE is a fair price for a lower loss, however sure it is.
_LEAST_HARM = {"nll": 0.0, "rmse": 0.0, "accuracy": 0.01, "ece": 0.01}


def check_result(run: Run, report: Report) -> None:
    before, after = report.results[0], report.results[-1]
    assert after.comparison is not None
    for name in (name for name in _LEAST_HARM if name in after.metrics):
        metric = METRICS[name]
        sign, operator = (1, "<=") if metric.better is Better.LOWER else (-1, ">=")
        is_sure = all(sign * end > 0 for end in after.comparison.intervals[name])
        if is_sure and sign * after.comparison.differences[name] > _LEAST_HARM[name]:
            old, new = (figure_text(metric, each.metrics[name]) for each in (before, after))
            run.messages.warn(
                f"The result is worse than the original on the test rows: {name} went from {old} to {new}. "
                f"Do not ship it unchecked; --require '{name}{operator}baseline' writes no such model."
            )
            return
