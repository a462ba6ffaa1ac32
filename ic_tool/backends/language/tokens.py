"""Lists of token ids, as the tensors that a batch is made of."""

from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor

Tokens: TypeAlias = tuple[int, ...]
PROMPT, ANSWERS = "prompt", "answers"  # a batch's keys: (rows, tokens) and (rows, answers, tokens)
_GAP = -1


def packed(rows: Sequence[Sequence[int]], filler: int = _GAP) -> Tensor:
    width = max(map(len, rows))
    return torch.tensor([[*row, *[filler] * (width - len(row))] for row in rows], dtype=torch.int64)


def packed_by_answer(rows: Sequence[Sequence[Sequence[int]]]) -> Tensor:
    """An answer that a row does not have has no tokens."""
    return packed([each for row in rows for each in row]).reshape(len(rows), len(rows[0]), -1)


def unpacked(tokens: Tensor) -> list[Tokens]:
    return [tuple(row[: row.index(_GAP)] if _GAP in row else row) for row in tokens.tolist()]


def shared_start(rows: Sequence[Tokens]) -> Tokens:
    first, last = min(rows), max(rows)
    return first[: next((at for at, each in enumerate(first) if each != last[at]), len(first))]
