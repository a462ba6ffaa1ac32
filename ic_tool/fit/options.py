"""What a user can ask of a fit. Free of torch, so that the command line can build it."""

from dataclasses import dataclass

from ic_tool.core.choices import Solver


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
