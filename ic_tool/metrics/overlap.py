"""How the predicted and the labelled pixels or words of each class overlap: IoU and Dice."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ic_tool.core.predictions import Units
from ic_tool.metrics.bins import equal_width
from ic_tool.metrics.outcomes import Flags, Floats, Integers, Outcomes, weigh
from ic_tool.metrics.values import ClassFigures


class Overlaps:
    """`truth` and `choice` are (labels, rows): the class from 1, or 0 for the "no" of a multilabel model."""

    def __init__(self, truth: Integers, choice: Integers, outcomes: Outcomes, rows: Units) -> None:
        self._truth, self._choice, self._outcomes, self._rows = truth, choice, outcomes, rows
        self._known = np.ones(truth.shape) if outcomes.known is None else 1.0 * outcomes.known
        self._weights = weigh(self._known, rows.relative_weights) / len(rows)
        self._size = int(max(truth.max(), choice.max(), 2)) + 1
        self._both = self._total(truth, truth == choice)
        self._predicted, self._labelled = self._total(choice), self._total(truth)
        self._present = np.flatnonzero(self._labelled[1:]) + 1

    def influence(self, *, of_second_class: bool) -> dict[str, Floats]:
        """Means over the classes that have labels. Of two classes, Dice is the second one's."""
        either, both = self._predicted + self._labelled, self._both
        return {
            "miou": self._mean_ratio(self._present, both, either - both, 1.0),
            "dice": self._mean_ratio(np.array([2]) if of_second_class else self._present, 2 * both, either, 2.0),
        }

    def per_class(self, names: Sequence[str], bins: int) -> Iterator[ClassFigures]:
        """Those that have labels."""
        errors, sizes = self._errors(bins), self._weights.sum(axis=1)
        for each in self._present.tolist():
            both, either = self._both[each], self._predicted[each] + self._labelled[each]
            share = self._labelled[each] / sizes[(each - 1) * (len(sizes) > 1)]
            figures = share, both / (either - both), 2 * both / either, errors[each]
            yield ClassFigures(names[each - 1], *map(float, figures))

    def mean_error(self, bins: int) -> float:
        """The ECE among the decisions for a class, averaged over the classes."""
        errors = self._errors(bins)[self._present]
        return float(errors[errors >= 0].mean()) if (errors >= 0).any() else math.nan

    def _errors(self, bins: int) -> Floats:
        confidence = self._outcomes.confidence
        cells = self._choice * bins + equal_width(confidence, bins)
        gaps = np.bincount(
            cells.ravel(), (self._weights * (confidence - self._outcomes.correct)).ravel(), self._size * bins
        )
        return np.asarray(
            np.abs(gaps).reshape(-1, bins).sum(axis=1) / np.where(self._predicted, self._predicted, np.nan)
        )

    def _total(self, classes: Integers, counted: Flags | bool = True) -> Floats:
        return np.bincount(classes.ravel(), (self._weights * counted).ravel(), self._size).astype(np.float64)

    def _mean_ratio(self, classes: Integers, above: Floats, below: Floats, hit: float) -> Floats:
        """A right decision adds `hit` to both of its class's sums, and a wrong one adds 1 below for two classes."""
        if not len(classes) or not below[classes].all():
            return np.full(len(self._rows), np.nan)
        ratio, scale = np.zeros(self._size), np.zeros(self._size)
        ratio[classes], scale[classes] = above[classes] / below[classes], 1 / (below[classes] * len(classes))
        gain, cost = hit * (1 - ratio) * scale, ratio * scale
        pulls = np.where(self._truth == self._choice, gain[self._truth], -cost[self._truth] - cost[self._choice])
        return np.asarray(ratio[classes].mean() + (pulls * self._known).sum(axis=0))
