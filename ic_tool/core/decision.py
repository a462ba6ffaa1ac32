"""What production does with a model's probabilities. Free of torch."""

import math
from dataclasses import dataclass, replace

from ic_tool.core.errors import InputError

NO_RULE = "none"


@dataclass(frozen=True)
class Decision:
    rule: str
    level: tuple[float, ...]  # a share; or the costs of a false alarm and of a miss
    thresholds: tuple[float, ...] = ()  # one, or one for each class or label; none until they are set
    rows: int = 0  # that they were set on
    members: int = 1  # of the ensemble whose mean probability they are for

    def __str__(self) -> str:
        """As --decide takes it."""
        return f"{self.rule}={':'.join(f'{each:.12g}' for each in self.level)}"

    @property
    def unset(self) -> "Decision":
        return Decision(self.rule, self.level)

    def for_label(self, label: int) -> "Decision":
        """Of a multilabel model."""
        return replace(self, thresholds=self.thresholds[label : label + 1]) if self.thresholds[1:] else self


def parse_decision(text: str) -> Decision | None:
    """Only its form. The rule says which levels it takes."""
    name, _, written = (each.strip() for each in str(text).lower().partition("="))
    if (name, written) == (NO_RULE, ""):
        return None
    try:
        level = tuple(
            float(each.strip().removesuffix("%")) / (100 if "%" in each else 1) for each in written.split(":")
        )
    except ValueError:
        level = ()
    if not level or not all(map(math.isfinite, level)):
        raise InputError(
            f'--decide "{str(text)[:60]}": give a rule and its level, with a decimal point, as in coverage=0.9, '
            "error=0.05 or cost=1:20; or none."
        )
    return Decision(name.replace("_", "-"), level)
