"""A way to calibrate a head, as refits and then a temperature, and how it is told to the user."""

from collections.abc import Sequence
from dataclasses import dataclass

from ic_tool.core.head import Head
from ic_tool.fit.fit_data import TRAINING
from ic_tool.fit.methods import TEMPERATURE, Method
from ic_tool.fit.refit import Refitted
from ic_tool.fit.result import Fit, Stage


def name_of(methods: Sequence[Method], temperature: bool) -> str:
    return " + ".join([method.label for method in methods] + ["T"] * temperature) or "unchanged"


@dataclass(frozen=True, eq=False)
class Steps:
    original: Head
    refits: tuple[Refitted, ...] = ()  # each starts from the head of the one before
    factor: float = 1.0  # 1 / T

    @property
    def head(self) -> Head:
        """Before the temperature."""
        return self.refits[-1].head if self.refits else self.original

    @property
    def methods(self) -> list[Method]:
        return [refit.method for refit in self.refits]

    def then(self, refit: Refitted) -> "Steps":
        return Steps(self.original, (*self.refits, refit), refit.scale.factor)

    def to_fit(self, reason: str) -> Fit:
        chosen = name_of(self.methods, self.factor != 1)
        stages = [Stage(name_of(self.methods[: i + 1], False), refit.head) for i, refit in enumerate(self.refits)]
        if self.factor != 1:
            stages.append(Stage(chosen, self.head.scaled(self.factor)))
        if not self.refits:
            return Fit(tuple(stages), TEMPERATURE if stages else "none", chosen, reason, 1 / self.factor)
        first = self.refits[0]
        scale, offset = first.affine if first.affine and len(self.refits) == 1 else (None, None)
        return Fit(
            tuple(stages),
            first.method.mode,
            chosen,
            reason,
            temperature=1 / self.factor,
            penalty=first.penalty,
            used_training_rows=first.fitted_on == TRAINING,
            feature_scale=scale,
            feature_offset=offset,
            messages=tuple(message for refit in self.refits for message in refit.messages),
        )
