"""What the rules share that call a case positive from some probability on."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ic_tool.core.decision import Decision
from ic_tool.metrics.outcomes import Flags, Floats
from ic_tool.rules.rule import Cases, Ratio, Rule, at_least


class YesOrNo(Rule):
    metrics: tuple[str, ...] = ("recall", "precision")
    is_yes_or_no = True

    def keeps(self, probabilities: Floats, thresholds: Sequence[float]) -> Flags:
        called = probabilities[:, 1] >= thresholds[0]
        return np.stack([~called, called], axis=1)

    def figures(self, level: Sequence[float], kept: Flags, cases: Cases) -> Mapping[str, Ratio]:
        called, positive = kept[:, 1].astype(np.float64), cases.truth(1)
        return {"recall": (called * positive, positive), "precision": (called * positive, called)}

    def instruction(self, decision: Decision, subject: str, figures: Mapping[str, float]) -> str:
        shares = [f"{name} {figures[name]:.1%}" for name in YesOrNo.metrics if not math.isnan(figures[name])]
        gets = ", ".join([*shares, *([f"cost {figures['cost']:.3g} a case"] if "cost" in figures else [])])
        return f"Decide on {subject} when its probability is {at_least(decision)}: {gets}."
