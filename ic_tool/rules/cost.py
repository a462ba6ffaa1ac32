"""The threshold with the lowest expected cost. For calibrated probabilities it follows from the costs alone."""

from collections.abc import Mapping, Sequence

import numpy as np

from ic_tool.metrics.outcomes import Flags
from ic_tool.rules.rule import Cases, Ratio
from ic_tool.rules.yes_or_no import YesOrNo

_WIDEST = 1e6  # ratio of the costs: past it, float32 cannot tell the threshold from 1


class Cost(YesOrNo):
    promised, metrics = None, ("cost", *YesOrNo.metrics)

    def fault_in(self, level: Sequence[float]) -> str | None:
        if len(level) == 2 and min(level) > 0 and max(level) <= _WIDEST * min(level):
            return None
        return "give the cost of a false alarm and of a miss, as in cost=1:20: above 0, and at most a million to one."

    def thresholds(self, level: Sequence[float], cases: Cases, guide: Cases, names: Sequence[str]) -> tuple[float, ...]:
        return (cheapest_threshold(level),)

    def figures(self, level: Sequence[float], kept: Flags, cases: Cases) -> Mapping[str, Ratio]:
        costs = np.where(kept[:, 1], level[0] * cases.truth(0), level[1] * cases.truth(1))
        return {"cost": (costs, np.ones(len(costs))), **super().figures(level, kept, cases)}


def cheapest_threshold(costs: Sequence[float]) -> float:
    return float(f"{costs[0] / sum(costs):.9g}")
