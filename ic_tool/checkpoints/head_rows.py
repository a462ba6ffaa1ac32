"""Writing a model folder again with a few rows of its head changed. The head is never held whole."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from torch import Tensor

from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.checkpoints.formats import open_checkpoint
from ic_tool.checkpoints.untying import write_untied
from ic_tool.core.calibration import HeadChange


@dataclass(frozen=True)
class StoredHead:
    name: str  # in the folder that is written
    source: str  # the tensor that holds its values now
    copies: tuple[str, ...] = ()  # of a tied head: the names that need a tensor of their own, its own among them
    renamed: Mapping[str, str] = field(default_factory=dict)  # as `from_pretrained` needs them beside those


def write_rows(checkpoint: Checkpoint, head: StoredHead, tokens: Sequence[int], rows: Tensor, folder: Path) -> None:
    if head.copies:
        write_untied(checkpoint, head.source, head.copies, head.renamed, folder)
    else:
        checkpoint.write({}, folder)
    written = open_checkpoint(folder)
    for tensor in (each[head.name] for each in (written.stored, *written.duplicates)):
        for token, values in zip(tokens, rows, strict=True):
            offset = tensor.offset + token * tensor.strides[0]
            row = replace(tensor, shape=tensor.shape[1:], strides=tensor.strides[1:], offset=offset)
            row.write(values.to(tensor.dtype), tensor.region.file.path)


def added_bytes(checkpoint: Checkpoint, head: StoredHead) -> int:
    """By untying, to one copy of the weights."""
    source, stored = checkpoint.stored[head.source], checkpoint.stored
    is_own = (name in stored and not checkpoint.sharers(name) for name in head.copies)
    return source.size * sum(not each for each in is_own)


def rows_in(tensors: Mapping[str, Tensor], change: HeadChange) -> Mapping[str, Tensor]:
    """Where it changes only some rows: those of each matrix that could be its head."""
    if not (tokens := list(change.tokens)):
        return tensors
    shape = change.new.weight.shape[1:]
    return {name: each[tokens] for name, each in tensors.items() if each.shape[1:] == shape and len(each) > max(tokens)}
