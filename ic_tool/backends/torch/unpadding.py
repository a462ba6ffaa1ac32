"""Running texts with no padding at all, so that each gives what it gives alone.

Tokenizers and models differ on which token pads and on which side, and some models attend to it regardless.
"""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from ic_tool.core.preprocessing import TOKEN_COUNTS, TOKEN_INPUTS, Inputs, Key


def run_unpadded(run: Callable[[Inputs], Tensor], inputs: Mapping[Key, Tensor]) -> Tensor:
    """Rows of one length run together. The result is in the order given."""
    counts, parts = inputs[TOKEN_COUNTS], []
    for count in counts.unique().tolist():
        rows = {key: tensor[counts == count] for key, tensor in inputs.items() if key != TOKEN_COUNTS}
        parts.append(run({key: each[:, :count] if key in TOKEN_INPUTS else each for key, each in rows.items()}))
    return torch.cat(parts)[counts.argsort(stable=True).argsort()]
