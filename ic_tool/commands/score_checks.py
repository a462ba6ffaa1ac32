"""What saved scores must be for their kind, and what is special in them: masked options, and exact zeros."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ic_tool.backends.scores import LEAST_PROBABILITY, SavedScores, scores_in
from ic_tool.core.choices import ScoreKind
from ic_tool.core.errors import InputError
from ic_tool.core.messages import Doubt, Messages
from ic_tool.core.predictions import ABSENT, MASKED, Labelling
from ic_tool.core.preprocessing import Preprocessing
from ic_tool.data.rows import Rows
from ic_tool.tasks.labels import sum_to_one
from ic_tool.tasks.table import task_of

_FEWEST_ROWS = 20  # to say that logits look like probabilities


@dataclass(frozen=True)
class Findings:
    has_masks: bool = False
    no_chance: str | None = None  # the rows whose label has a probability of 0, in words


def all_scores(rows: Rows, backend: SavedScores) -> Tensor:
    scores = torch.cat([scores_in(batch) for batch in rows.batches(backend.batch_size, Preprocessing())])
    if scores.shape[1] != backend.head.width:
        raise InputError(f"{rows.sources[0].name}: has {scores.shape[1]:,} scores a row, not {backend.head.width:,}.")
    return scores


def check_scores(rows: Rows, backend: SavedScores, labelling: Labelling, messages: Messages) -> Findings:
    scores, name = all_scores(rows, backend), rows.sources[0].name
    is_outside = ((scores < 0) | (scores > 1 + 1e-6)).any(1)
    is_unsummed = ~torch.from_numpy(sum_to_one(scores.numpy())) & backend.is_softmax
    if backend.kind is ScoreKind.PROBABILITIES:
        _refuse(rows, is_outside, "a probability is not between 0 and 1. Fix the row, or pass --scores logits.")
        if is_unsummed.any():
            _check_sums(rows, scores.double().sum(1), is_unsummed, messages)
        return Findings(no_chance=_rows_with_no_chance(rows, scores, backend, labelling, messages))
    if backend.kind is ScoreKind.VALUES:
        return Findings()
    if len(rows) >= _FEWEST_ROWS and not (is_outside | (is_unsummed & (scores.sum(1) > 1))).any():
        messages.doubt(Doubt.INPUTS, f"{name}: its logits look like probabilities. If so, pass --scores probabilities.")
    if not (is_masked := (scores.double() <= MASKED).any(1)).any():
        return Findings()
    if not rows.sources[0].is_labelled:
        return Findings(has_masks=True)
    losses = _losses(rows, scores.double().clamp(min=ABSENT), backend, labelling)
    is_lost = is_masked & ((losses > -MASKED / 2) | ((scores.double() <= MASKED).all(1) & backend.is_softmax))
    _refuse(rows, is_lost, "its label is an option that is masked. Fix the label or the logits, or remove the row.")
    messages.note(f"{name}: {int(is_masked.sum()):,} rows have masked options, which count for nothing.")
    return Findings(has_masks=True)


def _check_sums(rows: Rows, sums: Tensor, is_unsummed: Tensor, messages: Messages) -> None:
    """Answers to a prompt leave some probability to other words."""
    if (is_wrong := is_unsummed & ((sums > 1) | (sums == 0))).any():
        _refuse(
            rows,
            is_wrong,
            f"its probabilities sum to {float(sums[is_wrong][0]):.4g}, not 1. Fix the row; or if each is a yes or a "
            "no of its own, divide them by their sum, or give a label for each and pass --task multilabel.",
        )
    messages.note(
        f"{rows.sources[0].name}: the probabilities of {int(is_unsummed.sum()):,} rows sum to less than 1 (on average "
        f"{float(sums[is_unsummed].mean()):.2f}), and were divided by their sum."
    )


def _rows_with_no_chance(
    rows: Rows, scores: Tensor, backend: SavedScores, labelling: Labelling, messages: Messages
) -> str | None:
    is_certain = ((scores < LEAST_PROBABILITY) | ((scores >= 1) & (not backend.is_softmax))).any(1)
    if not is_certain.any() or not rows.sources[0].is_labelled:
        return None
    name, certain = rows.sources[0].name, rows.take(is_certain)
    losses = _losses(certain, scores[is_certain], backend, labelling)
    if len(wrong := (losses > 36).nonzero()):
        return f"{name}: {len(wrong):,} rows, such as {certain.place(int(wrong[0]))}, give their label no chance"
    messages.note(f"{name}: {len(certain):,} rows hold a probability of 0 or 1, which is moved by at least 2.2e-16.")
    return None


def _losses(rows: Rows, scores: Tensor, backend: SavedScores, labelling: Labelling) -> Tensor:
    """Summed over a row's sigmoids."""
    losses = task_of(labelling).nll(backend.features(scores).double(), rows.targets(labelling))
    return losses * (1 if backend.is_softmax else scores.shape[1])


def _refuse(rows: Rows, is_wrong: Tensor, fault: str) -> None:
    if is_wrong.any():
        raise InputError(f"{rows.place(int(is_wrong.nonzero()[0]))}: {fault}")
