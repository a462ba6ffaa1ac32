"""TorchScript archives: scripted, traced and frozen."""

import io
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ic_tool.checkpoints.archive import Archive
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.checkpoints.pickles import PickledTensor, children, read_pickle
from ic_tool.checkpoints.stored import MappedFile, Region, StoredTensor

CONSTANT_PREFIX = "CONSTANTS.c"  # as the archive's own code names them
_MOST_ATTRIBUTES = 10**7


def open_torchscript(archive: Archive) -> Checkpoint:
    file = MappedFile(archive.path)

    def stored(folder: str, prefix: str) -> dict[str, StoredTensor]:
        return {
            prefix + name: tensor.within(Region.of(file, archive.member(f"{folder}/{tensor.storage.key}")))
            for name, tensor in _tensors(archive, folder).items()
        }

    attributes, constants = stored("data", ""), stored("constants", CONSTANT_PREFIX)
    kind = "frozen" if constants and not attributes else "traced" if "traced_inputs.pkl" in archive else "scripted"
    return Checkpoint(archive.path, f"TorchScript ({kind})", attributes | constants, holds="script")


def traced_input_shape(archive: Archive) -> tuple[int, ...] | None:
    """Of one row of the example that the model was traced on."""
    inputs = list(_tensors(archive, "traced_inputs").values()) if "traced_inputs.pkl" in archive else []
    return inputs[0].shape[1:] if len(inputs) == 1 else None


def _tensors(archive: Archive, folder: str) -> dict[str, PickledTensor]:
    root = read_pickle(io.BytesIO(archive.read(f"{folder}.pkl"))).root
    nodes = islice(_attributes(root, ""), _MOST_ATTRIBUTES)
    return {name: node for name, node in nodes if isinstance(node, PickledTensor)}


def _attributes(node: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """A layer that has two names comes under both, so that the tie shows."""
    for key, child in children(node):
        yield prefix + key, child
        yield from _attributes(child, f"{prefix}{key}.")
