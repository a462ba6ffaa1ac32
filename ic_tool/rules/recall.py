"""The highest threshold that finds at least a stated share of the positive cases."""

from collections.abc import Sequence

from ic_tool.rules.bounds import reach_threshold
from ic_tool.rules.rule import Cases, UnsupportedError
from ic_tool.rules.yes_or_no import YesOrNo


class Recall(YesOrNo):
    promised = "recall"

    def thresholds(self, level: Sequence[float], cases: Cases, guide: Cases, names: Sequence[str]) -> tuple[float, ...]:
        weights = cases.weights * cases.truth(1)
        try:
            threshold = reach_threshold(cases.probabilities[:, 1], weights, cases, level[0])
        except UnsupportedError as error:
            raise UnsupportedError(error.times, f"only {int((weights > 0).sum()):,} are positive") from None
        if not threshold:  # as for the objects that a detector has no box on
            found = float(weights @ (cases.probabilities[:, 1] > 0) / weights.sum())
            reason = f"only {found:.1%} of the positives get a probability above 0"
            raise UnsupportedError(None if found <= level[0] else 2.0, reason)
        return (threshold,)
