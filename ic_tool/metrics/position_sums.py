"""Sums over a row's pixels or tokens, from which every figure follows. No row's logits outlive it.

A sigmoid is taken as a softmax of two classes, and a multilabel model as one of those for each label.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ic_tool.core import ranks
from ic_tool.metrics.bins import equal_width
from ic_tool.metrics.outcomes import Floats, Integers
from ic_tool.metrics.positive_class import USUAL_THRESHOLD, log_odds

CHANGE_CELLS = 4001  # from -1 to 1
_EVEN_CELLS, _CELLS_A_NAT, _MOST_NATS = 2048, 64, 16  # most pixels have a confidence near 1, so cells narrow there
_CELLS = _EVEN_CELLS + _CELLS_A_NAT * _MOST_NATS + 2
_BLOCK_LOGITS = 2**18  # stays in the processor's cache


@dataclass(frozen=True, eq=False)
class Decided:
    """The labelled positions of one row, for one label."""

    confidence: Floats
    choice: Integers
    truth: Integers


class PositionSums:
    """A last axis of 3 is (positions, confidence, hits), or for overlaps (both, predicted, labelled)."""

    def __init__(self, rows: int, labels: int, classes: int, bins: int, threshold: float | None) -> None:
        self.threshold, self.has_positive_class = threshold, (labels, classes) == (1, 2)
        # For each row.
        self.losses = np.zeros((rows, 2))  # the log loss and the Brier score
        self.bins = np.zeros((rows, labels, bins, 3))
        self.overlaps = np.zeros((rows, labels, classes, 3))
        self.positive = np.zeros((rows, labels, bins * (classes == 2), 3))  # by the probability of a yes
        self.called = np.zeros((rows, 2))  # at the threshold: rightly, and in all
        # Over all rows, with their weights.
        self.cells = np.zeros((labels, _CELLS, 3))
        self.positive_cells = np.zeros((labels, 2 * _CELLS * (classes == 2), 3))
        self.by_choice = np.zeros((labels, classes, bins, 3))
        self.classwise = np.zeros((labels, classes, bins))  # each class's probability less its truth
        # Against another predictor.
        self.changes = np.zeros(CHANGE_CELLS)
        self.decisions = np.zeros(3)  # changed, put right, put wrong

    def add(self, row: int, label: int, logits: Tensor, truth: Tensor, weight: float) -> Decided:
        """(classes, positions) and (positions,), of those that have a label."""
        classes, bins = self.by_choice.shape[1:3]
        step = max(1, _BLOCK_LOGITS // classes)
        parts = [
            self._add_block(row, label, *each, weight)
            for each in zip(logits.split(step, 1), truth.split(step), strict=True)
        ]
        confidence, choice = (np.concatenate(each) for each in zip(*parts, strict=True))
        decided, right = Decided(confidence, choice, truth.numpy()), choice == truth.numpy()
        by_choice = _binned(choice * bins + equal_width(confidence, bins), confidence, right, classes * bins)
        by_choice = by_choice.reshape(classes, bins, 3)
        self.by_choice[label] += weight * by_choice
        self.bins[row, label] = by_choice.sum(0)
        predicted, _, both = by_choice.sum(1).T
        self.overlaps[row, label] = np.stack([both, predicted, np.bincount(decided.truth, minlength=classes)], 1)
        nats = -np.log(np.maximum(1 - confidence, np.exp(-_MOST_NATS)))
        cells = (confidence * _EVEN_CELLS).astype(np.int64) + (nats * _CELLS_A_NAT).astype(np.int64)
        self.cells[label] += weight * _binned(cells, confidence, right, _CELLS)
        if self.positive.size:
            probability, is_positive = np.where(choice == 1, confidence, 1 - confidence), decided.truth == 1
            self.positive[row, label] = _binned(equal_width(probability, bins), probability, is_positive, bins)
            mirrored = _CELLS + np.where(choice == 1, cells, -1 - cells)
            self.positive_cells[label] += weight * _binned(mirrored, probability, is_positive, 2 * _CELLS)
            called = (logits[1] - logits[0]).numpy() >= log_odds(self.threshold or USUAL_THRESHOLD)
            self.called[row] = (called & is_positive).sum(), called.sum()
        return decided

    def compare(self, own: Decided, reference: Decided) -> None:
        cells = ((own.confidence - reference.confidence + 1) * (CHANGE_CELLS // 2) + 0.5).astype(np.int64)
        self.changes += np.bincount(cells, minlength=CHANGE_CELLS)
        changed = np.flatnonzero(own.choice != reference.choice)
        now, before = (int((each.choice[changed] == each.truth[changed]).sum()) for each in (own, reference))
        self.decisions += len(changed), now, before

    def add_other_ranks(self) -> None:
        for name, sums in vars(self).items():
            if isinstance(sums, np.ndarray) and sums.size:
                setattr(self, name, ranks.total(torch.from_numpy(sums)).numpy())

    def _add_block(self, row: int, label: int, logits: Tensor, truth: Tensor, weight: float) -> tuple[Floats, Integers]:
        classes, bins = self.classwise.shape[1:]
        shifted = logits - logits.amax(0)
        shortfall = shifted.gather(0, truth[None])[0]
        # Several times faster than argmax along this axis. A tie goes to the first class.
        choice = classes - shifted.sign().add_(1).mul_(torch.arange(classes, 0, -1)[:, None]).amax(0).long()
        total = shifted.clamp_(min=-80).exp_().sum(0)
        probabilities = shifted.mul_(total.reciprocal())
        own = probabilities.gather(0, truth[None])[0].double()
        # A probability lies past the first bin for a few classes at most, so only those are binned one by one.
        flat = probabilities.contiguous().numpy().ravel()
        likely = np.flatnonzero(flat >= 1 / bins)
        cells = likely // len(truth) * bins + equal_width(flat[likely], bins)
        gaps = np.bincount(cells, flat[likely], classes * bins).reshape(classes, bins).astype(np.float64)
        gaps[:, 0] += probabilities.sum(1).numpy() - gaps.sum(1)
        own_cells = truth.numpy() * bins + equal_width(own.numpy().astype(flat.dtype), bins)
        self.classwise[label] += weight * (
            gaps - np.bincount(own_cells, minlength=classes * bins).reshape(classes, bins)
        )
        brier = (probabilities.square_().sum(0) - 2 * own + 1).sum() / (2 if classes == 2 else 1)
        self.losses[row] += float((total.double().log() - shortfall).sum()), float(brier)
        return total.double().reciprocal_().numpy(), choice.numpy()


def _binned(places: Integers, confidence: Floats, hits: np.ndarray, count: int) -> Floats:
    sizes = np.bincount(2 * places + hits, minlength=2 * count).reshape(count, 2)
    return np.stack([sizes.sum(1), np.bincount(places, confidence, count), sizes[:, 1]], 1)
