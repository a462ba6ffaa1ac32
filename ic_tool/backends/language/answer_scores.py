"""A score for each answer, where no rows of a head give one: its log-probability, or how far it is entailed."""

from typing import Any

import torch
from torch import Tensor

from ic_tool.backends.language.reader import Reader
from ic_tool.backends.language.tokens import ANSWERS, PROMPT, unpacked
from ic_tool.backends.torch.runner import Runner
from ic_tool.backends.torch.unpadding import by_length
from ic_tool.core.predictions import ABSENT
from ic_tool.core.preprocessing import TOKEN_COUNTS, TOKEN_INPUTS, Inputs, Key, by_key


def log_probabilities(reader: Reader, inputs: Inputs) -> Tensor:
    """(rows, answers)"""
    prompts, answers = unpacked(by_key(inputs)[PROMPT]), by_key(inputs)[ANSWERS]
    rows = zip(prompts, map(unpacked, answers), strict=True)
    asked = [(reader.query(prompt, each), each) for prompt, own in rows for each in own if each]
    return _spread(reader.log_probabilities(asked), answers)


def entailments(runner: Runner, entailment: int, batch_size: int, inputs: Inputs) -> Tensor:
    """(rows, answers): that class's logit for each pair, as transformers' zero-shot pipeline takes it."""
    ids = by_key(inputs)[TOKEN_INPUTS[0]]
    pairs: dict[Key, Any] = {key: each[ids[:, :, 0] >= 0] for key, each in by_key(inputs).items()}
    counts = (pairs[TOKEN_INPUTS[0]] >= 0).sum(1)
    scores, size = torch.empty(len(counts), dtype=torch.float64), runner.model.fixed_batch or batch_size
    for places, alike in by_length({**pairs, TOKEN_COUNTS: counts}):
        for part in torch.arange(len(places)).split(size):
            batch = {key: each[part] for key, each in by_key(alike).items()}
            scores[places[part]] = runner.run(runner.place(batch))["output.logits"][:, entailment].cpu().double()
    return _spread(scores, ids)


def _spread(scores: Tensor, tokens: Tensor) -> Tensor:
    return scores.new_full(tokens.shape[:2], ABSENT).masked_scatter(tokens[:, :, 0] >= 0, scores)
