"""The figures that ictool reports. Free of torch, so that a gate is checked before anything loads."""

import math
from dataclasses import dataclass
from enum import Enum, auto


class Better(Enum):
    LOWER = auto()
    HIGHER = auto()
    NEITHER = auto()


@dataclass(frozen=True)
class Metric:
    name: str  # in JSON and in gates
    label: str  # for people
    better: Better
    bounds: tuple[float, float]
    headline: bool = False
    has_interval: bool = True
    percent: bool = False  # shown to people as a percentage


_FRACTION, _POSITIVE, _ANY = (0.0, 1.0), (0.0, math.inf), (-math.inf, math.inf)

CLASSIFICATION = (
    Metric("nll", "Loss", Better.LOWER, _POSITIVE, headline=True),
    Metric("accuracy", "Accuracy", Better.HIGHER, _FRACTION, headline=True, percent=True),
    Metric("ece", "ECE", Better.LOWER, _FRACTION, headline=True),
    Metric("mean_confidence", "Confidence", Better.NEITHER, _FRACTION, headline=True, percent=True),
    Metric("brier", "Brier score", Better.LOWER, (0.0, 2.0)),
    Metric("equal_mass_ece", "Equal-mass ECE", Better.LOWER, _FRACTION, has_interval=False),
    Metric("classwise_ece", "Classwise ECE", Better.LOWER, _FRACTION, has_interval=False),
    Metric("smooth_ece", "Smooth ECE", Better.LOWER, _FRACTION, has_interval=False),
    Metric("mce", "Maximum error", Better.LOWER, _FRACTION, has_interval=False),
)
REGRESSION = (
    Metric("rmse", "RMSE", Better.LOWER, _POSITIVE, headline=True),
    Metric("e_avg", "e_avg", Better.NEITHER, _ANY, headline=True),
    Metric("mae", "MAE", Better.LOWER, _POSITIVE),
    Metric("slope", "Slope", Better.NEITHER, _ANY),
)
METRICS = {metric.name: metric for metric in CLASSIFICATION + REGRESSION}
