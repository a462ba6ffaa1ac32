"""What the steps of the pipeline share."""

from dataclasses import dataclass

from ic_tool.core.decision import NO_RULE, Decision, parse_decision
from ic_tool.core.deployment import AS_THE_ROWS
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
    by: tuple[str, ...]  # each is "class", a column, or several with commas between them
    allow_mismatch: bool
    limit: int | None
    examples: int  # of the worst rows, to keep pictures of

    @property
    def prior(self) -> tuple[float, ...] | str | None:
        """The shares, or ESTIMATE."""
        return None if (prior := self.dataset.deployment.prior) == AS_THE_ROWS else prior

    @property
    def goal(self) -> Decision | None:
        """The rule to decide by, with no thresholds yet."""
        return parse_decision(self.dataset.deployment.decide or NO_RULE)
