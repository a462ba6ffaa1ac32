"""What a run found. It holds plain numbers only, yet enough to write every format and draw every figure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ic_tool.core.messages import Messages
from ic_tool.metrics.gates import Gate
from ic_tool.metrics.results import Results
from ic_tool.metrics.verdicts import Status, Verdict, in_sample_verdict, judge

if TYPE_CHECKING:
    from ic_tool.fit.result import Candidate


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
class Report(Results):
    command: str
    gates: tuple[Verdict, ...] = ()
    strict: bool = False
    fail_on_warning: bool = False
    calibration: CalibrationSummary | None = None
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    provenance: Mapping[str, str] = field(default_factory=dict)
    model: Any = field(default=None, repr=False, compare=False)  # the calibrated copy of a module; a list, of several

    @property
    def passed(self) -> bool:
        return not self.failed_on_warning and not any(self.blocks(verdict) for verdict in self.gates)

    @property
    def failed_on_warning(self) -> bool:
        return self.fail_on_warning and bool(self.warnings)

    def with_gates(self, gates: Sequence[Gate], messages: Messages) -> "Report":
        verdicts = [judge(gate, each.name, each, self.reference, self.rows) for each in self.subjects for gate in gates]
        verdicts = list(map(in_sample_verdict, verdicts)) if self.in_sample else verdicts
        for verdict in verdicts:
            if verdict.within_noise:
                messages.warn(f'Gate "{verdict.gate}" on {verdict.model}: {verdict.message}')
        return replace(self, gates=tuple(verdicts)).with_messages(messages)

    def with_messages(self, messages: Messages) -> "Report":
        return replace(self, warnings=messages.warnings, notes=messages.notes)

    def blocks(self, verdict: Verdict) -> bool:
        return verdict.status is Status.FAILED or (self.strict and verdict.status is Status.UNDECIDED)

    def to_json(self) -> str:
        from ic_tool.report.json_format import to_json

        return to_json(self)

    def __str__(self) -> str:
        from ic_tool.report.summary import opening

        return "\n".join([opening(self), *(f"Warning: {each}" for each in self.warnings)])

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from ic_tool.report.html_format import to_notebook

        return to_notebook(self)
