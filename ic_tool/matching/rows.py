"""One decision a row."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ic_tool.core import ranks
from ic_tool.core.features import Features
from ic_tool.core.predictions import Predictions
from ic_tool.data.rows import Rows
from ic_tool.features.capture import refuse_non_finite
from ic_tool.matching.matcher import Block, Matcher, Measuring, Request
from ic_tool.metrics.values import WorstRow


class RowMatcher(Matcher):
    def capture(self, rows: Rows, description: str, *, sharded: bool) -> Features:
        labels = self.targets(rows)
        features = self.capturer.capture(rows, self.labelling.in_model_units(labels), description, sharded=sharded)
        features = replace(features, weights=rows.weights, labels=labels)
        return features if sharded else replace(features, groups=rows.groups, times=rows.times)

    def blocks(self, rows: Rows, requests: Sequence[Request], description: str, *, keep: bool) -> Iterator[Block]:
        found, backend = self._with_dropout(rows, requests), self.capturer.backend
        if plain := [each for each in requests if not each.passes]:
            features = self.features(rows, description, keep=keep)
        for request in plain:
            head, own = request.head or backend.head, features
            if request.head and request.as_stored:
                head, rounded = backend.with_head(head)
                if rounded:
                    own = replace(self, capturer=replace(self.capturer, backend=rounded)).features(rows, "Rounded head")
            found[request] = self.predictions(own, head).outputs
        for outputs in found.values():
            refuse_non_finite(backend.name, outputs, rows)
        yield Block([found[each] for each in requests], self.targets(rows))

    def collect(
        self, rows: Rows, blocks: Iterable[Block], measuring: Measuring
    ) -> tuple[list[Predictions], tuple[WorstRow, ...]]:
        (block,) = blocks
        made = partial(
            Predictions, self.labelling.task, groups=rows.groups, weights=rows.weights, loss=self.labelling.loss
        )
        pairs = zip(block.outputs, measuring.thresholds, strict=True)
        return [made(outputs, block.targets, threshold=threshold) for outputs, threshold in pairs], ()

    def targets(self, rows: Rows) -> Tensor:
        is_labelled = rows.sources[0].is_labelled
        return rows.targets(self.labelling) if is_labelled else torch.zeros(len(rows), dtype=torch.int64)

    def _with_dropout(self, rows: Rows, requests: Sequence[Request]) -> dict[Request, Tensor]:
        if not (passes := max(each.passes for each in requests)):
            return {}
        mine, parts = ranks.share(len(rows)), defaultdict(list)
        with (
            self.capturer.backend.with_dropout(self.seed + 1_000_003 * ranks.index()) as logits,
            self.capturer.progress(f"MC Dropout, {passes} passes", len(mine)) as advance,
        ):
            for batch in self.capturer.batches(rows.take(torch.arange(mine.start, mine.stop))):
                for request, mean in self._mean_of_passes(lambda _: logits(batch), requests).items():  # noqa: B023
                    parts[request].append(mean)
                advance(len(mean))
        joined = {each: [part for own in ranks.gather(parts[each]) for part in own] for each in requests if each.passes}
        return {each: self.labelling.in_data_units(torch.cat(own)) for each, own in joined.items()}
