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
    in_units: bool = False  # those of a regression's target


_FRACTION, _POSITIVE, _ANY = (0.0, 1.0), (0.0, math.inf), (-math.inf, math.inf)

CLASSIFICATION = (
    Metric("nll", "Loss", Better.LOWER, _POSITIVE, headline=True),
    Metric("accuracy", "Accuracy", Better.HIGHER, _FRACTION, headline=True, percent=True),
    Metric("ece", "ECE", Better.LOWER, _FRACTION, headline=True),
    Metric("mean_confidence", "Confidence", Better.NEITHER, _FRACTION, headline=True, percent=True),
    Metric("brier", "Brier score", Better.LOWER, (0.0, 2.0)),
    Metric("top_label_ece", "Top-label ECE", Better.LOWER, _FRACTION),
    Metric("equal_mass_ece", "Equal-mass ECE", Better.LOWER, _FRACTION, has_interval=False),
    Metric("classwise_ece", "Classwise ECE", Better.LOWER, _FRACTION, has_interval=False),
    Metric("smooth_ece", "Smooth ECE", Better.LOWER, _FRACTION, has_interval=False),
    Metric("mce", "Maximum error", Better.LOWER, _FRACTION, has_interval=False),
)
RATES = (
    Metric("mean_probability", "Predicted", Better.NEITHER, _FRACTION, percent=True),
    Metric("base_rate", "Observed", Better.NEITHER, _FRACTION, percent=True),
    Metric("observed_expected", "Obs./pred.", Better.NEITHER, _POSITIVE),
)
SLOPE = (Metric("calibration_slope", "Slope", Better.NEITHER, _ANY),)
RANKING = (
    Metric("auc", "AUC", Better.HIGHER, _FRACTION),
    Metric("average_precision", "Avg. precision", Better.HIGHER, _FRACTION),
)
AT_THRESHOLD = (
    Metric("recall", "Recall", Better.HIGHER, _FRACTION, percent=True),
    Metric("precision", "Precision", Better.HIGHER, _FRACTION, percent=True),
    Metric("specificity", "Specificity", Better.HIGHER, _FRACTION, percent=True),
)
OF_RULES = (
    Metric("set_size", "Set size", Better.LOWER, _POSITIVE),
    Metric("answered", "Answered", Better.HIGHER, _FRACTION, percent=True),
    Metric("selective_error", "Wrong answers", Better.LOWER, _FRACTION, percent=True),
    Metric("cost", "Cost", Better.LOWER, _POSITIVE),
)
BY_CLASS = (
    Metric("miou", "mIoU", Better.HIGHER, _FRACTION, percent=True),
    Metric("dice", "Dice", Better.HIGHER, _FRACTION, percent=True),
    Metric("per_class_ece", "Per-class ECE", Better.LOWER, _FRACTION, has_interval=False),
)
DETECTION = (
    Metric("ap", "AP", Better.HIGHER, _FRACTION, percent=True),
    Metric("ap50", "AP50", Better.HIGHER, _FRACTION, percent=True),
    Metric("detections", "Boxes an image", Better.NEITHER, _POSITIVE, in_units=True),
)
INTERVALS = (
    Metric("pinball", "Pinball loss", Better.LOWER, _POSITIVE, headline=True, in_units=True),
    Metric("coverage", "Coverage", Better.NEITHER, _FRACTION, headline=True, percent=True),
    Metric("width", "Width", Better.NEITHER, _ANY, headline=True, in_units=True),
    Metric("gaussian_nll", "Gaussian loss", Better.LOWER, _ANY, headline=True),
)
REGRESSION = (
    Metric("rmse", "RMSE", Better.LOWER, _POSITIVE, headline=True, in_units=True),
    Metric("e_avg", "e_avg", Better.NEITHER, _ANY, headline=True, in_units=True),
    Metric("mae", "MAE", Better.LOWER, _POSITIVE, in_units=True),
    Metric("slope", "Slope", Better.NEITHER, _ANY),
)
_OF_CLASSES = (CLASSIFICATION, RATES, SLOPE, RANKING, AT_THRESHOLD, OF_RULES, BY_CLASS)
METRICS = {metric.name: metric for group in (*_OF_CLASSES, DETECTION, INTERVALS, REGRESSION) for metric in group}
