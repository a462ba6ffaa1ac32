"""Which rows `evaluate` scores: those of one split that no model compared has been fitted or selected on."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ic_tool.core.calibration import Calibration, TrainingRecord
from ic_tool.core.choices import Split
from ic_tool.core.messages import Doubt
from ic_tool.data.rows import Rows
from ic_tool.data.splits import sample
from ic_tool.pipeline.checks.groups import check_group_count, check_training_groups
from ic_tool.pipeline.checks.leaks import check_copies, check_training_copies
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.seen_rows import seen_before

SPARED_ROWS = 1000  # at most, for a search among preprocessings
_SPARED_SHARE = 0.2


@dataclass(frozen=True)
class RowRequest:
    split: Split | None
    all_rows: bool
    limit: int | None


class ScoredRows:
    """`trainings` are the records of the models that `ictool train` made."""

    def __init__(
        self,
        context: Context,
        request: RowRequest,
        trainings: Sequence[TrainingRecord],
        calibrations: Sequence[Calibration | None],
    ) -> None:
        self._context, self._request = context, request
        self._source = self._split = request.split or context.dataset.last_split
        self._remarks: list[str] = []
        self._spared: Rows | None = None
        rows = self._held_out_in_training(trainings) or context.dataset.split(self._split)
        self.in_sample = self._split is Split.TRAIN
        self._unlimited = self._without_seen(rows, calibrations)
        self.rows = sample(self._unlimited, request.limit, context.seed)

    def spare(self) -> Rows:
        """Rows for a search: another split's if there is one, else some of these, which are then not scored."""
        dataset = self._context.dataset
        if others := [split for split in (Split.TRAIN, Split.VALIDATION) if split in dataset.given - {self._source}]:
            return dataset.split(others[0])
        if self._spared is None:
            rows, seed = self._unlimited, self._context.seed
            order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))
            taken = order < min(SPARED_ROWS, int(len(rows) * _SPARED_SHARE))
            self._spared, self.rows = rows.take(taken), sample(rows.take(~taken), self._request.limit, seed)
            self._remarks.append(f"Left out {len(self._spared):,} that were used to find the preprocessing.")
        return self._spared

    def check_copies(self) -> None:
        check_group_count(self._context, self.rows)
        if self._split is not Split.TRAIN:
            check_copies(self._context, self.rows)
        if Split.TRAIN in self._context.dataset.given - {self._source}:
            train = self._context.dataset.split(Split.TRAIN)
            check_training_groups(self._context, train, self.rows)
            check_training_copies(self._context, train, self.rows)

    def describe(self) -> str:
        return " ".join([f"Scored the {self._split} rows.", *self._remarks])

    def _held_out_in_training(self, records: Sequence[TrainingRecord]) -> Rows | None:
        """Where the data has no rows but those that `ictool train` was given."""
        dataset, asked = self._context.dataset, self._request.split
        wanted = Split.VALIDATION not in dataset.given if asked else len(dataset.given) == 1
        if not records or not wanted or asked not in (None, Split.VALIDATION) or self._request.all_rows:
            return None
        source = Split.TRAIN if Split.TRAIN in dataset.given else Split.TEST
        rows = dataset.split(source)
        held_out = rows.held_out_in(records)
        if int(held_out.sum()) < max(1, len(records[0].validation_rows) / 2):
            return None
        self._source, self._split = source, Split.VALIDATION
        self._remarks.append("They are those held out in training.")
        return rows.take(held_out)

    def _without_seen(self, rows: Rows, calibrations: Sequence[Calibration | None]) -> Rows:
        seen = seen_before(rows, calibrations)
        if not (count := int(seen.sum())):
            return rows
        if self._request.all_rows or count == len(rows):
            self.in_sample = True
            self._remarks.append(f"A calibration was fitted or selected on {count:,} of this split's rows.")
            if not self._request.all_rows:
                self._context.messages.doubt(
                    Doubt.LEAK,
                    "A calibration has seen every one of these rows, so the figures flatter it. Give new rows.",
                )
            return rows
        self._spared = rows.take(seen) if count >= SPARED_ROWS * _SPARED_SHARE else None
        self._context.messages.note(
            f"Left out {count:,} rows that a calibration was fitted or selected on.", "all_rows"
        )
        return rows.take(~seen)
