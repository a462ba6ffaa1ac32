"""A report's opening, for a reader who will not study its tables."""

from ic_tool.core.errors import listing
from ic_tool.metrics.catalogue import METRICS
from ic_tool.metrics.numbers import figure_text
from ic_tool.metrics.results import Result
from ic_tool.metrics.verdicts import Status
from ic_tool.report.report import Report
from ic_tool.report.text import counted

_PLAIN_NAMES = {
    "nll": "loss",
    "rmse": "typical error (RMSE)",
    "mae": "mean error (MAE)",
    "pinball": "pinball loss",
    "coverage": "coverage",
    "accuracy": "accuracy",
    "miou": "mIoU",
    "ece": "calibration error (ECE)",
}
_METHODS = {
    "BatchNorm": "BatchNorm means that the network's normalisation statistics were estimated afresh.",
    "IC-O": "IC-O (Inference Calibration of the output layer) refits the last layer's weights.",
    "IC-A": "IC-A (affine Inference Calibration) refits a scale and an offset for each of the last layer's inputs.",
    "vector": "Vector scaling gives each class's score a scale and an offset.",
    "matrix": "Matrix scaling remixes the classes' scores.",
    "linear": "A linear correction multiplies each prediction by one number, and adds another.",
    "T": "T is a temperature, which softens or sharpens the confidence and keeps the predicted class.",
    "prior": "A prior moves the last layer's bias to the classes' shares in production.",
    "conformal offset": "A conformal offset widens or narrows the intervals until they hold their stated coverage.",
}
_OVERLAP = "mIoU and Dice measure how far the predicted classes overlap the labelled ones, and count each class alike."
_ECE = "ECE, the expected calibration error, is the mean gap between a model's confidence and how often it is right."


def opening(report: Report) -> str:
    """One sentence: what was done, what it gained, and whether to ship it."""
    result, reference, summary = report.subjects[-1], report.reference, report.calibration
    rows = f"On {counted(report.rows, 'row')}{' kept out of the fit' if summary and not report.in_sample else ''}"
    name = reference.name
    if report.provenance.get("format") == f"saved {name}":
        name = f"the model behind the saved {name}"
    if summary and summary.mode == "none":
        done = f"{rows}, {name} has {_figures(result, None)}, and no calibration improved on that"
    elif summary:
        done = f"{rows}, calibrating {name} ({summary.chosen}) took its {_figures(result, reference)}"
    elif result.comparison and result.name != reference.name:
        done = f"{rows}, going from {reference.name} to {result.name} takes the {_figures(result, reference)}"
    else:
        done = f"{rows}, {name if result.name == reference.name else result.name} has {_figures(result, None)}"
    return f"{done}; {_advice(report, result)}."


def glossary(report: Report) -> str:
    used = report.calibration.chosen.split(" + ") if report.calibration else []
    terms = [_ECE] * ("ece" in report.reference.metrics)
    terms += [_OVERLAP] * bool(report.positions)
    return " ".join([*terms, *(text for name, text in _METHODS.items() if name in used)])


def _figures(result: Result, reference: Result | None) -> str:
    def text(name: str, of: Result) -> str:
        return figure_text(METRICS[name], of.metrics[name], like=(reference or result).metrics.get("rmse"))

    *most, last = (
        f"{plain} from {text(name, reference)} to {text(name, result)}"
        if reference
        else f"{plain} {text(name, result)}"
        for name, plain in _PLAIN_NAMES.items()
        if name in result.metrics and (name not in ("rmse", "mae") or name == next(iter(result.metrics)))
    )
    return f"{', '.join(most)} and {last}" if most else last


def _advice(report: Report, result: Result) -> str:
    change = result.comparison.intervals[next(iter(result.metrics))] if result.comparison else None  # in the loss
    if failed := [verdict.gate for verdict in report.gates if report.blocks(verdict)]:
        return f"do not ship it, since it does not meet {listing(list(dict.fromkeys(failed)))}"
    if change and change.low > 0:
        return "it is worse, so do not ship it without a reason"
    if report.warnings:
        which = "warning" if len(report.warnings) == 1 else counted(len(report.warnings), "warning")
        return f"do not ship it before someone has read the {which} below"
    if report.in_sample:
        return "measure it on new rows before you ship it"
    if report.calibration and report.calibration.mode == "none":
        return "keep the original"
    if report.gates and all(verdict.status is Status.PASSED for verdict in report.gates):
        return "it meets every gate, and can be shipped"
    if change and change.high >= 0 and report.calibration and result.coverage_curve:
        return "its intervals now hold their coverage on rows like these, and it can be shipped"
    if change:
        return "the gain is real, and it can be shipped" if change.high < 0 else "these rows show no clear gain to ship"
    return "no gate was set to decide whether to ship it"
