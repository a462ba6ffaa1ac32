"""What a run found. It holds plain numbers only, yet enough to write every format and draw every figure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ic_tool.core.messages import Messages
from ic_tool.metrics.drift import Drift
from ic_tool.metrics.gates import Gate
from ic_tool.metrics.results import Results, main_places
from ic_tool.metrics.review import Review
from ic_tool.metrics.slice_verdicts import judge_slices
from ic_tool.metrics.verdicts import Status, Verdict, judge, overruled

if TYPE_CHECKING:
    from typing_extensions import Self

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
    remark: str = ""  # on what was written, for the verdict
    score_floor: tuple[float, float] | None = None  # as in Fit


@dataclass(frozen=True)
class Record(Results):
    command: str
    gates: tuple[Verdict, ...] = ()
    strict: bool = False
    fail_on_warning: bool = False
    calibration: CalibrationSummary | None = None
    splits: Mapping[str, int] = field(default_factory=dict)  # the rows of each that a calibration used
    drift: Drift | None = None
    review: Review | None = None
    doubts: tuple[str, ...] = ()  # the names of those that are open
    warnings: tuple[str, ...] = ()  # their text
    notes: tuple[str, ...] = ()
    shown: tuple[str, ...] = field(default=(), repr=False, compare=False)  # as in Messages
    provenance: Mapping[str, str] = field(default_factory=dict)
    paths: tuple[Path, ...] = field(default=(), repr=False, compare=False)  # that were read or written
    model: Any = field(default=None, repr=False, compare=False)  # the calibrated copy of a module; a list, of several

    @property
    def passed(self) -> bool:
        return not self.fails_on_doubt and not any(self.blocks(verdict) for verdict in self.gates)

    @property
    def fails_on_doubt(self) -> bool:
        """A run that writes no model and has no gate decides nothing."""
        return bool(self.doubts) and bool(self.calibration or self.gates or self.fail_on_warning)

    @property
    def verdict(self) -> str | None:
        """Of a calibration."""
        if self.calibration is None:
            return None
        if not self.passed:
            return "stopped"
        if self.calibration.mode == "none":
            return "unchanged"
        before, after = (next(iter(each.metrics.values())) for each in (self.results[0], self.results[-1]))
        return "improved" if after < before and not self.in_sample else "changed"

    def with_gates(self, gates: Sequence[Gate], judged: Results | None = None) -> "Self":
        own, strict = judged or self, self.strict or self.fail_on_warning
        verdicts = [
            judge_slices(gate, each.name, own.slices, place, strict)
            if gate.for_each
            else judge(gate, each.name, each, own.reference, own.rows, strict)
            for place, each in zip(main_places([each.role for each in own.results]), own.subjects, strict=True)
            for gate in gates
        ]
        if self.in_sample:
            verdicts = [
                overruled(each, "The model was fitted on these rows, so they cannot pass it. Give rows that are new.")
                for each in verdicts
            ]
        if self.doubts:
            verdicts = [
                overruled(each, f"That may be wrong while a doubt is open ({', '.join(self.doubts)}).")
                for each in verdicts
            ]
        return replace(self, gates=tuple(verdicts))

    def with_messages(self, messages: Messages) -> "Self":
        return replace(
            self, doubts=messages.doubts, warnings=messages.warnings, notes=messages.notes, shown=messages.shown
        )

    def blocks(self, verdict: Verdict) -> bool:
        is_unsure = verdict.within_noise or verdict.status is Status.UNDECIDED
        return verdict.status is Status.FAILED or (is_unsure and (self.strict or self.fail_on_warning))

    def before_and_after(self, *, stages: bool = False) -> "Self":
        """A calibration's results as people read them."""
        if self.calibration is None:
            return self
        last, names = len(self.results) - 1, {"original": "before", "final": "after"}
        places = range(last + 1) if stages else (0, last)
        results = (
            replace(each, name=names.get(each.role, each.name)) for each in map(self.results.__getitem__, places)
        )
        slices = (
            replace(each, measurements=tuple(each.measurements[place] for place in places)) for each in self.slices
        )
        return replace(self, results=tuple(results), slices=tuple(slices))
