"""What a fit returns: the new head, the steps that led to it, and what else was tried."""

from dataclasses import dataclass, replace

from torch import Tensor

from ic_tool.core.head import Head
from ic_tool.core.messages import Message


@dataclass(frozen=True, eq=False)
class Stage:
    name: str  # "IC-O", "IC-O + T"
    head: Head


@dataclass(frozen=True)
class Candidate:
    name: str
    fitted_on: str  # "training rows", "validation rows", both, or "nothing"
    loss: float | None  # held-out log loss, or mean squared error in the model's units; None if it was not judged
    penalty: float | None
    verdict: str
    weight: float | None = None  # of its correction, in what `auto` chose


@dataclass(frozen=True)
class HeldOut:
    loss: float  # as in Candidate; in sample for a refit on the validation rows that was not selected by folds
    nat: float  # as a gain in that loss


@dataclass(frozen=True, eq=False)
class Fit:
    stages: tuple[Stage, ...]  # the last is the result; empty when the head is unchanged
    mode: str  # the Mode used, or "none"
    chosen: str
    reason: str
    temperature: float = 1.0
    penalty: float | None = None
    used_training_rows: bool = False
    # IC-A's d and b: the result is head.after_affine(d, b).scaled(1 / temperature).
    feature_scale: Tensor | None = None
    feature_offset: Tensor | None = None
    candidates: tuple[Candidate, ...] = ()
    epochs: tuple[Head, ...] = ()  # the head after each epoch of SGD
    messages: tuple[Message, ...] = ()
    held_out: HeldOut | None = None  # with FitOptions.batchnorm
    score_floor: tuple[float, float] | None = None  # in a detector's code, and the one that now keeps as many boxes

    @staticmethod
    def unchanged(reason: str) -> "Fit":
        return Fit((), "none", "unchanged", reason)

    def then(self, name: str, head: Head, mode: str, reason: str) -> "Fit":
        """With a further step that moves the bias. `mode` is the one that this step alone would count as."""
        chosen = f"{self.chosen} + {name}" if self.stages else name
        return replace(
            self,
            stages=(*self.stages, Stage(chosen, head)),
            mode=self.mode if self.stages else mode,
            chosen=chosen,
            reason=f"{self.reason} {reason}",
            feature_scale=None,
            feature_offset=None,
        )

    def after(self, name: str, head: Head, mode: str) -> "Fit":
        """With an earlier step, which has changed the features. `mode` is the one that it alone counts as."""
        stages = (Stage(name, head), *(replace(each, name=f"{name} + {each.name}") for each in self.stages))
        return replace(self, stages=stages, chosen=stages[-1].name, mode=mode if self.mode == "none" else self.mode)
