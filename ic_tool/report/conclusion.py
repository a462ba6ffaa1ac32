"""The one line that ends a run in the terminal, and opens each report."""

from collections.abc import Sequence

from ic_tool.core.errors import listing
from ic_tool.metrics.catalogue import METRICS
from ic_tool.metrics.numbers import figure_text
from ic_tool.metrics.results import Result
from ic_tool.metrics.verdicts import Status
from ic_tool.report.record import CalibrationSummary, Record
from ic_tool.report.sentences import instruction
from ic_tool.report.slice_tables import gap_cells, slice_name
from ic_tool.report.text import counted

_LOSSES = {"nll": "loss", "rmse": "RMSE", "mae": "MAE", "pinball": "pinball loss"}


def conclusion(report: Record) -> str:
    verdict = _of_calibration(report, report.calibration) if report.calibration else _of_evaluation(report)
    is_sound = report.passed and not report.doubts
    return " ".join(filter(None, [verdict, _worst_slice(report), instruction(report)])) if is_sound else verdict


def _worst_slice(report: Record) -> str:
    if not (gaps := [(each.gap, each) for each in report.slices if each.gap and each.gap.is_clear]):
        return ""
    gap, part = max(gaps, key=lambda each: each[0].shown)
    predicted, observed = gap_cells(report, gap)
    others = f", and {counted(len(gaps) - 1, 'other slice')} {'is' if len(gaps) == 2 else 'are'} off too" * bool(
        gaps[1:]
    )
    return (
        f'But in {part.by} "{slice_name(part)}" it is {gap.verdict}, with {predicted.text} predicted and '
        f"{observed.text} observed{others}."
    )


def stopped_by(doubts: Sequence[str]) -> str:
    return f"Stopped: {_open(doubts)}, so no model was written."


def _of_calibration(report: Record, summary: CalibrationSummary) -> str:
    if report.verdict == "stopped":
        return stopped_by(report.doubts) if report.doubts else f"Stopped: {_unmet(report)}, so no model was written."
    before, after = report.results[0], report.results[-1]
    rows = counted(report.rows, "fitted row" if report.in_sample else "test row")
    copy = "an unchanged copy, " * (report.verdict == "unchanged" and len(summary.outputs) == 1)
    wrote = f"; wrote {copy}{', '.join(summary.outputs)}" if summary.outputs else "; wrote no file"
    wrote += f", {summary.remark}" * bool(summary.remark and summary.outputs)
    if report.verdict == "unchanged":
        return f"Unchanged: nothing helped, and the {_loss(after)} stays {_figure(report, after)} on {rows}{wrote}."
    start = "Improved" if report.verdict == "improved" else "Changed as asked, with no gain shown"
    wrote += _moved_thresholds(before, after, summary) if report.has_boxes else ""
    return f"{start}: {_loss(after)} from {_figure(report, before)} to {_figure(report, after)} on {rows}{wrote}."


def _moved_thresholds(before: Result, after: Result, summary: CalibrationSummary) -> str:
    """Every detector is used with a threshold, and the old one would now keep other boxes."""
    moves = {} if after.decision else {"threshold": (before.threshold, after.threshold)}  # a rule gives its own
    moves |= {"floor": summary.score_floor} if summary.score_floor else {}
    return "".join(f"; a {name} of {new:.4g} now keeps what {old:.4g} kept" for name, (old, new) in moves.items())


def _of_evaluation(report: Record) -> str:
    result, rows = report.subjects[-1], counted(report.rows, "fitted row" if report.in_sample else "row")
    if report.doubts:
        return (
            f"{'Measured, but' if report.passed else 'Failed:'} {_open(report.doubts)}, so these figures may be wrong."
        )
    if not report.passed:
        return f"Failed: {_unmet(report)} on {rows}."
    figures = [f"{_loss(result)} {_figure(report, result)}"]
    if "base_rate" in result.metrics:
        figures.append(
            f"{result.metrics['mean_probability']:.2%} predicted against {result.metrics['base_rate']:.2%} observed"
        )
    figures += [f"ECE {result.metrics['ece']:.4f}"] if "ece" in result.metrics else []
    figures += [f"AP {result.metrics['ap']:.1%}"] if report.has_boxes else []
    measured = f"{f'{result.name} has ' * (len(report.results) > 1)}{', '.join(figures)} on {rows}"
    if undecided := [each.gate for each in report.gates if each.status is Status.UNDECIDED]:
        return f"Undecided: {rows} cannot decide {listing([*dict.fromkeys(undecided)])}, and no gate failed."
    return f"Passed every gate: {measured}." if report.gates else f"Measured: {measured}."


def _open(doubts: Sequence[str]) -> str:
    return f"{'a doubt is' if len(doubts) == 1 else 'doubts are'} open ({', '.join(doubts)})"


def _unmet(report: Record) -> str:
    blocking = [each for each in report.gates if report.blocks(each)]
    failed = [each.gate for each in blocking if each.status is Status.FAILED]
    gates = [*dict.fromkeys(failed or (each.gate for each in blocking))]
    return f"{listing(gates)} {'is' if len(gates) == 1 else 'are'} {'not met' if failed else 'not shown to be met'}"


def _loss(result: Result) -> str:
    return _LOSSES[next(iter(result.metrics))]


def _figure(report: Record, result: Result) -> str:
    name = next(iter(result.metrics))
    return figure_text(METRICS[name], result.metrics[name], like=report.reference.metrics.get("rmse"))
