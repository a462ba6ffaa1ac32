"""What a run found. It holds plain numbers only, yet enough to write every format and draw every figure."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ic_tool.core.choices import Task
from ic_tool.core.curves import Curve
from ic_tool.core.messages import Messages
from ic_tool.metrics.values import Bin, Histogram, Measurement, Scatter
from ic_tool.metrics.verdicts import Status, Verdict

if TYPE_CHECKING:
    from ic_tool.fit.result import Candidate


@dataclass(frozen=True)
class Result(Measurement):
    """One model or stage, on all the rows."""

    name: str
    role: str  # original, stage, final, baseline, model or ensemble
    reliability: tuple[Bin, ...]
    scatter: Scatter | None  # regression only
    changes: Histogram | None  # from the reference


@dataclass(frozen=True)
class Slice:
    name: str
    rows: int
    measurements: tuple[Measurement, ...]  # one for each of the report's results


@dataclass(frozen=True)
class CalibrationSummary:
    mode: str
    chosen: str
    reason: str
    temperature: float
    penalty: float | None
    candidates: tuple["Candidate", ...]
    outputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Report:
    command: str
    task: Task
    rows: int
    bins: int
    in_sample: bool
    results: tuple[Result, ...]
    gates: tuple[Verdict, ...]
    strict: bool
    fail_on_warning: bool
    sliced_by: str | None
    slices: tuple[Slice, ...]  # worst first
    curves: tuple[Curve, ...]
    calibration: CalibrationSummary | None
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    provenance: Mapping[str, str]

    @property
    def passed(self) -> bool:
        return not self.failed_on_warning and not any(self.blocks(verdict) for verdict in self.gates)

    @property
    def failed_on_warning(self) -> bool:
        return self.fail_on_warning and bool(self.warnings)

    @property
    def reference(self) -> Result:
        """The result that the others are compared with."""
        return next(result for result in self.results if result.comparison is None)

    @property
    def subjects(self) -> tuple[Result, ...]:
        """The results that the run is about, and that gates judge."""
        return subjects_among(self.results)

    def with_messages(self, messages: Messages) -> "Report":
        return replace(self, warnings=messages.warnings, notes=messages.notes)

    def blocks(self, verdict: Verdict) -> bool:
        return verdict.status is Status.FAILED or (self.strict and verdict.status is Status.UNDECIDED)

    def to_json(self) -> str:
        from ic_tool.report.json_format import to_json

        return to_json(self)


def subjects_among(results: tuple[Result, ...]) -> tuple[Result, ...]:
    for roles in (("final", "ensemble"), ("model",)):
        if found := tuple(result for result in results if result.role in roles):
            return found[-1:] if "final" in roles else found
    return results[-1:]
