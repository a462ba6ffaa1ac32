"""The many decisions of one image, reduced to a few hundred records from which every sum follows exactly.

Decisions are pooled if they have the same label, the same choice and the same bin of confidence.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from ic_tool.core.choices import Task
from ic_tool.core.predictions import Pooled, Predictions
from ic_tool.metrics.bins import equal_width
from ic_tool.metrics.evidence import CHANGES, changes_between
from ic_tool.metrics.outcomes import Outcomes
from ic_tool.metrics.positive_class import USUAL_THRESHOLD, called_positive

Reduce: TypeAlias = Callable[[Tensor, Tensor], tuple[Tensor, ...]]
_MEANS = ("loss", "brier", "confidence", "correct")
_BLOCK_LOGITS = 2**18  # stays in the processor's cache


def hard_labels(targets: Tensor) -> Tensor:
    return targets.argmax(1) if targets.ndim > 1 else targets


def pool_classes(
    reduce: Reduce, variants: Sequence[Predictions], labelled: Tensor, anchor: int, bins: int
) -> list[dict[str, Tensor]]:
    """As `TaskDefinition.pool`."""
    targets, is_softmax = variants[0].targets, variants[0].task is Task.MULTICLASS
    sums: list[list[dict[str, NDArray[Any]]]] = [[] for _ in variants]
    for label in range(1 if is_softmax else targets.shape[1]):
        own = [each if is_softmax else each.column(label) for each in variants]
        known = np.flatnonzero(labelled if is_softmax else labelled & ~targets[:, label].isnan())
        decided = [_decided(reduce, each, known) for each in own]
        for place, (rows, outcomes) in enumerate(zip(own, decided, strict=True)):
            sums[place].append(_sums(rows, known, outcomes, None if place == anchor else decided[anchor], bins))
    return [_records(each, variants[0]) for each in sums]


def pooled_outcomes(rows: Pooled) -> Outcomes:
    loss, brier, confidence, correct, choice = (rows.means[name].T.numpy() for name in (*_MEANS, "choice"))
    known = rows.means["known"].T.numpy() if "known" in rows.means else None
    outcomes = Outcomes(loss[0], brier[0], confidence, correct, choice, known)
    return replace(outcomes, loss=outcomes.by_row(loss, rows), brier=outcomes.by_row(brier, rows))


def _decided(reduce: Reduce, rows: Predictions, known: NDArray[np.intp]) -> Outcomes:
    """Of one label, with flat arrays."""
    outputs, step = rows.outputs, max(1, _BLOCK_LOGITS // rows.outputs.shape[1])
    outputs = outputs.double() if rows.targets.is_floating_point() or outputs.shape[1] <= 2 else outputs
    parts = [reduce(*block) for block in zip(outputs.split(step), rows.targets.split(step), strict=True)]
    columns = (torch.cat(each, -1).numpy().ravel() for each in zip(*parts, strict=True))
    loss, brier, confidence, correct, choice = (each if len(known) == len(each) else each[known] for each in columns)
    return Outcomes(loss, brier, confidence.astype(np.float64, copy=False), correct, choice)


def _sums(
    rows: Predictions, known: NDArray[np.intp], outcomes: Outcomes, reference: Outcomes | None, bins: int
) -> dict[str, NDArray[Any]]:
    """Each has a place for every kind of decision."""
    classes, values = max(rows.outputs.shape[1], 2), {name: getattr(outcomes, name) for name in _MEANS}
    choice, cells = outcomes.choice.astype(np.int64, copy=False), bins
    cell = equal_width(outcomes.confidence, bins)
    if classes > 2:
        truth = hard_labels(rows.targets).numpy()[known]
    else:  # the positive class's bins differ at their edges, and a threshold may lie within one
        values["positive"] = (rows.targets if rows.targets.ndim == 1 else rows.targets[:, -1]).numpy()[known]
        margin = F.pad(rows.outputs.double(), (2 - rows.outputs.shape[1], 0)).diff(dim=1)[:, 0].numpy()[known]
        own_bin = equal_width(np.where(choice, outcomes.confidence, 1 - outcomes.confidence), bins)
        called = called_positive(margin, rows.threshold or USUAL_THRESHOLD)
        truth, cell, cells = (values["positive"] > 0.5).astype(np.int64), 4 * cell + 2 * called + own_bin % 2, 4 * bins
    kind, kinds = (truth * classes + choice) * cells + cell, classes**2 * cells
    sums = {name: np.bincount(kind, each, kinds) for name, each in values.items()}
    if reference is not None:
        changes = changes_between(outcomes, reference)
        sums |= {name: np.bincount(kind[each], minlength=kinds) for name, each in zip(CHANGES, changes, strict=True)}
    return sums | {"counts": np.bincount(kind, minlength=kinds)}


def _records(by_label: Sequence[dict[str, NDArray[Any]]], like: Predictions) -> dict[str, Tensor]:
    kinds = np.flatnonzero(sum(each["counts"] for each in by_label))
    sums = {name: torch.from_numpy(np.stack([each[name][kinds] for each in by_label], 1)) for name in by_label[0]}
    counts, outputs = sums.pop("counts").double(), like.outputs.shape[1]
    classes = max(outputs, 2) if like.task is Task.MULTICLASS else 2
    pair = torch.from_numpy(kinds // (len(by_label[0]["counts"]) // classes**2))
    records = {name: each.int() if name in CHANGES else each / counts.clamp(min=1) for name, each in sums.items()}
    records |= {"counts": counts.mean(1), "choice": (pair % classes).int()[:, None].expand_as(counts)}
    records |= {"known": counts / counts.mean(1, keepdim=True)} if len(by_label) > 1 else {}
    if classes > 2:
        return records | {"outputs": counts[:, :0], "targets": pair // classes}
    positive, odds = records.pop("positive"), records["confidence"].clamp(min=0.5).logit()
    margins = odds.where(records["choice"] > 0, -odds)
    if like.task is not Task.MULTICLASS:
        return records | {"outputs": margins, "targets": positive.where(counts > 0, torch.nan)}
    targets = pair // classes if like.targets.ndim == 1 else torch.cat([1 - positive, positive], 1)
    return records | {"outputs": F.pad(margins, (1, 0)), "targets": targets}
