"""A set of classes that holds the label a stated share of the time (Sadinle, Lei and Wasserman, 2019)."""

from collections.abc import Mapping, Sequence

import numpy as np

from ic_tool.core.decision import Decision
from ic_tool.metrics.outcomes import Flags, Floats
from ic_tool.rules.bounds import conformal_threshold
from ic_tool.rules.rule import Cases, Ratio, Rule, at_least


class Coverage(Rule):
    promised, metrics, suits_labels = "coverage", ("coverage", "set_size"), False

    def thresholds(self, level: Sequence[float], cases: Cases, guide: Cases, names: Sequence[str]) -> tuple[float, ...]:
        rows, classes = (
            (np.arange(len(cases.labels)), cases.labels.astype(np.int64))
            if cases.labels.ndim == 1
            else cases.labels.nonzero()
        )
        weights = cases.weights[rows] * (1 if cases.labels.ndim == 1 else cases.labels[rows, classes])
        return (conformal_threshold(cases.probabilities[rows, classes], weights, cases.subjects[rows], level[0]),)

    def keeps(self, probabilities: Floats, thresholds: Sequence[float]) -> Flags:
        return np.asarray(probabilities >= np.array(thresholds))

    def figures(self, level: Sequence[float], kept: Flags, cases: Cases) -> Mapping[str, Ratio]:
        every, labels = np.ones(len(kept)), cases.labels
        held = kept[np.arange(len(kept)), labels.astype(np.int64)] if labels.ndim == 1 else (kept * labels).sum(axis=1)
        return {"coverage": (1.0 * held, every), "set_size": (1.0 * kept.sum(axis=1), every)}

    def instruction(self, decision: Decision, subject: str, figures: Mapping[str, float]) -> str:
        return (
            f"Keep each class whose probability is {at_least(decision)}: {figures['set_size']:.2f} classes on "
            f"average, with the label among them {figures['coverage']:.1%} of the time."
        )
