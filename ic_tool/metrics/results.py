"""The figures of several predictors on the same rows."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from ic_tool.core.choices import Task
from ic_tool.core.curves import Curve
from ic_tool.core.decision import Decision
from ic_tool.metrics.gaps import Gap
from ic_tool.metrics.values import Diagrams, Histogram, Measurement, Prior, WorstRow


@dataclass(frozen=True)
class Result(Measurement, Diagrams):
    """One model or stage, on all the rows."""

    name: str
    role: str  # original, stage, final, baseline, model or ensemble
    changes: Histogram | None  # from the reference
    threshold: float | None = None  # at which its precision, recall and specificity are taken
    decision: Decision | None = None


@dataclass(frozen=True)
class Slice:
    name: str
    rows: int
    measurements: tuple[Measurement, ...]  # one for each of the report's results
    by: str = ""  # what the rows were sliced by
    # Of the last main result. Among rows that are chosen by their label, not even a perfect model is calibrated.
    gap: Gap | None = None
    diagrams: Diagrams | None = None
    is_period: bool = False


@dataclass(frozen=True)
class Results:
    task: Task
    rows: int
    bins: int
    in_sample: bool
    results: tuple[Result, ...]
    sliced_by: str | None
    slices: tuple[Slice, ...]  # of each slicing in turn: the worst first, or periods in their order
    curves: tuple[Curve, ...]
    _: KW_ONLY
    groups: int | None = None  # with a group column
    positive_class: str | None = None  # of two
    prior: Prior | None = None  # that the figures are weighted to
    positions: int | None = None  # the labelled pixels or tokens of those rows
    worst_rows: tuple[WorstRow, ...] = ()  # images, under the last result

    @property
    def reference(self) -> Result:
        """The result that the others are compared with."""
        return next(result for result in self.results if result.comparison is None)

    @property
    def subjects(self) -> tuple[Result, ...]:
        """The results that the run is about, and that gates judge."""
        return tuple(self.results[place] for place in main_places([result.role for result in self.results]))

    @property
    def has_boxes(self) -> bool:
        """Whether the rows are images, and the positions a detector's detections in them."""
        return bool(self.results[0].per_category)

    @property
    def is_quantity(self) -> bool:
        """Whether the diagrams set predicted against actual values, and not confidence against accuracy."""
        return self.results[0].scatter is not None


def reference_place(roles: Sequence[str]) -> int:
    return next((roles.index(role) for role in ("baseline", "original") if role in roles), 0)


def main_places(roles: Sequence[str]) -> list[int]:
    last = [place for place, role in enumerate(roles) if role in ("final", "ensemble")][-1:]
    return last or [place for place, role in enumerate(roles) if role == "model"] or [len(roles) - 1]
