"""What a user can ask of a fit. Free of torch, so that the command line can build it."""

from dataclasses import dataclass

from ic_tool.core.choices import Solver
from ic_tool.fit.methods import AUTO, METHODS, TEMPERATURE


@dataclass(frozen=True)
class FitOptions:
    mode: str = "auto"
    l2: float | None = None  # None: chosen on held-out rows
    temperature: bool = True
    solver: Solver = Solver.EXACT
    epochs: int = 100
    learning_rate: float | None = None
    sgd_batch_size: int | None = None
    use_training_rows: bool = False  # even if they look memorised
    keep_ranking: bool = False  # of two classes: `auto` tries only maps of the logits
    brier: bool = False  # the temperature minimises the Brier score
    batchnorm: bool = False  # the fit will be compared with one on other BatchNorm statistics
    seed: int = 0
    memory: int = 2 * 2**30  # bytes for working copies

    @property
    def is_automatic(self) -> bool:
        """A fixed penalty or SGD turns the selection off."""
        return self.mode == "auto" and self.l2 is None and self.solver is Solver.EXACT

    def mode_for(self, *, scale_only: bool) -> str:
        """With no selection, `auto` is the paper's main method."""
        if scale_only and not (self.is_automatic and self.temperature):
            return TEMPERATURE
        if self.mode == AUTO and not self.is_automatic:
            return "vector" if self.keep_ranking and self.solver is Solver.EXACT else "O"
        return self.mode

    def needs_training_rows(self, *, scale_only: bool) -> bool:
        if scale_only or self.mode == AUTO:
            return not scale_only and not (self.keep_ranking and self.solver is Solver.EXACT)
        return self.mode in METHODS and METHODS[self.mode].on_training_rows
