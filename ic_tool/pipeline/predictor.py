"""A model that is ready for a dataset: its preprocessing settled, its outputs named and matched with the labels."""

from dataclasses import dataclass, replace

from torch import Tensor

from ic_tool.backends.backend import Backend
from ic_tool.core.decision import Decision
from ic_tool.core.features import Features
from ic_tool.core.head import Head
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.core.preprocessing import ImagePreprocessing, Preprocessing
from ic_tool.core.progress import silent
from ic_tool.data.rows import Rows
from ic_tool.features.capture import Capturer
from ic_tool.matching.matcher import Matcher
from ic_tool.tasks.table import task_of


@dataclass(frozen=True, eq=False)
class Predictor:
    matcher: Matcher
    threshold: float | None = None
    decision: Decision | None = None

    @property
    def capturer(self) -> Capturer:
        return self.matcher.capturer

    @property
    def labelling(self) -> Labelling:
        return self.matcher.labelling

    @property
    def backend(self) -> Backend:
        return self.capturer.backend

    @property
    def name(self) -> str:
        return self.backend.name

    def features(self, rows: Rows, description: str) -> Features:
        """The model runs once for the same rows."""
        return self.matcher.features(rows, description)

    def predict(self, rows: Rows, description: str, head: Head | None = None) -> Predictions:
        """For the decisions that `features` has."""
        predictions = self.matcher.predictions(self.features(rows, description), head or self.backend.head)
        return replace(predictions, threshold=self.threshold)

    def with_capturer(self, capturer: Capturer) -> "Predictor":
        return replace(self, matcher=replace(self.matcher, capturer=capturer))

    def reading(self, images: ImagePreprocessing) -> "Predictor":
        """With another preprocessing."""
        return self.with_capturer(replace(self.capturer, preprocessing=Preprocessing(images), progress=silent))

    def row_losses(self, rows: Rows, description: str) -> Tensor:
        """To compare ways of feeding the model."""
        predictions = self.predict(rows, description)
        losses, owners, weights = (
            task_of(predictions).tempered_losses(predictions),
            predictions.owners,
            predictions.weights,
        )
        if owners is None:
            return losses
        sums = owners.bincount(losses if weights is None else losses * weights, len(rows))
        return (sums / owners.bincount(weights, len(rows))).nan_to_num()
