"""The words inside the prompts, which stand for ordinary text: new rows of a head should leave those as they were."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ic_tool.backends.language.answer_rows import AnswerRows, WrittenHead
from ic_tool.backends.language.half_products import half_products
from ic_tool.backends.language.reader import Query, Reader
from ic_tool.backends.language.tokens import Tokens
from ic_tool.core.deployment import ALWAYS_IGNORED

_OF_A_PROMPT, _OF_THE_FIRST = 128, 256  # positions. Only the first gives those of a shared prefix


@dataclass(frozen=True, eq=False)
class OtherText:
    states: Tensor  # (positions, width)
    following: Tensor  # (positions,): the token that comes next


@dataclass(frozen=True)
class Effect:
    positions: int
    changed: int  # of the likeliest next tokens
    perplexity: float  # of the tokens that are no answer: after, over before
    is_predicted: bool  # the original does better on this text than an even guess


def other_text(reader: Reader, prompts: Iterable[Tokens], positions: int) -> OtherText | None:
    """About so many. A decoder is made to go on with the prompt whose first half its encoder reads."""
    queries: list[Query] = []
    following: list[int] = []
    for prompt in (each for each in prompts if len(each) > 1):
        if reader.decoder_start:
            rest = prompt[len(prompt) // 2 :][:_OF_A_PROMPT]
            query = reader.query(prompt[: len(prompt) // 2], rest)
        else:
            start = max(len(reader.prefix), len(prompt) - _OF_A_PROMPT) if queries else len(prompt) - _OF_THE_FIRST
            query = Query(prompt[:-1], max(0, min(start, len(prompt) - 2)))
            rest = prompt[query.start + 1 :]
        queries.append(query)
        following += rest
        if len(following) >= positions:
            break
    return OtherText(torch.cat(reader.states(queries)), torch.tensor(following)) if queries else None


def effect_on(text: OtherText, backend: AnswerRows, head: WrittenHead) -> Effect:
    layer, tokens, step = backend.layer, list(backend.tokens), backend.reader.positions_at_once
    # A prompt that lists its answers, or has examples, is no sample of how often those come in other text.
    targets = text.following.masked_fill(torch.isin(text.following, torch.tensor(tokens)), ALWAYS_IGNORED)
    changed, old, new, count = 0, 0.0, 0.0, max(1, int((targets != ALWAYS_IGNORED).sum()))
    for states, following in zip(text.states.split(step), targets.split(step), strict=True):
        with half_products(layer.weight.device, layer.weight.dtype):
            logits = F.linear(states.to(layer.weight.device), layer.weight)
        logits = logits.cpu().float().mul_(layer.scale).add_(layer.offsets.float())
        greedy = logits.argmax(1)
        old += float(F.cross_entropy(logits, following, reduction="sum")) / count
        logits[:, tokens] += (states.double() @ (head.weight - backend.head.weight).T).float()
        changed += int((logits.argmax(1) != greedy).sum())
        new += float(F.cross_entropy(logits, following, reduction="sum")) / count
    return Effect(len(targets), changed, math.exp(min(new - old, 50)), old < math.log(len(layer.weight)))
