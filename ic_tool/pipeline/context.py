"""What the steps of the pipeline share."""

from dataclasses import dataclass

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
