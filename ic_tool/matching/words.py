"""A decision for each word, by the model's outputs at its first token."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ic_tool.core import ranks
from ic_tool.core.errors import listing
from ic_tool.core.preprocessing import FIRST_PIECES, Inputs, by_key
from ic_tool.data.rows import Rows
from ic_tool.matching.labelled_row import LabelledRow
from ic_tool.matching.matcher import Request
from ic_tool.matching.positions import Batch, PositionMatcher
from ic_tool.tasks.position_labels import IGNORED


@dataclass(frozen=True, eq=False)
class Sentence(LabelledRow):
    first_pieces: Tensor  # the token of each word, or below 0 if it has none

    def whole(self, values: Tensor) -> Tensor:
        return values[:, self.first_pieces.clamp(min=0)]

    def at(self, values: Tensor, points: Tensor) -> Tensor:
        return values[:, self.first_pieces[points]].T


class WordMatcher(PositionMatcher):
    def row(self, inputs: Inputs, number: int, place: str, labels: Tensor | None) -> LabelledRow:
        pieces = by_key(inputs)[FIRST_PIECES][number, : None if labels is None else labels.shape[1]].long()
        labels = 0 * pieces[None] if labels is None else labels
        return Sentence(place, labels.where(pieces >= 0, IGNORED), self.is_softmax, pieces)

    def batches(self, rows: Rows, description: str, *, shared: bool = True) -> Iterator[Batch]:
        cut: list[str] = []  # the place of each word that is
        for batch in super().batches(rows, description, shared=shared):
            for row in batch.rows if rows.sources[0].is_labelled else ():
                assert isinstance(row, Sentence)
                cut += [row.place] * int((row.first_pieces < 0).sum())
            yield batch
        self._note_cut_words([each for own in ranks.gather(cut) for each in own])

    def word_logits(self, rows: Rows) -> list[Tensor]:
        """For each row (outputs, words), with NaN for a word that counts for nothing."""
        blocks = self.blocks(rows, [Request()], "", keep=False)
        own = [each.outputs[0].T.where(each.labelled, torch.nan) for each in blocks if each.labelled is not None]
        return [each for part in ranks.gather(own) for each in part]

    def _note_cut_words(self, places: Sequence[str]) -> None:
        if places and (tokenizer := self.capturer.preprocessing.tokenizer):
            self.capturer.messages.note(
                f"{listing([*dict.fromkeys(places)], 2)}: {len(places):,} words lie past the maximum length of "
                f"{tokenizer.max_length:,} tokens, or have no token, and are left out. Split those sentences.",
                "max_length",
            )
