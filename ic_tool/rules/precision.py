"""The lowest threshold at which at least a stated share of the alarms is true."""

from collections.abc import Sequence

from ic_tool.rules.bounds import likeliest_start, risk_threshold
from ic_tool.rules.rule import Cases
from ic_tool.rules.yes_or_no import YesOrNo


class Precision(YesOrNo):
    promised = "precision"

    def thresholds(self, level: Sequence[float], cases: Cases, guide: Cases, names: Sequence[str]) -> tuple[float, ...]:
        start = likeliest_start(guide.probabilities[:, 1], guide.truth(0), guide.weights, 1 - level[0])
        return (risk_threshold(cases.probabilities[:, 1], cases.truth(0), cases, 1 - level[0], start),)
