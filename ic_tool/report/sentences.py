"""What a report says in words, in every format."""

from collections.abc import Iterator

from ic_tool.core.errors import listing
from ic_tool.metrics.drift import Drift
from ic_tool.metrics.results import Result
from ic_tool.metrics.values import Prior
from ic_tool.metrics.verdicts import Status
from ic_tool.report.record import CalibrationSummary, Record
from ic_tool.report.text import counted
from ic_tool.rules.table import RULES


def title(report: Record) -> str:
    first = report.reference if report.calibration else report.subjects[-1]
    several = len(report.subjects) > 1
    return f"ictool {report.command}: {counted(len(report.subjects), 'model') if several else first.name}"


def scope(report: Record) -> str:
    groups = f" in {counted(report.groups, 'group')}" if report.groups else ""
    weighted = ", weighted to the class shares of production" * (report.prior is not None)
    kind = "detection" if report.has_boxes else "labelled position"
    positions = f" with {counted(report.positions, kind)}" if report.positions else ""
    sentence = f"{counted(report.rows, 'row')}{positions}{groups}, {report.task}{weighted}"
    return f"{sentence}. In-sample: new rows may score worse." if report.in_sample else f"{sentence}."


def findings(report: Record) -> list[str]:
    """How to read the table: what the changes are from, ECE's noise floor, the decisions that changed."""
    lines, subjects = [], report.subjects
    if any(each.comparison for each in subjects) and report.reference.role != "original":
        lines.append(f"Changes are from {report.reference.name}, row by row.")
    for result in report.results if instruction(report) and report.positive_class else ():
        if (own := result.decision) and not own.thresholds and RULES[own.rule].is_yes_or_no and result.role != "stage":
            lines.append(f"{result.name}: has no threshold for {own}, and decides at {result.threshold or 0.5:g} here.")
    for result in subjects:
        whose = f"{result.name}: " if len(subjects) > 1 else ""
        if floor := result.noise_floor:
            above = f"is above its noise floor: a calibrated model would show up to {floor.high:.4f} on these rows"
            lines.append(f"{whose}ECE {'is as low as these rows can show' if result.within_noise_floor else above}.")
        if result.comparison and not result.decision and (decisions := result.comparison.decisions):
            at = " at p = 0.5" * (report.positive_class is not None)
            unweighted = " These counts are not weighted." * (
                report.prior is not None or "sample_weight" in report.provenance
            )
            lines.append(
                f"{whose}{counted(decisions.changed, 'decision')} changed{at}: "
                f"{decisions.put_right:,} became correct, {decisions.put_wrong:,} became wrong.{unweighted}"
                if decisions.changed
                else f"{whose}No decision changed{at}."
            )
        lines += [whose + line for line in _about_the_positive_class(report, result)]
    return [*lines, *_about_the_prior(report.prior), *(_about_drift(report.drift) if report.drift else ())]


def instruction(report: Record) -> str:
    """What production does under the last main result's rule, and what it gets."""
    result = report.subjects[-1]
    if not (decision := result.decision) or not decision.thresholds:
        return ""
    subject = "a label" if report.positive_class is None else f'"{report.positive_class}"'
    return RULES[decision.rule].instruction(decision, subject, result.metrics)


def _about_drift(drift: Drift) -> Iterator[str]:
    rows = f"The {drift.rows:,} unlabelled rows"
    yield f"{rows} {'differ' if drift.differs else 'show no clear difference'} from the labelled ones."
    if moves := [f"{each.name} (mean {each.labelled:.4g} to {each.unlabeled:.4g})" for each in drift.columns]:
        yield f"Moved most: {listing(moves, 5)}."
    value = f"{drift.expected:.4g}" if drift.metric == "mean_target" else f"{drift.expected:.2%}"
    what = {"accuracy": "an accuracy", "base_rate": "a rate"}.get(drift.metric, "a mean")
    yield f"On them the model expects {what} of {value}" + (
        f". Do not rely on that: {drift.caveat}." if drift.caveat else ", if labels still follow inputs as they did."
    )


def _about_the_positive_class(report: Record, result: Result) -> Iterator[str]:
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
    if result.decision and (result.threshold is None or RULES[result.decision.rule].is_yes_or_no):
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


def method(summary: CalibrationSummary) -> str:
    settings = [] if summary.temperature == 1 else [f"temperature {summary.temperature:.4g}"]
    if summary.penalty:
        settings.append(f"penalty {summary.penalty:.2g}")
    chosen = f"{summary.chosen} ({', '.join(settings)})" if settings else summary.chosen
    return summary.reason if summary.mode == "none" else f"Method: {chosen}."


def gate_tally(report: Record) -> str:
    counts = {status: sum(each.status is status for each in report.gates) for status in Status}
    tally = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
    flag = "--strict" if report.strict else "--fail-on-warning"
    is_unsure = any(report.blocks(each) and each.status is not Status.FAILED for each in report.gates)
    strictly = f" ({flag} fails a gate that the rows cannot decide)" * is_unsure
    return f"Gates: {tally}{strictly}."
