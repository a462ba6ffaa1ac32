"""The rows that a fit works on, with what is worked out about them once."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from ic_tool.core.features import Features
from ic_tool.core.head import Head
from ic_tool.fit.blocks import Block, FeatureBlocks
from ic_tool.fit.solvers.parameterisations import Layer
from ic_tool.fit.solvers.standardisation import Standardisation
from ic_tool.tasks.loss import LogLoss, Loss

TRAINING, VALIDATION = "training rows", "validation rows"
_DOUBLE_WORK = 2**21  # rows × weights up to which float64 costs nothing to speak of
_MOST_OFFSET = 100.0  # in standard deviations: beyond it, float32 sums cancel too many digits
_SCORED_ROWS, _SCORED_LOGITS = 200_000, 2**25
_EXPECTATION_ROWS = 20_000
_SURPRISING_ROWS = 5  # expecting this many and finding none has a chance below 1 %
_FAIR_SHARE = 0.1  # of the rows that a class has on average
_REAL_SHARE = 0.02  # of an even share


@dataclass(frozen=True, eq=False)
class FitData:
    table: FeatureBlocks
    standard: Standardisation
    loss: Loss
    memory: int  # bytes for one further working copy
    name: str  # TRAINING or VALIDATION
    scenes: float | None = None  # as in Features
    _logits: dict[tuple[Head, bool], FeatureBlocks] = field(default_factory=dict)

    @staticmethod
    def of(features: Features, head: Head, loss: Loss, name: str, *, seed: int, memory: int) -> "FitData":
        small = features.rows * head.weight.numel() <= _DOUBLE_WORK
        dtype = torch.float32 if not loss.is_regression and not small else torch.float64
        table = FeatureBlocks.reading(features, head.outputs, dtype, seed)
        standard = Standardisation.of(table, head.bias is not None)
        if table.agree(float((standard.centre * standard.gain).abs().max()) > _MOST_OFFSET):
            table = FeatureBlocks.reading(features, head.outputs, torch.float64, seed)
        return FitData(table.held(memory // 4), standard, loss, memory // 8, name, features.scenes)

    @property
    def is_validation(self) -> bool:
        return self.name == VALIDATION

    @cached_property
    def scored(self) -> FeatureBlocks:
        """The rows that candidates are compared on: all, or as many as settle any difference that matters."""
        return self.table.first(min(_SCORED_ROWS, _SCORED_LOGITS // self.table.outputs)).held(self.memory)

    def logits_under(self, head: Head, *, centred: bool = False) -> FeatureBlocks:
        """Of every row. The latest are kept, since each candidate starts from the same head."""
        key = head, centred
        if key not in self._logits:
            self._logits.clear()
            self._logits[key] = self.table.through(head.centred() if centred else head).held(self.memory)
        return self._logits[key]

    def scored_under(self, head: Head) -> tuple[Layer, FeatureBlocks]:
        """The scored rows' logits, as a layer and its inputs."""
        ones = torch.ones(head.outputs, dtype=torch.float64)
        if not isinstance((logits := self.logits_under(head)).source, Block):
            logits = self.scored.through(head).held(self.memory)
        return Layer(ones, 0 * ones), logits.first(self.scored.rows)

    @cached_property
    def missing(self) -> Tensor:
        return missing_classes(self.loss, self.table)

    @property
    def unseen(self) -> Tensor | None:
        return unseen_outputs(self.missing)

    def lack_an_expected_class(self, head: Head, scale: float) -> bool:
        """Whether a class with no row was left out, and is not just rare.

        It was if the head gives it real probability, or if every other class has a fair number of rows.
        """
        if self.unseen is None or not self.loss.ignores_shift:
            return False
        present = _class_counts(self.loss, self.table)[0][~self.unseen].double()
        if present.min() > max(_SURPRISING_ROWS, _FAIR_SHARE * float(present.mean())):
            return True
        sample, layer = self.table.first(_EXPECTATION_ROWS), Layer.of(head).to(self.table.dtype)
        expected = torch.zeros(head.outputs, dtype=torch.float64)
        for block in sample:
            expected += layer.logits(block.inputs).mul_(scale).softmax(0).sum(1)
        share = float(sample.total(expected)[self.unseen].max()) / sample.rows
        return self.table.agree(share * self.table.rows > _SURPRISING_ROWS and share * head.outputs > _REAL_SHARE)


def missing_classes(loss: Loss, table: FeatureBlocks) -> Tensor:
    """(2, outputs) bool: where there is no row. A sigmoid has a negative and a positive side; a softmax's are alike."""
    if loss.is_regression:
        return torch.zeros(2, table.outputs, dtype=torch.bool)
    return _class_counts(loss, table) == 0


def _class_counts(loss: Loss, table: FeatureBlocks) -> Tensor:
    assert isinstance(loss, LogLoss)
    counts = torch.zeros(2, table.outputs, dtype=torch.int64)
    for block in table:
        counts += loss.counts(block.targets, table.outputs)
    return table.total(counts)


def unseen_outputs(missing: Tensor) -> Tensor | None:
    """(outputs,) bool: classes with no row, or labels that never vary. None if there are none."""
    return missing.any(0) if missing.any() else None
