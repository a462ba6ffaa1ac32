"""What measuring gives: plain numbers, with no row left in them. NaN stands for "cannot be told"."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple


class Interval(NamedTuple):
    """A 95 % confidence interval."""

    low: float
    high: float


@dataclass(frozen=True)
class NoiseFloor:
    """The ECE that a perfectly calibrated model would show, with these confidences on these rows."""

    mean: float
    high: float  # exceeded one time in forty, like the end of a 95 % interval


@dataclass(frozen=True)
class Decisions:
    changed: int
    put_right: int
    put_wrong: int


@dataclass(frozen=True)
class Comparison:
    """One predictor minus another, on the same rows."""

    differences: Mapping[str, float]
    intervals: Mapping[str, Interval]
    decisions: Decisions | None  # None for regression


@dataclass(frozen=True)
class Measurement:
    metrics: Mapping[str, float]
    intervals: Mapping[str, Interval]
    noise_floor: NoiseFloor | None
    comparison: Comparison | None  # None for the reference itself

    @property
    def within_noise_floor(self) -> bool:
        return self.noise_floor is not None and self.metrics["ece"] <= self.noise_floor.high


@dataclass(frozen=True)
class Bin:
    """One bar of a reliability diagram."""

    low: float
    high: float
    rows: int
    predicted: float  # mean confidence, or mean prediction
    actual: float  # accuracy, or mean target
    interval: Interval  # of `actual`


@dataclass(frozen=True)
class Histogram:
    edges: tuple[float, ...]
    counts: tuple[int, ...]
    mean: float


@dataclass(frozen=True)
class Scatter:
    """A sample of a regression's rows."""

    predicted: tuple[float, ...]
    actual: tuple[float, ...]


@dataclass(frozen=True)
class Coverage:
    """How often the target is at or below one predicted quantile."""

    level: float
    share: float
    interval: Interval


@dataclass(frozen=True)
class ClassFigures:
    """One class of a model with an output for each position."""

    name: str
    share: float  # of the labelled positions
    iou: float
    dice: float
    ece: float  # among the positions that are predicted as this class


@dataclass(frozen=True)
class CategoryFigures:
    """One class of a detector."""

    name: str
    objects: int
    detections: int
    ap: float
    nll: float
    ece: float


@dataclass(frozen=True)
class WorstRow:
    place: str
    loss: float
    accuracy: float
    pictures: tuple[bytes, ...]  # PNG: the input, its confidence and its errors


@dataclass(frozen=True, kw_only=True)
class Diagrams:
    reliability: tuple[Bin, ...]
    scatter: Scatter | None = None  # regression only
    positive_reliability: tuple[Bin, ...] = ()  # two classes: the positive one's probability against its rate
    coverage_curve: tuple[Coverage, ...] = ()  # quantiles and Gaussians
    per_class: tuple[ClassFigures, ...] = ()  # pixels and tokens
    per_category: tuple[CategoryFigures, ...] = ()  # detectors


@dataclass(frozen=True)
class Prior:
    """The classes' shares in production."""

    classes: tuple[str, ...]
    shares: tuple[float, ...]
    intervals: tuple[Interval, ...] | None = None  # where the shares were estimated
    rows: int | None = None  # that they were estimated from
