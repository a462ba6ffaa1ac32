"""What a user can ask of a fit. Free of torch, so that the command line can build it."""

from dataclasses import dataclass

from ic_tool.core.choices import Mode, Solver


@dataclass(frozen=True)
class FitOptions:
    mode: Mode = Mode.AUTO
    l2: float | None = None  # None: chosen on held-out rows
    temperature: bool = True
    solver: Solver = Solver.EXACT
    epochs: int = 100
    learning_rate: float | None = None
    sgd_batch_size: int | None = None
    seed: int = 0
    memory: int = 2 * 2**30  # bytes for working copies
