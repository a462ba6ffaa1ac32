"""What ictool stores about a model: the change that calibrated it, and how it was trained."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ic_tool.core.choices import Task
from ic_tool.core.decision import Decision
from ic_tool.core.deployment import Columns, Deployment
from ic_tool.core.head import Head
from ic_tool.core.predictions import Labelling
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
class StatisticChange:
    """A BatchNorm layer's means, or its variances, as stored."""

    name: str
    old: Tensor
    new: Tensor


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
    # Of such a map: the names of its outputs and of the table's columns, where there were any; as in SavedScores.
    classes: tuple[str, ...] = ()
    score_columns: tuple[str, ...] = ()
    smoothing: float = 0.0
    align_corners: bool | None = None  # of a model with an output for each pixel
    text: TextSettings = field(default_factory=TextSettings)
    deployment: Deployment = field(default_factory=Deployment)  # with the shares, where they were estimated
    threshold: float | None = None  # decides on the new head as the deployment's did on the old
    decision: Decision | None = None
    labelling: Labelling | None = None  # so that rows with no labels can be predicted
    used_rows: Tensor = field(default_factory=_no_rows)  # ids of the rows fitted or selected on
    reported_rows: Tensor = field(default_factory=_no_rows)  # ids of the rows kept apart to report on
    labelled_ids: bool = False  # those ids are of inputs and labels together, as in versions 1 and 2 of the file
    provenance: Mapping[str, str] = field(default_factory=dict)  # for people: data, rule, seed, versions
    head_names: tuple[str, ...] = ()  # each value of --head that chooses this head; "" if none is needed
    others: tuple["Calibration", ...] = ()  # of the model's other heads
    statistics: tuple[StatisticChange, ...] = ()  # the new head holds only with these
    columns: Columns = field(default_factory=Columns)  # as flags stated them
    accepted: frozenset[str] = frozenset()  # the doubts that arose, and that the user accepted
    guess_was_tried: bool = False  # against the other readings that fit
    earlier: "Calibration | None" = None  # whose new head is this one's old

    @property
    def chain(self) -> tuple["Calibration", ...]:
        """Of this head, the latest first."""
        return (self, *(self.earlier.chain if self.earlier else ()))

    @property
    def is_a_change(self) -> bool:
        return any(each.mode != "none" for part in (self, *self.others) for each in part.chain)

    @property
    def all_changes(self) -> tuple[HeadChange, ...]:
        return tuple(change for part in (self, *self.others) for change in part.changes)

    @property
    def all_statistics(self) -> tuple[StatisticChange, ...]:
        return tuple(change for part in (self, *self.others) for change in part.statistics)

    def for_head(self, head: str | None) -> "Calibration":
        """With that head's record first. One that has none shares only the preprocessing."""
        parts, name = (replace(self, others=()), *self.others), (head or "").removesuffix(".weight")
        blank = Calibration((), None, "none", images=self.images, guessed=self.guessed, text=self.text)
        own = next((each for each in parts if each._is_for(name)), blank)
        return replace(own, others=tuple(each for each in parts if each is not own))

    def _is_for(self, head: str) -> bool:
        layers = [change.name.removesuffix(".weight") for change in self.changes]
        return head in (*(self.head_names or ("",)), *layers)

    def on_top_of(self, earlier: "Calibration | None") -> "Calibration":
        """`earlier` is the record of the model that this one's chain starts from."""
        if earlier is None:
            return self
        names = {change.name for change in self.all_changes}
        # New statistics change the inputs of every head.
        others = [each for each in earlier.others if each.changes[0].name not in names and not self.statistics]
        own = replace(earlier, others=()) if earlier.changes else None
        below = self.earlier.on_top_of(own) if self.earlier else own
        return replace(self, earlier=below, others=(*self.others, *others))

    def undone(self) -> "Calibration | None":
        """The record of the model as it was before each head's latest calibration."""
        parts = [each.earlier for each in (self, *self.others) if each.earlier]
        return replace(parts[0], others=tuple(parts[1:])) if parts else None


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    """What `ictool train` leaves in a checkpoint."""

    architecture: str
    architecture_arguments: Mapping[str, object]
    task: Task
    classes: tuple[str, ...] | None
    images: ImagePreprocessing | None
    validation_rows: Tensor  # ids of the rows of the training split that were held out
    labelled_ids: bool = False  # as in Calibration
