"""Running texts with no padding at all, so that each gives what it gives alone.

Tokenizers and models differ on which token pads and on which side, and some models attend to it regardless.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from ic_tool.backends.batches import count_rows
from ic_tool.core.preprocessing import TOKEN_COUNTS, TOKEN_INPUTS, Inputs


def by_length(inputs: Inputs) -> Iterator[tuple[Tensor, Inputs]]:
    """The rows of each length, with their places."""
    if isinstance(inputs, Tensor) or TOKEN_COUNTS not in inputs:
        yield torch.arange(count_rows(inputs)), inputs
        return
    counts = inputs[TOKEN_COUNTS]
    for count in counts.unique().tolist():
        places = (counts == count).nonzero()[:, 0]
        rows = {key: tensor[places] for key, tensor in inputs.items() if key != TOKEN_COUNTS}
        yield places, {key: each[:, :count] if key in TOKEN_INPUTS else each for key, each in rows.items()}
