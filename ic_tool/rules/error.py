"""Abstaining where the model is unsure, so that at most a stated share of its answers is wrong."""

from collections.abc import Mapping, Sequence

import numpy as np

from ic_tool.core.decision import Decision
from ic_tool.metrics.outcomes import Flags, Floats
from ic_tool.rules.bounds import likeliest_start, risk_threshold
from ic_tool.rules.rule import Cases, Ratio, Rule, at_least


class Error(Rule):
    promised, metrics = "selective_error", ("answered", "selective_error")

    def thresholds(self, level: Sequence[float], cases: Cases, guide: Cases, names: Sequence[str]) -> tuple[float, ...]:
        start = likeliest_start(*_answers(guide), guide.weights, level[0])
        return (risk_threshold(*_answers(cases), cases, level[0], start),)

    def keeps(self, probabilities: Floats, thresholds: Sequence[float]) -> Flags:
        is_top = np.arange(probabilities.shape[1]) == probabilities.argmax(axis=1)[:, None]
        return np.asarray(is_top & (probabilities >= thresholds[0]))

    def figures(self, level: Sequence[float], kept: Flags, cases: Cases) -> Mapping[str, Ratio]:
        answered = np.asarray(kept.any(axis=1), dtype=np.float64)
        return {
            "answered": (answered, np.ones(len(kept))),
            "selective_error": (answered * _answers(cases)[1], answered),
        }

    def instruction(self, decision: Decision, subject: str, figures: Mapping[str, float]) -> str:
        gets = f"{figures['answered']:.0%} of cases, {figures['selective_error']:.1%} of them wrong"
        return f"Answer when the top probability is {at_least(decision)}: {gets if figures['answered'] else 'no case'}."


def _answers(cases: Cases) -> tuple[Floats, Floats]:
    """Each one's probability, and the chance that it is wrong."""
    return cases.probabilities.max(axis=1), 1 - cases.truth(cases.probabilities.argmax(axis=1))
