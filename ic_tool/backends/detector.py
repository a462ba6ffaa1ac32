"""What the pipeline asks of an object detector: to run once on an image, and to finish that under any calibration."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import NoReturn

import torch
from torch import Tensor

from ic_tool.core.boxes import CLASS, SCORE, Boxes, Scoring, mapped, margins_of
from ic_tool.core.errors import InputError
from ic_tool.core.head import Head
from ic_tool.core.model_facts import ModelFacts
from ic_tool.core.preprocessing import Inputs
from ic_tool.metrics.positive_class import USUAL_THRESHOLD

_SPARE_CANDIDATES = 200


@dataclass(frozen=True, eq=False)
class Candidates:
    """A detector's outputs for one image, before any floor or NMS."""

    logits: Tensor  # (candidates, columns)
    geometry: Tensor  # (candidates, any): whatever else its boxes come from
    sizes: tuple[tuple[int, int], ...] = ()  # height and width: of the image, then as the model saw it

    def take(self, rows: Tensor | slice) -> "Candidates":
        return replace(self, logits=self.logits[rows].cpu(), geometry=self.geometry[rows].cpu())


class Detector(ABC):
    """Its head is a scale and an offset for each column of the logits, and starts as no change."""

    name: str
    scoring: Scoring
    classes: tuple[str, ...] | None = None
    counts_by_id = False  # as in data.boxes.categories.Outputs
    usual_threshold = USUAL_THRESHOLD  # its library's
    floor = 0.0  # its own code drops the scores up to this
    batch_size = 1
    limit: str | None = None
    feature_dtype = torch.float32
    facts = ModelFacts(finds_boxes=True)

    @abstractmethod
    def run(self, given: Tensor) -> Candidates:
        """On what a source gives for one image."""

    @abstractmethod
    def finish(self, candidates: Candidates, head: Head | None) -> Boxes:
        """By its own post-processing, with its own numbers for the classes."""

    @abstractmethod
    def describe(self) -> dict[str, str | None]: ...

    def rounded(self, head: Head) -> "Detector | None":
        """The model as it would be written with that head, if rounding its weights would show in its scores."""
        return None

    def pruned(self, candidates: Candidates, detections: Boxes) -> Candidates:
        """Few enough to keep: those that had a say in the detections, and some that another head may bring in."""
        best = self.scoring.scores(candidates.logits).amax(1)
        count = int((best >= 0.999 * detections[:, SCORE].min(initial=1)).sum()) + _SPARE_CANDIDATES
        return candidates.take(best.topk(min(count, len(best))).indices.sort().values)

    def features_of(self, candidates: Candidates, detections: Boxes) -> Tensor:
        """As in Scoring. A library does not say which candidate a detection is, so its score has to."""
        scores, classes = torch.from_numpy(detections[:, SCORE]), torch.from_numpy(detections[:, CLASS]).long()
        if self.scoring.background is None and not self.scoring.has_gate:
            return margins_of(scores)[:, None]
        gaps, rows = (
            (self.scoring.scores(candidates.logits)[:, classes] - scores).abs().min(0)
            if len(scores)
            else (scores, classes)
        )
        if (gaps > 1e-5).any():
            raise InputError(f"{self.name}: its post-processing changes the scores in a way that ictool does not know.")
        return self.scoring.features(candidates.logits[rows], classes)

    @property
    def head(self) -> Head:
        return self.scoring.head(torch.zeros(self.scoring.parameters, dtype=torch.float64))

    def with_head(self, head: Head) -> tuple[Head, None]:
        return head, None

    def with_dropout(self, seed: int) -> AbstractContextManager[Callable[[Inputs], Tensor]]:
        raise TypeError("the boxes of several passes cannot be averaged")

    def features(self, inputs: Inputs) -> NoReturn:
        raise TypeError("a detector has no one vector a row")

    def at_positions(self, inputs: Inputs, dropout_seed: int | None = None) -> NoReturn:
        raise TypeError("a detector's outputs have no fixed positions")

    def digest(self) -> None:
        return None


class SavedDetections(Detector):
    """Under a map of their scores, if one is given."""

    scoring = Scoring(1)

    def __init__(self, name: str, known: Head | None) -> None:
        self.name, self.known = name, known

    def run(self, given: Tensor) -> Candidates:
        if self.known:
            given = torch.column_stack([given[:, :SCORE], mapped(margins_of(given[:, SCORE:]), self.known).sigmoid()])
        return Candidates(margins_of(given[:, SCORE:]), given)

    def finish(self, candidates: Candidates, head: Head | None) -> Boxes:
        if head is None:
            return candidates.geometry.numpy()
        return torch.column_stack([candidates.geometry[:, :SCORE], mapped(candidates.logits, head).sigmoid()]).numpy()

    def pruned(self, candidates: Candidates, detections: Boxes) -> Candidates:
        return candidates

    def describe(self) -> dict[str, str | None]:
        return {"format": "saved detections"}
