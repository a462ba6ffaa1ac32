"""Keeping the decisions of each image or sentence: all of them if they are few, else pooled, beside a sample."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ic_tool.core import ranks
from ic_tool.core.errors import InputError
from ic_tool.core.predictions import Labelling, Pooled, Predictions
from ic_tool.data.rows import Rows
from ic_tool.matching.growing import Columns, Growing, of_all_ranks
from ic_tool.matching.labelled_row import kinds_of
from ic_tool.matching.matcher import Block, Measuring
from ic_tool.matching.sampling import sample_positions
from ic_tool.matching.worst_rows import worst
from ic_tool.metrics.values import WorstRow
from ic_tool.tasks.table import task_of

MOST_DECISIONS, _MOST_LOGITS = 2**17, 2**22  # that are kept one by one
_FEWEST_A_ROW = 16


def tally(
    rows: Rows, blocks: Iterable[Block], labelling: Labelling, measuring: Measuring, seed: int
) -> tuple[list[Predictions], tuple[WorstRow, ...]]:
    """As `Matcher.collect`, with a block for each of this rank's rows."""
    task, most = task_of(labelling), min(MOST_DECISIONS, _MOST_LOGITS // len(labelling.names))
    made = partial(Predictions, labelling.task, loss=labelling.loss)
    kept, pools, worst_rows = Growing(), [Growing() for _ in measuring.thresholds], list[WorstRow]()
    quota, spare, whole = max(most / len(rows), _FEWEST_A_ROW), most / 4, list[int]()

    def pool(number: int, outputs: Sequence[Tensor], targets: Tensor, labelled: Tensor) -> None:
        variants = [made(each, targets, threshold=at) for each, at in zip(outputs, measuring.thresholds, strict=True)]
        for own, records in zip(pools, task.pool(variants, labelled, measuring.anchor, measuring.bins), strict=True):
            own.add(number, records)

    for number, block in enumerate(blocks, ranks.share(len(rows)).start):
        assert block.labelled is not None
        size, kinds = int(block.labelled.sum()), kinds_of(block.targets, has_classes=task.has_classes)
        points, weights = sample_positions(
            kinds, block.labelled, size if size <= quota + spare else quota, seed + number
        )
        spare += quota - len(points)  # long sentences use what short ones leave
        outputs = {str(place): each[points].double() for place, each in enumerate(block.outputs)}
        kept.add(number, {"targets": block.targets[points], "weights": weights, **outputs})
        if len(points) < size:
            pool(number, block.outputs, block.targets, block.labelled)
        elif size:
            whole.append(number)
        if measuring.examples and size and task.has_classes and not (block.targets.double().frac() > 0).any():
            worst_rows = _with_row(worst_rows, block, made(block.outputs[-1], block.targets), measuring)

    sample = of_all_ranks(own := kept.columns())
    require_labels(rows, len(sample["owners"]))
    is_sample, names = bool((sample["weights"] != 1).any()), [*map(str, range(len(pools)))]
    units = units_of(rows, sample["owners"], sample["weights"] if is_sample else None)
    found = [
        made(sample[name], sample["targets"], threshold=threshold, is_sample=is_sample, **units)
        for name, threshold in zip(names, measuring.thresholds, strict=True)
    ]
    if is_sample:
        for number in whole:
            span = slice(*torch.searchsorted(own["owners"], torch.tensor([number, number + 1])).tolist())
            pool(number, [own[name][span] for name in names], own["targets"][span], own["weights"][span] > 0)
        found = [
            _pooled(rows, of_all_ranks(records.columns()), each) for records, each in zip(pools, found, strict=True)
        ]
    return found, tuple(worst((row for each in ranks.gather(worst_rows) for row in each), measuring.examples))


def require_labels(rows: Rows, positions: int) -> None:
    if not positions:
        raise InputError(
            f"{rows.sources[0].name}: every label of {len(rows):,} rows is ignored. Check the labels.", "ignore"
        )


def units_of(rows: Rows, owners: Tensor, weights: Tensor | None) -> dict[str, Any]:
    if rows.weights is not None:
        weights = rows.weights[owners] * (1 if weights is None else weights)
    return {"owners": owners, "groups": owners if rows.groups is None else rows.groups[owners], "weights": weights}


def _pooled(rows: Rows, records: Columns, sample: Predictions) -> Pooled:
    order = records["owners"].argsort(stable=True)
    means = {name: each[order] for name, each in records.items()}
    outputs, targets, counts, owners = (means.pop(name) for name in ("outputs", "targets", "counts", "owners"))
    shared: dict[str, Any] = {"loss": sample.loss, "threshold": sample.threshold, **units_of(rows, owners, counts)}
    return Pooled(sample.task, outputs, targets, counts=counts, means=means, sample=sample, **shared)


def _with_row(so_far: list[WorstRow], block: Block, last: Predictions, measuring: Measuring) -> list[WorstRow]:
    assert block.labelled is not None
    figures = task_of(last).headline(replace(own := last.take(block.labelled), outputs=own.outputs.double()), 1)
    is_among = len(so_far) < measuring.examples or figures["nll"] > so_far[-1].loss
    if not (pictures := block.draw(last.outputs) if is_among and block.draw else ()):
        return so_far
    return worst([*so_far, WorstRow(block.place, figures["nll"], figures["accuracy"], pictures)], measuring.examples)
