"""What a model predicts of some rows against what is observed in them, and whether the gap is real."""

import math
from typing import NamedTuple

from ic_tool.metrics.intervals import widened
from ic_tool.metrics.values import Interval, Measurement

FITS, NO_DETECTION = "no clear gap", "no detection"
_NOTABLE = 0.1  # of the rarer outcome's share, or of a regression's RMSE


class Gap(NamedTuple):
    predicted: float
    observed: float
    interval: Interval  # of the observed
    verdict: str
    shown: float  # the part of the gap that noise cannot explain; below 0 if there is none

    @property
    def is_clear(self) -> bool:
        return self.verdict not in (FITS, NO_DETECTION)


def compared_figures(measurement: Measurement) -> tuple[str, str] | None:
    """The names of the predicted and of the observed. A regression has only their difference."""
    if "base_rate" in measurement.metrics:
        return "mean_probability", "base_rate"
    return ("mean_confidence", "accuracy") if "accuracy" in measurement.metrics else None


def gap_of(measurement: Measurement, looks: int, mean_target: float = 0.0) -> Gap:
    """As one of so many `looks`, any of which may show a gap by chance."""
    metrics, words = measurement.metrics, ("too high", "too low")
    if names := compared_figures(measurement):
        predicted, observed, interval = metrics[names[0]], metrics[names[1]], measurement.intervals[names[1]]
        notable = _NOTABLE * min(predicted, 1 - predicted)
        words = ("over-confident", "under-confident") if names[1] == "accuracy" else words
    else:
        predicted, observed, notable = mean_target - metrics["e_avg"], mean_target, _NOTABLE * metrics["rmse"]
        interval = Interval(*(predicted + end for end in measurement.intervals["e_avg"]))
    if math.isnan(predicted):
        return Gap(predicted, observed, interval, NO_DETECTION, 0.0)
    low, high = widened(observed, interval, 2 * looks)
    shown = max(predicted - high, low - predicted) if math.isfinite(low) else -math.inf
    if shown > 0 and abs(predicted - observed) > notable:
        return Gap(predicted, observed, interval, words[predicted < observed], shown)
    if floor := measurement.noise_floor:  # too high in some rows and too low in others
        excess = metrics["ece"] - widened(floor.mean, Interval(0.0, floor.high), 4 * looks).high
        if excess > notable:
            return Gap(predicted, observed, interval, "right only on average", excess)
    return Gap(predicted, observed, interval, FITS, min(shown, 0.0))
