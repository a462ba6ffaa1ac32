"""One pass over the rows that are reported on, for every predictor at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from ic_tool.backends.positions import PositionOutputs
from ic_tool.core import ranks
from ic_tool.core.errors import InputError
from ic_tool.core.head import Head
from ic_tool.core.predictions import Predictions
from ic_tool.data.rows import Rows
from ic_tool.metrics.position_sums import Decided, PositionSums
from ic_tool.metrics.results import reference_place
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.measure import Entry
from ic_tool.pipeline.positions.alignment import LabelledRow
from ic_tool.pipeline.positions.drawn import Drawn
from ic_tool.pipeline.positions.predictor import Numbered, PositionPredictor, evenly, require_labels
from ic_tool.pipeline.positions.worst_rows import WorstRows
from ic_tool.pipeline.predictor import Predictor
from ic_tool.tasks.position_labels import IGNORED
from ic_tool.tasks.table import task_of

_CHECKED_POSITIONS = 10_000


@dataclass(frozen=True, eq=False)
class Member:
    """One run of one model."""

    predictor: Predictor
    head: Head | None = None  # as stored; None for its own
    dropout_pass: int | None = None


@dataclass(frozen=True, eq=False)
class Mixture:
    name: str
    role: str
    members: Sequence[Member]
    threshold: float | None = None


def stream(context: Context, rows: Rows, mixtures: Sequence[Mixture]) -> list[Entry]:
    """Each entry has sums over all positions, and as its predictions a sample of them, which is the same for all."""
    first = mixtures[0].members[0].predictor
    assert isinstance(first, PositionPredictor)
    task, outputs, weights = task_of(first.labelling), first.backend.head.outputs, rows.weights
    shape = (1, outputs) if task.loss.ignores_shift else (outputs, 2)
    sums = [PositionSums(len(rows), *shape, context.bins, each.threshold) for each in mixtures]
    anchor, worst, drawn = reference_place([each.role for each in mixtures]), WorstRows(context.examples), Drawn()
    for number, (row, logits) in enumerate(_in_step(rows, mixtures), ranks.share(len(rows)).start):
        weight, targets = 1.0 if weights is None else float(weights[number]), row.targets.flatten(1)
        reference = _add(sums[anchor], number, logits[anchor], targets, weight)
        for own, values in zip(sums, logits, strict=True):
            if own is not sums[anchor]:
                for pair in zip(_add(own, number, values, targets, weight), reference, strict=True):
                    own.compare(*pair)
        size, _, right = sums[-1].bins[number].sum(axis=(0, 1))
        if size:
            worst.consider(row, logits[-1], sums[-1].losses[number, 0] / size, right / size)
        points = evenly(targets, _CHECKED_POSITIONS / len(rows), context.seed + number)
        worth = torch.full((len(points),), weight * size / max(len(points), 1), dtype=torch.float64)
        drawn.add(first.targets_at(targets, points), worth, *(each[:, points].T.double() for each in logits))
    for each in sums:
        each.add_other_ranks()
    (truth, worth, *samples), _ = drawn.of_all_ranks()
    require_labels(rows, len(truth))
    entries = [
        Entry(
            each.name,
            each.role,
            Predictions(first.labelling.task, sample, truth, None, worth, threshold=each.threshold),
            own,
        )
        for each, sample, own in zip(mixtures, samples, sums, strict=True)
    ]
    return [*entries[:-1], replace(entries[-1], worst_rows=worst.of_all_ranks())]


def _add(sums: PositionSums, row: int, logits: Tensor, targets: Tensor, weight: float) -> list[Decided]:
    decided = []
    for label, truth in enumerate(targets):
        own = logits if len(logits) > len(targets) else F.pad(logits[label, None], (0, 0, 1, 0))
        if truth.min() < 0:
            labelled = (truth >= 0).nonzero()[:, 0]
            own, truth = own.gather(1, labelled.expand(len(own), -1)), truth[labelled]
        if len(truth):
            decided.append(sums.add(row, label, own, truth, weight))
    return decided


def _in_step(rows: Rows, mixtures: Sequence[Mixture]) -> Iterator[tuple[LabelledRow, list[Tensor]]]:
    """Each row, with each mixture's logits. A model runs once for all of its heads."""
    runs: dict[tuple[int, int | None], list[Member]] = {}
    for member in dict.fromkeys(member for each in mixtures for member in each.members):
        runs.setdefault((id(member.predictor), member.dropout_pass), []).append(member)
    streams = [_run(rows, members, None if place else "Measuring") for place, members in enumerate(runs.values())]
    task = task_of(mixtures[0].members[0].predictor.labelling)
    for results in zip(*streams, strict=True):
        (row, _), logits = results[0], {member: each for _, own in results for member, each in own.items()}
        for other, _ in results[1:]:
            if other.targets.shape != row.targets.shape:
                raise InputError(f"{row.place}: the models see different parts of it. Give them all the same --crop.")
            row = replace(row, targets=row.targets.where(other.targets >= 0, IGNORED))  # one may cut words sooner
        mixed = []
        for mixture in mixtures:
            mean = logits[mixture.members[0]]
            for count, member in enumerate(mixture.members[1:], 2):
                mean = task.mix(mean.T, logits[member].T, count).T.contiguous()
            mixed.append(mean)
        yield row, mixed


def _run(
    rows: Rows, members: Sequence[Member], description: str | None
) -> Iterator[tuple[LabelledRow, dict[Member, Tensor]]]:
    predictor = members[0].predictor
    assert isinstance(predictor, PositionPredictor)

    def under_each_head(
        outputs: PositionOutputs, batch: Numbered
    ) -> Iterator[tuple[LabelledRow, dict[Member, Tensor]]]:
        logits = {member: outputs.logits(member.head) for member in members}
        for place, (_, row) in enumerate(batch):
            yield row, {member: predictor.logits_of(row, each[place]) for member, each in logits.items()}

    return predictor.by_row(rows, description, under_each_head, members[0].dropout_pass)
