"""A predictor whose features are a weighted sample of its rows' positions."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, TypeAlias, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor

from ic_tool.backends.batches import count_rows, input_tensors
from ic_tool.backends.positions import PositionOutputs
from ic_tool.core import ranks
from ic_tool.core.errors import InputError, listing
from ic_tool.core.features import Features
from ic_tool.core.head import Head
from ic_tool.core.predictions import Predictions
from ic_tool.core.preprocessing import FIRST_PIECES, Inputs, by_key
from ic_tool.core.progress import silent
from ic_tool.data.pixels import cropped_mask
from ic_tool.data.rows import Rows
from ic_tool.data.splits import sample
from ic_tool.pipeline.positions.alignment import LabelledRow
from ic_tool.pipeline.positions.drawn import Drawn
from ic_tool.pipeline.positions.sampling import sample_positions, systematic_sample
from ic_tool.pipeline.predictor import Predictor
from ic_tool.tasks.position_labels import IGNORED, position_targets
from ic_tool.tasks.table import task_of

Result = TypeVar("Result")
Numbered: TypeAlias = Sequence[tuple[int, LabelledRow]]
Use: TypeAlias = Callable[[PositionOutputs, Numbered], Iterator[Result]]
_MOST_POSITIONS, _MOST_FEATURES = 2**16, 2**26
_FEWEST_A_ROW = 16  # with more rows than that allows, a sample of them is run
_FEWEST_RUNS = 10
_MOST_CHECKED = 10_000


@dataclass(frozen=True)
class PositionPredictor(Predictor):
    def features(self, rows: Rows, description: str, *, sharded: bool = False, grouped: bool = True) -> Features:
        positions = max(min(_MOST_POSITIONS, _MOST_FEATURES // self.backend.head.width), _FEWEST_A_ROW)
        if len(run := sample(rows, positions // _FEWEST_A_ROW, self.seed)) < len(rows):
            self.capturer.messages.note(f"{description}: the fit's positions come from {len(run):,} of them.")
        drawn = Drawn()
        for columns in self.by_row(run, description, partial(self._draw, positions / len(run))):
            drawn.add(*columns)
        (features, targets, weights), lengths = drawn.of_all_ranks()
        owners = torch.arange(len(run)).repeat_interleave(torch.tensor(lengths))
        require_labels(rows, len(owners))
        groups = _groups(run)[owners]
        firsts = torch.full((len(run),), len(owners)).scatter_reduce(0, groups, torch.arange(len(owners)), "amin")
        return replace(
            Features.of(features, targets),
            groups=firsts[groups],
            weights=weights if run.weights is None else weights * run.weights[owners],
            times=None if run.times is None else run.times[owners],
            images=len(run),
        )

    def predictions(self, rows: Rows, features: Features, head: Head | None = None) -> Predictions:
        parts = [((head or self.backend.head).logits(chunk.features), chunk.targets) for chunk in features]
        outputs, targets = map(torch.cat, zip(*parts, strict=True))
        return Predictions(
            self.labelling.task, outputs, targets, features.groups, features.weights, threshold=self.threshold
        )

    def typical(self, predictions: Predictions) -> Predictions:
        assert predictions.weights is not None
        chances = predictions.weights * min(len(predictions), _MOST_CHECKED) / predictions.weights.sum()
        return replace(predictions.take(systematic_sample(chances, self.seed)), weights=None)

    def row_losses(self, rows: Rows, description: str, features: Features | None = None) -> Tensor:
        def sampled(outputs: PositionOutputs, batch: Numbered) -> Iterator[Tensor]:
            for (number, row), logits in zip(batch, outputs.logits().cpu(), strict=False):
                points = evenly(row.targets, 256, number)
                yield torch.column_stack(
                    [self.logits_of(row, logits)[:, points].T, self.targets_at(row.targets, points)]
                )

        drawn = Drawn()
        for each in self.by_row(rows, description, sampled):
            drawn.add(each.double())
        (both,), lengths = drawn.of_all_ranks()
        outputs, targets = both.tensor_split([self.backend.head.outputs], 1)
        task = task_of(self.labelling)
        targets = targets[:, 0].long() if task.loss.ignores_shift else targets
        values = task.tempered_losses(Predictions(self.labelling.task, outputs, targets))
        return torch.stack([each.mean().nan_to_num() for each in values.split(lengths)])

    def targets_at(self, targets: Tensor, points: Tensor) -> Tensor:
        """As Predictions holds them."""
        chosen = targets.flatten(1)[:, points]
        if task_of(self.labelling).loss.ignores_shift:
            return chosen[0]
        return chosen.T.double().where(chosen.T >= 0, torch.nan)

    def by_row(
        self, rows: Rows, description: str | None, use: Use[Result], dropout_pass: int | None = None
    ) -> Iterator[Result]:
        """What `use` makes of each of this rank's rows, in order."""
        mine = ranks.share(len(rows))
        own, done = rows.take(torch.arange(mine.start, mine.stop)), mine.start
        maps = own.label_maps(self.capturer.preprocessing.images)
        cut: list[str] = []  # the place of each word that is
        with (self.capturer.progress if description else silent)(description or "", len(own)) as advance:
            for inputs in self.capturer.batches(own):
                batch = [
                    self._labelled(inputs, place, *each) for place, each in enumerate(islice(maps, count_rows(inputs)))
                ]
                for row in batch:
                    cut += [row.place] * (0 if row.first_pieces is None else int((row.first_pieces < 0).sum()))
                seed = None if dropout_pass is None else self.seed + 1_000_003 * dropout_pass + 1009 * done
                results: dict[int, Result] = {}
                for places, outputs in self.backend.at_positions(inputs, seed):
                    numbered = [(done + place, batch[place]) for place in places.tolist()]
                    results.update(zip(places.tolist(), use(outputs, numbered), strict=True))
                    advance(len(places))
                done += len(batch)
                yield from (results.pop(place) for place in range(len(batch)))
        if tokenizer := self.capturer.preprocessing.tokenizer:
            self._note_cut_words([each for own in ranks.gather(cut) for each in own], tokenizer.max_length)

    def _note_cut_words(self, places: Sequence[str], length: int) -> None:
        if places:
            self.capturer.messages.note(
                f"{listing([*dict.fromkeys(places)], 2)}: {len(places):,} words lie past the maximum length of "
                f"{length:,} tokens, or have no token, and are left out. Split those sentences, or raise --max-length."
            )

    def _labelled(self, inputs: Inputs, row: int, place: str, values: NDArray[Any]) -> LabelledRow:
        targets, images = position_targets(place, values, self.labelling), self.capturer.preprocessing.images
        targets, pieces = cropped_mask(place, targets, images) if images else targets, by_key(inputs).get(FIRST_PIECES)
        if pieces is not None:
            pieces = pieces[row, : targets.shape[1]]
            targets = targets.where(pieces >= 0, IGNORED)
        return LabelledRow(place, targets, input_tensors(inputs)[0][row], bool(images and images.resize), pieces)

    def _draw(self, count: float, outputs: PositionOutputs, batch: Numbered) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        rows, chosen = [row for _, row in batch], []
        for (number, row), logits in zip(batch, outputs.logits(), strict=False):
            chosen.append(
                sample_positions(self.logits_of(row, logits), row.targets.flatten(1), count, self.seed + number)
            )

        def pick(values: Tensor) -> Tensor:
            return torch.cat([row.at(own, points) for row, own, (points, _) in zip(rows, values, chosen, strict=False)])

        features = outputs.features(pick).to(self.backend.feature_dtype).split([len(points) for points, _ in chosen])
        for row, own, (points, weights) in zip(rows, features, chosen, strict=True):
            yield own, self.targets_at(row.targets, points), weights

    def logits_of(self, row: LabelledRow, logits: Tensor) -> Tensor:
        """(outputs, positions), on the CPU."""
        values = row.whole(logits.to(self.backend.feature_dtype)).cpu().contiguous()
        if not values.sum().isfinite():
            raise InputError(
                f"{row.place}: {self.name} gives NaN or infinity for this row. Fix or remove the row; if every row "
                "fails, check the weights and the preprocessing."
            )
        return values


def _groups(rows: Rows) -> Tensor:
    """Unless the user has said which rows belong together, neighbours do: often they are frames of one video, slices
    of one scan or sentences of one document, and folds that mixed them would favour a refit that learns the scene.
    """
    if rows.groups is not None and (rows.group_ids is not None or rows.times is not None):
        return rows.groups
    runs = torch.arange(len(rows)) * min(len(rows), max(_FEWEST_RUNS, math.isqrt(len(rows)))) // len(rows)
    return runs if rows.copies is None else runs[rows.copies]


def evenly(targets: Tensor, count: float, seed: int) -> Tensor:
    """About so many of a row's labelled positions, each as likely as any other."""
    labelled = (targets.flatten(1) >= 0).any(0).nonzero()[:, 0]
    if len(labelled) <= count:
        return labelled
    return labelled[torch.randint(len(labelled), (max(1, int(count)),), generator=torch.Generator().manual_seed(seed))]


def require_labels(rows: Rows, positions: int) -> None:
    if not positions:
        raise InputError(
            f"{rows.sources[0].name}: every label of {len(rows):,} rows is ignored. Check the labels, and --ignore."
        )
