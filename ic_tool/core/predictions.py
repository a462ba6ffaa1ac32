"""What a predictor said about some rows, beside the truth."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ic_tool.core.choices import Task
from ic_tool.core.decision import Decision
from ic_tool.core.deployment import ALWAYS_IGNORED, TrainedLoss

MASKED = -1e4  # a logit as low as this marks an option that the row does not have
ABSENT = 100 * MASKED  # stands for such a logit: it counts for nothing at any temperature, and does not overflow
_SAMPLE_CELLS = 2**22
_MOST_TYPICAL = 10_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Units:
    """What means, intervals and folds count. Here a row is one decision, as each labelled pixel or word is."""

    groups: Tensor | None = None  # (rows,) int64: rows with one value are not independent of each other
    weights: Tensor | None = None  # (rows,) float64
    strata: Tensor | None = None  # (rows,) int64: the classes, where weights have fixed their shares
    counts: Tensor | None = None  # (rows,) float64: how many decisions each is the mean of. Its weight is their sum
    owners: Tensor | None = None  # (rows,) int64, rising: the image or sentence that each is in

    @staticmethod
    def of(rows: int, groups: Tensor | None, weights: Tensor | None) -> "Units":
        return Units(groups=groups, weights=torch.ones(rows, dtype=torch.float64) if weights is None else weights)

    def __len__(self) -> int:
        return len(cast(Tensor, self.weights))

    @property
    def decisions(self) -> int:
        return len(self) if self.counts is None else round(float(self.counts.sum()))

    @cached_property
    def relative_weights(self) -> NDArray[np.float64] | None:
        """With a mean of 1."""
        return None if self.weights is None else (self.weights / self.weights.mean()).numpy()

    @property
    def independent_rows(self) -> float:
        """How many rows of equal weight these are worth, if those of a group are all alike."""
        weights = np.ones(len(self)) if self.relative_weights is None else self.relative_weights
        sizes = weights if self.groups is None else np.bincount(self.groups.numpy(), weights)
        return float(sizes.sum() ** 2 / np.square(sizes).sum())

    def mean(self, values: NDArray[Any]) -> float:
        """Of one value for each row, or of one row of values."""
        by_row = values if values.ndim == 1 else values.mean(axis=1)
        return float(np.average(by_row, weights=self.relative_weights))


@dataclass(frozen=True, eq=False)
class Predictions(Units):
    """Classifiers' outputs are always logits, never probabilities, so nothing has to guess which it has."""

    task: Task
    outputs: Tensor  # (rows, outputs), float64: logits, or regression values in the data's own units
    targets: Tensor  # (rows,) int64 for one class a row; else (rows, outputs) float64, as soft labels are too
    _: KW_ONLY
    loss: TrainedLoss = field(default_factory=TrainedLoss)  # as in Labelling
    threshold: float | None = None  # two classes: the probability from which a row is called positive
    decision: Decision | None = None
    is_sample: bool = False  # of more decisions, which its weights make up for

    def __len__(self) -> int:
        return self.outputs.shape[0]

    @property
    def one_by_one(self) -> "Predictions | None":
        """For the figures that are no sums."""
        return self

    def take(self, rows: Tensor | slice) -> "Predictions":
        names = ("outputs", "targets", "groups", "weights", "counts", "owners")
        taken = {name: each[rows] for name in names if (each := getattr(self, name)) is not None}
        return replace(self, strata=None, **taken)

    def column(self, output: int) -> "Predictions":
        own = replace(self, outputs=self.outputs[:, output, None], targets=self.targets[:, output, None])
        return own.under(self.decision and self.decision.for_label(output))

    def under(self, decision: Decision | None) -> "Predictions":
        return replace(self, decision=decision)

    def without_values(self) -> "Predictions":
        """Only the units, which are cheap to take rows of."""
        units = {each.name: getattr(self, each.name) for each in fields(Units)}
        return Predictions(self.task, self.outputs[:, :0], self.outputs[:, :0], **units)

    def thinned(self, most: int = 2**31) -> "Predictions":
        """Enough rows to see a gross fault, at a cost that does not grow."""
        if len(self) <= (rows := min(max(_SAMPLE_CELLS // max(self.outputs.shape[1], 32), 1000), most)):
            return self
        return self.take(torch.from_numpy(np.random.default_rng(0).choice(len(self), rows, replace=False)))

    def typical(self) -> "Predictions":
        """For checks that take no weights."""
        if (rows := self.one_by_one) is None or not rows.is_sample or rows.weights is None:
            return self
        chosen = systematic_sample(rows.weights * min(len(rows), _MOST_TYPICAL) / rows.weights.sum(), 0)
        return replace(rows.take(chosen), weights=None, is_sample=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class Pooled(Predictions):
    """Too many decisions to keep. Each row here stands for those of one image that no sum tells apart.

    Only for a yes or a no are there outputs: the log-odds of the mean probability.
    """

    means: Mapping[str, Tensor]  # (rows, labels) each
    sample: Predictions | None = None

    @property
    def one_by_one(self) -> Predictions | None:
        return self.sample

    def take(self, rows: Tensor | slice) -> Predictions:
        means = {name: each[rows] for name, each in self.means.items()}
        return replace(cast(Pooled, super().take(rows)), means=means, sample=None)

    def column(self, output: int) -> Predictions:
        means = {name: each[:, output, None] for name, each in self.means.items()}
        return replace(cast(Pooled, super().column(output)), means=means, sample=None)

    def under(self, decision: Decision | None) -> Predictions:
        return replace(self, decision=decision, sample=self.sample and self.sample.under(decision))


def systematic_sample(chances: Tensor, seed: int) -> Tensor:
    """Each place appears as often as its chance says, to within one."""
    ends, start = chances.cumsum(0), torch.rand(1, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    marks = start + torch.arange(int(ends[-1]) + 1)
    return torch.searchsorted(ends, marks[marks < ends[-1]], right=True)


def joined(first: Predictions, second: Predictions) -> Predictions:
    """Without their groups, whose numbers do not compare."""
    parts, classes = [first.targets, second.targets], first.outputs.shape[1]
    if first.targets.ndim != second.targets.ndim:  # only one has soft labels
        parts = [torch.nn.functional.one_hot(each, classes).double() if each.ndim == 1 else each for each in parts]
    weights = None if first.weights is None or second.weights is None else torch.cat([first.weights, second.weights])
    outputs = torch.cat([first.outputs, second.outputs])
    return replace(
        first, outputs=outputs, targets=torch.cat(parts), groups=None, weights=weights, strata=None, owners=None
    )


@dataclass(frozen=True)
class Labelling:
    """What a model's outputs stand for."""

    task: Task
    names: tuple[str, ...]  # one for each output, in the model's order; binary: (negative, positive)
    # Regression: value in the data's units = output * std + mean. One entry for each output, or none.
    target_mean: tuple[float, ...] = ()
    target_std: tuple[float, ...] = ()
    is_stated: bool = True  # the user or the model named the task, so fractions may be soft labels
    loss: TrainedLoss = field(default_factory=TrainedLoss)  # of a regression
    target_transform: str | None = None  # "log" or "log1p": the data's units are then those
    ignored: tuple[int, ...] = (ALWAYS_IGNORED,)  # labels that stand for none
    position_axes: int = 0  # as in ModelFacts
    classes_last: bool = False
    first_label: int = 0  # that stands for the first class; lower ones are ignored
    tag_scheme: str | None = None  # the model's, where the data's tags are in another

    def in_model_units(self, values: Tensor) -> Tensor:
        if not self.target_std:
            return values
        return (values - values.new_tensor(self.target_mean)) / values.new_tensor(self.target_std)

    def in_data_units(self, outputs: Tensor) -> Tensor:
        if not self.target_std:
            return outputs
        return outputs * outputs.new_tensor(self.target_std) + outputs.new_tensor(self.target_mean)
