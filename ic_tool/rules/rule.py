"""What the pipeline asks of a rule."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ic_tool.core.decision import Decision
from ic_tool.metrics.outcomes import Flags, Floats, Integers

Ratio: TypeAlias = tuple[Floats, Floats]  # each case's part in a figure's numerator, and in its denominator


@dataclass(frozen=True, eq=False)
class Cases:
    """Decisions among the same classes. Each label of a multilabel model is a no or a yes of its own."""

    probabilities: Floats  # (cases, classes)
    labels: Integers | Floats  # (cases,); soft ones are (cases, classes)
    weights: Floats  # (cases,); 0 where the label is missing
    groups: Integers  # (cases,): those with one value may err together, as a patient's or a week's do
    subjects: Integers  # (cases,): likewise, but for periods of time. All those with one value may be wrong at once

    def truth(self, classes: Integers | int) -> Floats:
        """The chance that each case is of that class."""
        if self.labels.ndim == 1:
            return np.asarray(self.labels == classes, dtype=np.float64)
        return np.asarray(self.labels[np.arange(len(self.labels)), classes], dtype=np.float64)


class UnsupportedError(Exception):
    """The cases cannot show that a threshold keeps the promise."""

    def __init__(self, times: float | None, reason: str = "") -> None:
        self.times = times  # as many cases would; None if no number would
        self.reason = reason


class Rule(ABC):
    promised: str | None  # the figure that the level bounds; with none, the rule needs no rows
    metrics: tuple[str, ...]
    is_yes_or_no = False  # it is for two classes, and decides by the second one's probability
    suits_labels = True  # of a multilabel model

    def fault_in(self, level: Sequence[float]) -> str | None:
        if len(level) == 1 and 0 < level[0] < 1:
            return None
        return "the level must be above 0 and below 1. Write a percentage as a fraction: 0.9 for 90%."

    def decides_like(self, other: "Rule") -> bool:
        """Then the thresholds of either mean the same."""
        return type(self).keeps is type(other).keeps

    @abstractmethod
    def thresholds(self, level: Sequence[float], cases: Cases, guide: Cases, names: Sequence[str]) -> tuple[float, ...]:
        """`cases` have played no part in the model. The `guide` may have, and only says where to look."""

    @abstractmethod
    def keeps(self, probabilities: Floats, thresholds: Sequence[float]) -> Flags:
        """(cases, classes): what production decides on. That may be several classes, or none."""

    @abstractmethod
    def figures(self, level: Sequence[float], kept: Flags, cases: Cases) -> Mapping[str, Ratio]: ...

    @abstractmethod
    def instruction(self, decision: Decision, subject: str, figures: Mapping[str, float]) -> str:
        """What production does and what it gets, in a sentence. `subject` is the positive class, or "a label"."""


def at_least(decision: Decision) -> str:
    """With every digit, since people copy it."""
    if len(thresholds := [*map(repr, decision.thresholds)]) == 1:
        return f"at least {thresholds[0]}"
    return f"at least its threshold ({', '.join(thresholds) if len(thresholds) <= 4 else 'see the JSON'})"
