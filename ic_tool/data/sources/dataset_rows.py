"""Telling the inputs from the label in a row of the user's Dataset, or in a batch of such rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ic_tool.core.preprocessing import Key
from ic_tool.core.signature import Signature
from ic_tool.data.source import MASK_NAMES
from ic_tool.tasks.labels import name_key

TUPLE_ITEM = "each row's item "
_LABEL_KEYS = ("label", "labels", "target", "y")


@dataclass(frozen=True)
class RowParts:
    inputs: dict[Key, Any]  # tensors, or in a row that is not collated, PIL images too
    label: Any
    unused: dict[str, Any]


def with_blank_label(row: Any, signature: Signature) -> Any:
    """For rows that need have none."""
    blank = torch.zeros(1, dtype=torch.int64)
    if isinstance(row, Mapping):
        return row if any(key in row for key in _LABEL_KEYS) else {**row, "label": blank}
    if not isinstance(row, tuple | list):
        return row, blank
    return (*row, blank) if len(row) <= max(1, len(signature.required)) else row


def row_parts(row: Any, signature: Signature, columns: Collection[str] = ()) -> RowParts:
    """A row is (input, label), (a, b, label) for a model that takes two, or a dict. `columns` are no inputs."""
    given: Mapping[Any, Any]
    unused: dict[str, Any] = {}
    if isinstance(row, Mapping):
        keys = (*_LABEL_KEYS, *(name for name in MASK_NAMES if not signature.takes(name)))
        key = next((key for key in keys if key in row), "label")
        given, label = {name: value for name, value in row.items() if name != key}, row[key]
    else:
        count = _count_inputs(row, signature)
        given = row[0] if count == 1 and isinstance(row[0], Mapping) else dict(enumerate(_in_order(row[:count])))
        label, unused = row[count], {f"{TUPLE_ITEM}{place}": row[place] for place in range(count + 1, len(row))}
    apart = {key for key in given if name_key(str(key)) in map(name_key, columns) and key not in signature.names}
    inputs = {key: value for key, value in given.items() if _is_data(value) and key not in apart}
    if not inputs or any(isinstance(key, int) for key in given.keys() - inputs.keys()):
        raise TypeError("an input is not a tensor")
    unused |= {name: value for name, value in given.items() if name not in inputs}
    if taken := {key: value for key, value in inputs.items() if isinstance(key, int) or signature.takes(key)}:
        spare = {name: value for name, value in inputs.items() if name not in taken}
        # One that is left over may be the first argument under another name.
        if len(spare) != 1 or not signature.names or signature.names[0] in taken:
            inputs, unused = taken, unused | spare
    if isinstance(label, list) and isinstance(label[0], Tensor):  # collating turns rows of lists inside out
        label = torch.stack(label, dim=1)
    return RowParts(inputs, label, unused)


def _count_inputs(row: Any, signature: Signature) -> int:
    """What follows the label, such as a path or the row's number, is not for the model."""
    length = len(row)
    while length > 2 and _is_text(row[length - 1]) and length - 2 >= len(signature.required):
        length -= 1
    is_packed = isinstance(row[0], Mapping | tuple | list)
    return 1 if is_packed else max(1, min(length - 1, signature.positional))


def _in_order(inputs: Any) -> Any:
    """`((a, b), label)` is another way to write `(a, b, label)`."""
    is_nested = len(inputs) == 1 and isinstance(inputs[0], tuple | list) and all(map(_is_data, inputs[0]))
    return inputs[0] if is_nested else inputs


def _is_data(value: Any) -> bool:
    return isinstance(value, Tensor | Image.Image | np.ndarray | np.number | int | float)


def _is_text(value: Any) -> bool:
    """In a batch, texts are a list."""
    return isinstance(value[0] if isinstance(value, list | tuple) and value else value, str)
