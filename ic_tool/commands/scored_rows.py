"""Which rows `evaluate` scores: those of one split that no model compared has been fitted or chosen on."""

from collections.abc import Sequence

import torch

from ic_tool.backends.torch.model import Model
from ic_tool.commands.history import seen_before
from ic_tool.commands.image_search import MOST_ROWS
from ic_tool.commands.run import Run
from ic_tool.core.calibration import Calibration
from ic_tool.core.choices import Split
from ic_tool.data.rows import Rows
from ic_tool.data.splits import among, sample
from ic_tool.pipeline.checks.leaks import check_copies, check_training_copies

_SPARED_SHARE = 0.2


class ScoredRows:
    def __init__(self, run: Run, models: Sequence[Model], calibrations: Sequence[Calibration | None]) -> None:
        self._run = run
        settings, given = run.settings, run.dataset.given
        self._split = Split(settings.split or next(split for split in reversed(Split) if split in given))
        self._remarks: list[str] = []
        self._spared: Rows | None = None
        self.in_sample = False
        rows = self._held_out_in_training(models) or self._named_split()
        self._unlimited = self._without_seen(rows, calibrations)
        self.rows = sample(self._unlimited, settings.limit, settings.seed)

    def spare(self) -> Rows:
        """Rows to choose on: another split's if there is one, else some of these, which are then not scored."""
        dataset = self._run.dataset
        if others := [split for split in (Split.TRAIN, Split.VALIDATION) if split in dataset.given - {self._source}]:
            return dataset.split(others[0])
        if self._spared is None:
            rows, settings = self._unlimited, self._run.settings
            order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(settings.seed))
            taken = order < min(MOST_ROWS, int(len(rows) * _SPARED_SHARE))
            self._spared, self.rows = rows.take(taken), sample(rows.take(~taken), settings.limit, settings.seed)
            self._remarks.append(f"Left out {len(self._spared):,} that chose the preprocessing.")
        return self._spared

    def check_copies(self) -> None:
        if self._split is not Split.TRAIN:
            check_copies(self._run, self.rows)
        if Split.TRAIN in self._run.dataset.given - {self._source}:
            check_training_copies(self._run, self._run.dataset.split(Split.TRAIN), self.rows)

    def describe(self) -> str:
        return " ".join([f"Scored the {self._split} rows.", *self._remarks])

    def _named_split(self) -> Rows:
        self._source = self._split
        self.in_sample = self._split is Split.TRAIN
        return self._run.dataset.split(self._split)

    def _held_out_in_training(self, models: Sequence[Model]) -> Rows | None:
        """Where the data has no rows but those that `ictool train` was given."""
        dataset, asked = self._run.dataset, self._run.settings.split
        records = [model.training.validation_rows for model in models if model.training]
        wanted = Split.VALIDATION not in dataset.given if asked else len(dataset.given) == 1
        if not records or not wanted or asked not in (None, Split.VALIDATION) or self._run.settings.all_rows:
            return None
        source = Split.TRAIN if Split.TRAIN in dataset.given else Split.TEST
        rows = dataset.split(source)
        held_out = torch.stack([among(rows.ids(), record) for record in records]).all(0)
        if int(held_out.sum()) < max(1, len(records[0]) / 2):
            return None
        self._source, self._split = source, Split.VALIDATION
        self._remarks.append("They are those held out in training.")
        return rows.take(held_out)

    def _without_seen(self, rows: Rows, calibrations: Sequence[Calibration | None]) -> Rows:
        seen = seen_before(rows, calibrations)
        if not (count := int(seen.sum())):
            return rows
        if self._run.settings.all_rows or count == len(rows):
            self.in_sample = True
            self._remarks.append(f"A calibration was fitted or chosen on {count:,} of this split's rows.")
            if not self._run.settings.all_rows:
                self._run.messages.warn("A calibration has seen every one of these rows, so the figures flatter it.")
            return rows
        self._spared = rows.take(seen) if count >= MOST_ROWS * _SPARED_SHARE else None
        self._remarks.append(f"Left out {count:,} that a calibration was fitted or chosen on; --all-rows keeps them.")
        return rows.take(~seen)
