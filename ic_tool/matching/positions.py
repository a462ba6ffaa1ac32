"""Many decisions a row. A fit sees a weighted sample of them, and figures are taken over all."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from ic_tool.backends.batches import count_rows
from ic_tool.backends.positions import PositionOutputs
from ic_tool.core import ranks
from ic_tool.core.errors import InputError
from ic_tool.core.features import Features
from ic_tool.core.predictions import Predictions
from ic_tool.core.preprocessing import Inputs
from ic_tool.core.progress import silent
from ic_tool.data.rows import Rows
from ic_tool.data.splits import sample
from ic_tool.features.samples import cached_sample
from ic_tool.matching.growing import Columns, Growing, of_all_ranks
from ic_tool.matching.labelled_row import LabelledRow, kinds_of
from ic_tool.matching.matcher import Block, Matcher, Measuring, Request
from ic_tool.matching.neighbours import groups_of, scenes_in
from ic_tool.matching.sampling import sample_positions
from ic_tool.matching.tally import require_labels, tally, units_of
from ic_tool.metrics.values import WorstRow
from ic_tool.tasks.position_labels import position_targets
from ic_tool.tasks.table import task_of

Result = TypeVar("Result")
_MOST_POSITIONS, _MOST_FEATURES = 2**16, 2**26
_MOST_MEANS = 32  # of a row's logits, to compare it with its neighbours
_FEWEST_A_ROW = 16  # with more rows than that allows, a sample of them is run


class Batch(NamedTuple):
    inputs: Inputs
    rows: Sequence[LabelledRow]
    start: int  # the number of its first row


class PositionMatcher(Matcher):
    @abstractmethod
    def row(self, inputs: Inputs, number: int, place: str, labels: Tensor | None) -> LabelledRow:
        """One of a batch."""

    @property
    def is_softmax(self) -> bool:
        return task_of(self.labelling).loss.ignores_shift

    def capture(self, rows: Rows, description: str, *, sharded: bool) -> Features:
        positions = max(min(_MOST_POSITIONS, _MOST_FEATURES // self.capturer.backend.head.width), _FEWEST_A_ROW)
        if len(run := sample(rows, positions // _FEWEST_A_ROW, self.seed)) < len(rows):
            self.capturer.messages.note(f"{description}: the fit's positions come from {len(run):,} of them.")
        recipe = [getattr(self, each.name) for each in fields(self) if each.init and each.name != "capturer"]
        draw = partial(self._sample, run, description, positions / len(run))
        drawn = of_all_ranks(cached_sample(self.capturer, run, repr(recipe), positions + 2 * len(run), draw))
        require_labels(rows, len(owners := drawn["owners"]))
        is_sample = len(run) < len(rows) or bool((drawn["weights"] != 1).any())
        weights = units_of(run, owners, drawn["weights"] if is_sample else None)["weights"]
        features = Features.of(drawn["features"], self.labelling.in_model_units(drawn["targets"]))
        features = replace(features, labels=drawn["targets"], weights=weights, owners=owners, is_sample=is_sample)
        if sharded:
            return features
        scenes = (
            scenes_in(drawn["means"][owners.diff(prepend=owners[:1] - 1) > 0])
            if run.group_ids is None and run.times is None
            else None
        )
        groups, times = (
            groups_of(run, in_runs=scenes is not None)[owners],
            None if run.times is None else run.times[owners],
        )
        firsts = torch.full((len(run),), len(owners)).scatter_reduce(0, groups, torch.arange(len(owners)), "amin")
        return replace(features, groups=firsts[groups], times=times, scenes=scenes)

    def blocks(self, rows: Rows, requests: Sequence[Request], description: str, *, keep: bool) -> Iterator[Block]:
        with_head = self.capturer.backend.with_head
        plain = {each: each.head and with_head(each.head)[0] for each in requests if not each.passes}

        def under_each_head(outputs: PositionOutputs, numbers: Sequence[int]) -> list[list[Tensor]]:
            logits = [outputs.logits(head) for head in plain.values()]
            return [[self._whole(batch.rows[number], each[at]) for each in logits] for at, number in enumerate(numbers)]

        def with_dropout(done: int) -> Tensor:
            def own(outputs: PositionOutputs, numbers: Sequence[int]) -> list[Tensor]:
                return [self._whole(batch.rows[n], each) for n, each in zip(numbers, outputs.logits(), strict=False)]

            return torch.cat(
                [each.T for each in self._each(batch, own, self.seed + 1_000_003 * done + 1009 * batch.start)], 1
            ).T

        for batch in self.batches(rows, description):
            sizes = [len(row.labelled) for row in batch.rows]
            means = {each: mean.split(sizes) for each, mean in self._mean_of_passes(with_dropout, requests).items()}
            logits = self._each(batch, under_each_head) if plain else [[]] * len(sizes)
            for number, row in enumerate(batch.rows):
                found = dict(zip(plain, logits[number], strict=True)) | {key: own[number] for key, own in means.items()}
                outputs = [self.labelling.in_data_units(found[each]) for each in requests]
                yield Block(outputs, row.targets, row.labelled, row.place, row.pictures)

    def collect(
        self, rows: Rows, blocks: Iterable[Block], measuring: Measuring
    ) -> tuple[list[Predictions], tuple[WorstRow, ...]]:
        return tally(rows, blocks, self.labelling, measuring, self.seed)

    def batches(self, rows: Rows, description: str, *, shared: bool = True) -> Iterator[Batch]:
        """This rank's, if the rows are `shared` among the ranks."""
        mine = ranks.share(len(rows)) if shared else range(len(rows))
        own, start = rows.take(torch.arange(mine.start, mine.stop)), mine.start
        labels: Iterator[tuple[str, Tensor | None]] = ((own.place(each), None) for each in range(len(own)))
        if rows.sources[0].is_labelled:
            maps = own.label_maps(self.capturer.preprocessing.images)
            labels = ((place, position_targets(place, values, self.labelling)) for place, values in maps)
        with (self.capturer.progress if description else silent)(description, len(own)) as advance:
            for inputs in self.capturer.batches(own):
                batch = [self.row(inputs, at, *each) for at, each in enumerate(islice(labels, count_rows(inputs)))]
                yield Batch(inputs, batch, start)
                start += len(batch)
                advance(len(batch))

    def _each(
        self, batch: Batch, use: Callable[[PositionOutputs, Sequence[int]], Sequence[Result]], seed: int | None = None
    ) -> list[Result]:
        """What `use` makes of each row, in order. The model may run them in another. A seed turns dropout on."""
        results: dict[int, Result] = {}
        for numbers, outputs in self.capturer.backend.at_positions(batch.inputs, seed):
            results.update(zip(numbers.tolist(), use(outputs, numbers.tolist()), strict=True))
        return [results[number] for number in range(len(batch.rows))]

    def _sample(self, rows: Rows, description: str, count: float, batches: int | None) -> Columns:
        """From so many batches, or from all."""
        drawn, task, dtype = Growing(), task_of(self.labelling), self.capturer.backend.feature_dtype
        by_loss = task.has_classes and rows.sources[0].is_labelled

        def choose(row: LabelledRow, logits: Tensor, number: int) -> tuple[Tensor, Tensor]:
            def losses(points: Tensor) -> Tensor:
                return task.nll(row.at(logits, points).cpu().double(), row.targets[points])

            self._require_finite(row, logits)
            kinds = kinds_of(row.targets, has_classes=by_loss)
            return sample_positions(kinds, row.labelled, count, self.seed + number, losses if by_loss else None)

        def draw(outputs: PositionOutputs, numbers: Sequence[int]) -> list[Columns]:
            own, logits = [batch.rows[number] for number in numbers], outputs.logits()
            means = logits.flatten(2).float().mean(2)[:, :_MOST_MEANS].cpu()
            chosen = [choose(row, each, batch.start + n) for row, each, n in zip(own, logits, numbers, strict=False)]

            def pick(values: Tensor) -> Tensor:
                return torch.cat(
                    [row.at(each, points) for row, each, (points, _) in zip(own, values, chosen, strict=False)]
                )

            features = outputs.features(pick).to(dtype).split([len(points) for points, _ in chosen])
            return [
                {
                    "features": each,
                    "targets": row.targets[points],
                    "weights": weights,
                    "means": mean.expand(len(each), -1),
                }
                for row, each, (points, weights), mean in zip(own, features, chosen, means, strict=False)
            ]

        for batch in islice(self.batches(rows, "" if batches else description), batches):
            for number, columns in enumerate(self._each(batch, draw), batch.start):
                drawn.add(number, columns)
        return drawn.columns()

    def _whole(self, row: LabelledRow, logits: Tensor) -> Tensor:
        """(positions, outputs), on the CPU. Each output's values lie together, which suits sums over few classes."""
        self._require_finite(row, logits)
        return row.whole(logits.to(self.capturer.backend.feature_dtype)).cpu().contiguous().T

    def _require_finite(self, row: LabelledRow, logits: Tensor) -> None:
        if not (logits.sum().isfinite() or logits.isfinite().all()):
            raise InputError(
                f"{row.place}: {self.capturer.backend.name} gives NaN or infinity for this row. Fix or remove the "
                "row; if every row fails, check the weights and the preprocessing."
            )
