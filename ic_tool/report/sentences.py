"""What a report says in words, in every format."""

from ic_tool.metrics.verdicts import Status
from ic_tool.report.report import CalibrationSummary, Report
from ic_tool.report.text import counted


def title(report: Report) -> str:
    first = report.reference if report.calibration else report.subjects[-1]
    several = len(report.subjects) > 1
    return f"ictool {report.command}: {counted(len(report.subjects), 'model') if several else first.name}"


def scope(report: Report) -> str:
    sentence = f"{counted(report.rows, 'row')}, {report.task}"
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
            lines.append(
                f"{whose}{counted(decisions.changed, 'decision')} changed: "
                f"{decisions.put_right:,} became correct, {decisions.put_wrong:,} became wrong."
                if decisions.changed
                else f"{whose}No decision changed."
            )
    return lines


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
