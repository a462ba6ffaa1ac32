"""Two classes from one logit: fitted and scored as one label, and checked as two classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from ic_tool.core.choices import Task
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.metrics.slices import Part
from ic_tool.tasks.multiclass import Multiclass
from ic_tool.tasks.multilabel import Multilabel
from ic_tool.tasks.targets import LabelledRows, classes, soft_labels


class Binary(Multilabel):
    one_class_a_row = True

    def targets(self, rows: LabelledRows, labelling: Labelling) -> NDArray[Any]:
        if labelling.is_stated and rows.labels.has_fractions:
            return soft_labels(rows, 1)
        if not rows.labels.sets:
            rows.require_columns(1)
        return classes(rows, labelling)[:, None].astype(np.float64)

    def by_class(self, predictions: Predictions) -> Predictions:
        return _as_two_classes(predictions)

    def parts(self, predictions: Predictions, names: Sequence[str]) -> list[Part]:
        return Multiclass().parts(_as_two_classes(predictions), names)

    def columns(self, predictions: Predictions, rows: slice) -> dict[str, Tensor]:
        return Multiclass().columns(_as_two_classes(predictions.take(rows)), slice(None))

    def mismatch(self, predictions: Predictions, labelling: Labelling) -> str | None:
        return Multiclass().mismatch(_as_two_classes(predictions), labelling)

    def describe_missing(self, missing: Tensor, names: Sequence[str]) -> str:
        return Multiclass().describe_missing(missing.T, names)

    def looks_memorised(self, held_out: Predictions, train: Predictions | None) -> bool:
        is_soft = bool(held_out.targets.frac().any())
        return not is_soft and Multiclass().looks_memorised(_as_two_classes(held_out), train and _as_two_classes(train))


def _as_two_classes(predictions: Predictions) -> Predictions:
    outputs, targets = F.pad(predictions.outputs, (1, 0)), (predictions.targets.flatten() > 0.5).long()
    return replace(predictions, task=Task.MULTICLASS, outputs=outputs, targets=targets)
