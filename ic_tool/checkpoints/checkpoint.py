"""An opened checkpoint of any format: its tensors, and a way to write it again with some of them changed."""

import hashlib
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from torch import Tensor

from ic_tool.checkpoints.archive import blocks
from ic_tool.checkpoints.pickled_module import PickledModule
from ic_tool.checkpoints.stored import StoredTensor
from ic_tool.core.calibration import TrainingRecord
from ic_tool.core.errors import InputError
from ic_tool.core.hub_names import hub_name_of
from ic_tool.core.messages import Message

EXTRA_STATE = "_extra_state"


@dataclass(frozen=True, eq=False)
class Checkpoint:
    path: Path
    format: str  # for people
    stored: Mapping[str, StoredTensor]  # the chosen copy of the weights
    others: Mapping[str, StoredTensor] = field(default_factory=dict)  # the rest: other copies, optimiser state
    duplicates: tuple[Mapping[str, StoredTensor], ...] = ()  # a folder's other files of the same weights
    messages: tuple[Message, ...] = ()
    holds: Literal["weights", "script", "exported", "adapter"] = "weights"
    pickled_module: PickledModule | None = None
    module_versions: Mapping[str, int] = field(default_factory=dict)  # a state dict's `_metadata`
    extra_state: Mapping[str, object] = field(default_factory=dict)  # of `get_extra_state`, under the file's own keys
    arch_entry: str | None = None  # the network's name, as timm's training script records it
    training: TrainingRecord | None = None

    data_files: tuple[Path, ...] = ()  # beside a file, which holds its weights there. A copy has one: `data_path`
    files: Mapping[Path, Path] = field(default_factory=dict)  # of a folder: the model's, by their places in a copy

    @property
    def name(self) -> str:
        return hub_name_of(self.path) or str(self.path)

    @cached_property
    def tensors(self) -> Mapping[str, Tensor]:
        """In their stored dtype. Read-only: a running model may share them."""
        return _Views(self.stored)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tensor.shape for name, tensor in self.stored.items()}

    @property
    def weight_files(self) -> tuple[Path, ...]:
        """All that hold its weights."""
        tensors = (tensor for each in (self.stored, *self.duplicates) for tensor in each.values())
        return tuple(dict.fromkeys(tensor.region.file.path for tensor in tensors)) if self.files else (self.path,)

    def renamed(self, names: Mapping[str, str]) -> "Checkpoint":
        """With the tensors in `names` under their new names, and the rest set aside."""
        rest = {name: tensor for name, tensor in self.stored.items() if name not in names}
        owners = {old.rpartition(".")[0]: new.rpartition(".")[0] for old, new in names.items()}
        versions = {owners[owner]: version for owner, version in self.module_versions.items() if owner in owners}
        return replace(
            self,
            stored={new: self.stored[old] for old, new in names.items()},
            others={**self.others, **rest},
            duplicates=tuple({names[old]: each[old] for old in names if old in each} for each in self.duplicates),
            module_versions=versions,
        )

    def sharers(self, name: str) -> list[str]:
        """The other tensors that would change with this one."""
        tensor = self.stored[name]
        within = [other for other, each in self.stored.items() if other != name and tensor.overlaps(each)]
        # Outside the chosen copy, the very same tensor is only a second mention of it, as by an optimiser.
        return within + [other for other, each in self.others.items() if each != tensor and tensor.overlaps(each)]

    def digest(self, leaving_out: Collection[str] = ()) -> str | None:
        """Of the tensors' names, layouts and values. It streams the file, and keeps none of it in memory."""
        digest = hashlib.sha256()
        for name, tensor in self.stored.items():
            if name in leaving_out:
                continue
            digest.update(repr((name, tensor.dtype, tensor.shape, tensor.strides)).encode())
            with tensor.region.file.path.open("rb") as file:
                for block in blocks(file, tensor.start, tensor.size):
                    digest.update(block)
        return digest.hexdigest()

    def write(self, changes: Mapping[str, Tensor], destination: Path) -> None:
        """Copy the model's files to a new path, and replace those tensors' bytes there."""
        if destination.resolve().is_relative_to(self.path.resolve()):
            raise InputError(f"{self.path}: the output would be written into the input. Name another with -o.")
        # Links are followed, never copied: in a hub's cache every file is one, and a write would go through it.
        for place, file in (self.files or {Path(): self.path}).items():
            (copy := destination / place).parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)
            shutil.copyfile(file, copy)
        for tensors in (self.stored, *self.duplicates):
            for name, values in changes.items():
                tensor = tensors[name]
                tensor.write(values, destination / tensor.region.file.path.relative_to(self.path))


def data_path(model: Path) -> Path:
    return model.with_name(f"{model.name}.data")


class _Views(Mapping[str, Tensor]):
    def __init__(self, stored: Mapping[str, StoredTensor]) -> None:
        self._stored = stored

    def __getitem__(self, name: str) -> Tensor:
        return self._stored[name].view()

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)
