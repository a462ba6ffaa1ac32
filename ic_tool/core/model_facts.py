"""What is known of a model apart from its outputs."""

from dataclasses import dataclass, field

import torch

from ic_tool.core.choices import ScoreKind
from ic_tool.core.signature import Signature


@dataclass(frozen=True)
class ModelFacts:
    signature: Signature = field(default_factory=Signature)
    classes: tuple[str, ...] = ()
    pad_id: int | None = None
    weights: int = 0  # how many; none where there is no network to run
    has_dropout: bool = False
    position_axes: int = 0  # of its output: 1 for tokens, 2 for pixels, 3 for voxels
    classes_last: bool = False  # their axis comes after those
    least_probability: float | None = None  # what a 0 counts as, where it gives probabilities from no known logits
    is_random: bool = False  # it gives other outputs on each run
    is_prompted: bool = False  # it is asked, and was not trained for the task
    runs_in: torch.dtype | None = None  # where that may be narrower than its features
    scores: ScoreKind | None = None  # the data holds its outputs, and there is no network
    finds_boxes: bool = False
