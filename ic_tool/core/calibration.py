"""What ictool stores about a model: the change that calibrated it, and how it was trained."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ic_tool.core.choices import Task
from ic_tool.core.deployment import Deployment
from ic_tool.core.head import Head
from ic_tool.core.preprocessing import ImagePreprocessing, TextSettings


def _no_rows() -> Tensor:
    return torch.empty(0, dtype=torch.int64)


@dataclass(frozen=True, eq=False)
class HeadChange:
    name: str  # of the weight, in the file that was calibrated
    old: Head
    new: Head
    dtype: torch.dtype  # as stored; both heads are exact in it


@dataclass(frozen=True, eq=False)
class Calibration:
    """The content of a `.ictool` file."""

    changes: tuple[HeadChange, ...]  # several where heads are averaged
    task: Task | None  # unknown to a fold with no data
    mode: str  # a Mode, or "none"
    temperature: float = 1.0
    penalty: float | None = None
    # IC-A's d and b, (width,) each: the new head is old.after_affine(d, b).scaled(1 / temperature).
    feature_scale: Tensor | None = None
    feature_offset: Tensor | None = None
    images: ImagePreprocessing | None = None
    guessed: frozenset[str] = frozenset()  # as in Preprocessing
    scores: str | None = None  # a ScoreKind, if this is a map of saved scores; its old head is the identity
    text: TextSettings = field(default_factory=TextSettings)
    deployment: Deployment = field(default_factory=Deployment)  # with the shares, where they were estimated
    threshold: float | None = None  # decides on the new head as the deployment's did on the old
    used_rows: Tensor = field(default_factory=_no_rows)  # ids of the rows fitted or selected on
    reported_rows: Tensor = field(default_factory=_no_rows)  # ids of the rows kept apart to report on
    provenance: Mapping[str, str] = field(default_factory=dict)  # for people: data, rule, seed, versions

    def on_top_of(self, earlier: "Calibration | None") -> "Calibration":
        """The new head has seen the earlier one's rows too."""
        return replace(self, used_rows=torch.cat([self.used_rows, earlier.used_rows])) if earlier else self


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    """What `ictool train` leaves in a checkpoint."""

    architecture: str
    architecture_arguments: Mapping[str, object]
    task: Task
    classes: tuple[str, ...] | None
    images: ImagePreprocessing | None
    validation_rows: Tensor  # ids of the rows of the training split that were held out
