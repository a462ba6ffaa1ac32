"""A model that is ready for a dataset: its preprocessing settled, its outputs named."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ic_tool.backends.backend import Backend
from ic_tool.core.features import Features
from ic_tool.core.head import Head
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.core.preprocessing import ImagePreprocessing, Preprocessing
from ic_tool.core.progress import silent
from ic_tool.data.rows import Rows
from ic_tool.features.capture import Capturer, refuse_non_finite
from ic_tool.tasks.table import task_of


@dataclass(frozen=True)
class Predictor:
    capturer: Capturer
    labelling: Labelling
    threshold: float | None = None
    seed: int = 0

    @property
    def backend(self) -> Backend:
        return self.capturer.backend

    @property
    def name(self) -> str:
        return self.backend.name

    def features(self, rows: Rows, description: str, *, sharded: bool = False, grouped: bool = False) -> Features:
        """With `grouped`, they carry the rows' groups and times, as folds need."""
        targets = self.labelling.in_model_units(self._targets(rows))
        features = replace(self.capturer.capture(rows, targets, description, sharded=sharded), weights=rows.weights)
        return replace(features, groups=rows.groups, times=rows.times) if grouped else features

    def predictions(self, rows: Rows, features: Features, head: Head | None = None) -> Predictions:
        """From features that are not sharded."""
        head = head or self.backend.head
        outputs = torch.empty(len(rows), head.outputs, dtype=torch.float64)
        for chunk in features:
            outputs[chunk.positions] = head.logits(chunk.features)
        return self.predictions_from(rows, outputs)

    def predictions_from(self, rows: Rows, outputs: Tensor) -> Predictions:
        refuse_non_finite(self.name, outputs, rows)
        outputs, targets = self.labelling.in_data_units(outputs), self._targets(rows)
        return Predictions(
            self.labelling.task, outputs, targets, rows.groups, rows.weights, self.labelling.loss, self.threshold
        )

    def predict(self, rows: Rows, description: str) -> Predictions:
        return self.predictions(rows, self.features(rows, description))

    def typical(self, predictions: Predictions) -> Predictions:
        """For checks that take no weights."""
        return predictions

    def reading(self, images: ImagePreprocessing) -> "Predictor":
        """With another preprocessing."""
        return replace(self, capturer=replace(self.capturer, preprocessing=Preprocessing(images), progress=silent))

    def row_losses(self, rows: Rows, description: str, features: Features | None = None) -> Tensor:
        """To compare ways of feeding the model."""
        predictions = self.predictions(rows, features or self.features(rows, description))
        return task_of(self.labelling).tempered_losses(predictions)

    def predictions_as_stored(self, rows: Rows, features: Features, head: Head) -> Predictions:
        """With a new head, rounded to the dtype that the model stores it in."""
        head, backend = self.backend.with_head(head)
        if backend:
            features = replace(self, capturer=replace(self.capturer, backend=backend)).features(rows, "Rounded head")
        return self.predictions(rows, features, head)

    def _targets(self, rows: Rows) -> Tensor:
        return (
            rows.targets(self.labelling) if rows.sources[0].is_labelled else torch.zeros(len(rows), dtype=torch.int64)
        )
