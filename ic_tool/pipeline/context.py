"""What the steps of the pipeline share."""

from dataclasses import dataclass

from ic_tool.core.deployment import NO_PRIOR
from ic_tool.core.messages import Messages
from ic_tool.core.progress import Progress
from ic_tool.data.dataset import Dataset


@dataclass(frozen=True)
class Context:
    dataset: Dataset
    messages: Messages
    progress: Progress
    seed: int
    bins: int
    by: str | None  # "class", or a column
    allow_mismatch: bool
    limit: int | None

    @property
    def prior(self) -> tuple[float, ...] | str | None:
        """The shares, or ESTIMATE."""
        return None if (prior := self.dataset.deployment.prior) == NO_PRIOR else prior
