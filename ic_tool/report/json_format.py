"""The JSON that pipelines depend on. Fields may be added within a version, and are never changed or removed."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict

from ic_tool.core.decision import Decision
from ic_tool.metrics.gaps import Gap
from ic_tool.metrics.results import Result
from ic_tool.metrics.values import Measurement
from ic_tool.report.conclusion import conclusion
from ic_tool.report.record import CalibrationSummary, Record
from ic_tool.version import SCHEMA_VERSION, VERSION


def to_json(report: Record) -> str:
    document: dict[str, object] = {
        "schema_version": SCHEMA_VERSION,
        "ictool_version": VERSION,
        "command": report.command,
        "conclusion": conclusion(report),
        **({"verdict": report.verdict} if report.calibration else {}),
        "task": report.task,
        "rows": report.rows,
        "groups": report.groups,
        "positions": report.positions,
        "positive_class": report.positive_class,
        "threshold": report.subjects[-1].threshold,
        "decision": decision_fields(report.subjects[-1].decision),
        "drift": report.drift and asdict(report.drift),
        "prior": report.prior and asdict(report.prior),
        "bins": report.bins,
        "in_sample": report.in_sample,
        "passed": report.passed,
        "doubts": report.doubts,
        "warnings": report.warnings,
        "notes": report.notes,
        "results": [_result(report, result, result) | _diagrams(result) for result in report.results],
        "gates": [asdict(verdict) for verdict in report.gates],
        "sliced_by": report.sliced_by,
        "slices": [
            {
                "name": part.name,
                "by": part.by,
                "rows": part.rows,
                **_gap(part.gap),
                "results": [_result(report, *pair) for pair in zip(report.results, part.measurements, strict=True)],
            }
            for part in report.slices
        ],
        "curves": [vars(curve) for curve in report.curves],
        "provenance": report.provenance,
    }
    if report.calibration is not None:
        document |= _calibration(report.calibration) | {"splits": report.splits}
    return json.dumps(_finite(document), indent=2, allow_nan=False)


def decision_fields(decision: Decision | None) -> dict[str, object] | None:
    if decision is None or not decision.thresholds:
        return None
    level = decision.level if decision.level[1:] else decision.level[0]
    return {"rule": decision.rule, "level": level, "thresholds": decision.thresholds}


def _gap(gap: Gap | None) -> dict[str, object]:
    return {name: gap and getattr(gap, name) for name in ("predicted", "observed", "interval", "verdict")}


def _result(report: Record, result: Result, measurement: Measurement) -> dict[str, object]:
    floor, comparison = measurement.noise_floor, measurement.comparison
    return {
        "name": result.name,
        "role": result.role,
        "threshold": result.threshold,
        "metrics": measurement.metrics,
        "intervals": measurement.intervals,
        "noise_floor": floor and asdict(floor) | {"within": measurement.within_noise_floor},
        "comparison": comparison and {"against": report.reference.name} | asdict(comparison),
    }


def _diagrams(result: Result) -> dict[str, object]:
    names = ("reliability", "positive_reliability", "coverage_curve", "per_class", "per_category")
    return {name: [asdict(each) for each in getattr(result, name)] for name in names}


def _calibration(summary: CalibrationSummary) -> dict[str, object]:
    fields = ("name", "fitted_on", "loss", "penalty", "verdict", "weight")
    return {
        "mode": summary.mode,
        "chosen": summary.chosen,
        "reason": summary.reason,
        "temperature": summary.temperature,
        "penalty": summary.penalty,
        "candidates": [{field: getattr(candidate, field) for field in fields} for candidate in summary.candidates],
        "outputs": summary.outputs,
        "score_floor": summary.score_floor and dict(zip(("before", "after"), summary.score_floor, strict=True)),
    }


def _finite(value: object) -> object:
    """JSON has no NaN or infinity."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return value
