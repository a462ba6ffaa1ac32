"""What a report says in words, in every format."""

from collections.abc import Iterator

from ic_tool.core.errors import listing
from ic_tool.metrics.results import Result
from ic_tool.metrics.values import Prior
from ic_tool.metrics.verdicts import Status
from ic_tool.report.report import CalibrationSummary, Report
from ic_tool.report.text import counted


def title(report: Report) -> str:
    first = report.reference if report.calibration else report.subjects[-1]
    several = len(report.subjects) > 1
    return f"ictool {report.command}: {counted(len(report.subjects), 'model') if several else first.name}"


def scope(report: Report) -> str:
    groups = f" in {counted(report.groups, 'group')}" if report.groups else ""
    weighted = ", weighted to the class shares of production" * (report.prior is not None)
    positions = f" with {counted(report.positions, 'labelled position')}" if report.positions else ""
    sentence = f"{counted(report.rows, 'row')}{positions}{groups}, {report.task}{weighted}"
    return f"{sentence}. In-sample: new rows may score worse." if report.in_sample else f"{sentence}."


def findings(report: Report) -> list[str]:
    """How to read the table: what the changes are from, ECE's noise floor, the decisions that changed."""
    lines, subjects = [], report.subjects
    if any(each.comparison for each in subjects) and report.reference.role != "original":
        lines.append(f"Changes are from {report.reference.name}, row by row.")
    for result in subjects:
        whose = f"{result.name}: " if len(subjects) > 1 else ""
        if floor := result.noise_floor:
            place = "within" if result.within_noise_floor else "above"
            lines.append(f"{whose}ECE is {place} its noise floor (about {floor.mean:.4f}, up to {floor.high:.4f}).")
        if result.comparison and (decisions := result.comparison.decisions):
            at = " at p = 0.5" * (report.positive_class is not None)
            unweighted = " These counts are not weighted." * (report.prior is not None)
            lines.append(
                f"{whose}{counted(decisions.changed, 'decision')} changed{at}: "
                f"{decisions.put_right:,} became correct, {decisions.put_wrong:,} became wrong.{unweighted}"
                if decisions.changed
                else f"{whose}No decision changed{at}."
            )
        lines += [whose + line for line in _about_the_positive_class(report, result)]
    return lines + _about_the_prior(report.prior)


def _about_the_positive_class(report: Report, result: Result) -> Iterator[str]:
    if report.positive_class is None:
        return
    claimed, rate = result.metrics["mean_probability"], result.metrics["base_rate"]
    noise = max(high - low for low, high in map(result.intervals.__getitem__, ("mean_probability", "base_rate")))
    if abs(claimed - rate) > max(noise, 0.1 * min(rate, 1 - rate)):
        remedy = " A temperature cannot fix that; --mode auto can." * bool(
            report.calibration and report.calibration.mode == "T"
        )
        yield f'The mean probability of "{report.positive_class}" is {claimed:.2%}, but its rate is {rate:.2%}.{remedy}'
    if not report.calibration or report.calibration.mode == "none":
        return
    if result.threshold is None:
        yield "If you decide at another probability, it has moved: pass it as --threshold to get the new one."
    else:
        yield f"Decide at {result.threshold:.9g} in place of {report.reference.threshold:.9g}."


def _about_the_prior(prior: Prior | None) -> list[str]:
    if prior is None or prior.intervals is None:
        return []
    largest = sorted(zip(prior.shares, prior.classes, prior.intervals, strict=True), reverse=True)
    shown = [(prior.shares[1], prior.classes[1], prior.intervals[1])] if len(largest) == 2 else largest
    shares = listing([f'"{name}" {share:.2%} ({low:.2%} to {high:.2%})' for share, name, (low, high) in shown], 10)
    return [f"Estimated from {prior.rows:,} unlabelled rows, with 95% intervals: {shares}."]


def choice(summary: CalibrationSummary) -> str:
    """What was chosen and where it went."""
    settings = [] if summary.temperature == 1 else [f"temperature {summary.temperature:.4g}"]
    if summary.penalty:
        settings.append(f"penalty {summary.penalty:.2g}")
    chosen = f"{summary.chosen} ({', '.join(settings)})" if settings else summary.chosen
    what = "Left the model unchanged" if summary.mode == "none" else f"Chose {chosen}"
    return f"{what}; wrote {', '.join(summary.outputs)}" if summary.outputs else f"{what}; wrote no model"


def warning_failure(warnings: int) -> str:
    return f"Failed, under --fail-on-warning: {counted(warnings, 'warning')}."


def gate_tally(report: Report) -> str:
    counts = {status: sum(each.status is status for each in report.gates) for status in Status}
    tally = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
    strictly = " (--strict counts undecided as failed)" if report.strict and counts[Status.UNDECIDED] else ""
    return f"Gates: {tally}{strictly}."
