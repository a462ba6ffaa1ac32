"""Sets that hold the label a stated share of the time within each class, however rare it is."""

from collections.abc import Sequence

from ic_tool.rules.bounds import conformal_threshold
from ic_tool.rules.coverage import Coverage
from ic_tool.rules.rule import Cases, UnsupportedError


class ClassCoverage(Coverage):
    def thresholds(self, level: Sequence[float], cases: Cases, guide: Cases, names: Sequence[str]) -> tuple[float, ...]:
        found, failures = [], []
        for place, name in enumerate(names):
            weights = cases.weights * cases.truth(place)
            try:
                found.append(conformal_threshold(cases.probabilities[:, place], weights, cases.subjects, level[0]))
            except UnsupportedError as error:
                count = int((weights > 0).sum())
                failures.append(UnsupportedError(error.times, f'only {count:,} are of class "{name}"'))
        if failures:
            raise max(failures, key=lambda each: each.times or 0)
        return tuple(found)
