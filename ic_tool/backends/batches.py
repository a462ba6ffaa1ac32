"""A batch of inputs, be it one tensor or several."""

from collections.abc import Callable

import torch
from torch import Tensor

from ic_tool.core.preprocessing import Inputs


def map_inputs(inputs: Inputs, change: Callable[[Tensor], Tensor]) -> Inputs:
    return change(inputs) if isinstance(inputs, Tensor) else {name: change(value) for name, value in inputs.items()}


def input_tensors(inputs: Inputs) -> list[Tensor]:
    return [inputs] if isinstance(inputs, Tensor) else list(inputs.values())


def count_rows(inputs: Inputs) -> int:
    return len(input_tensors(inputs)[0])


def rows_of(inputs: Inputs, rows: slice | Tensor) -> Inputs:
    return map_inputs(inputs, lambda tensor: tensor[rows])


def cycled(inputs: Inputs, rows: int) -> Inputs:
    """Exactly so many rows: the first ones, repeated if they are too few."""
    have = count_rows(inputs)
    return inputs if have == rows else rows_of(inputs, torch.arange(rows) % have)


def close(actual: Tensor, expected: Tensor) -> bool:
    """Equal but for the rounding of `actual`'s dtype over a network's depth."""
    tolerance = max(2e-3, 8 * torch.finfo(actual.dtype).eps)
    if actual.numel() != expected.numel():
        return False
    actual, expected = actual.cpu().double().flatten(), expected.cpu().double().flatten()
    size = float(expected.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(actual, expected, rtol=0, atol=tolerance * size + 1e-30, equal_nan=True)
