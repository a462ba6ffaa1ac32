"""A checkpoint made ready to run."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.checkpoints.stored import StoredTensor
from ic_tool.core.calibration import TrainingRecord
from ic_tool.core.choices import Exif, Task
from ic_tool.core.errors import InputError
from ic_tool.core.messages import Message
from ic_tool.core.preprocessing import ImagePreprocessing
from ic_tool.core.signature import Signature


class UnknownArchitectureError(InputError):
    """The file is sound, but the network that its weights belong to has to be named."""


@dataclass(frozen=True)
class TextLimits:
    """What a model says about the tokens that it takes."""

    longest: int | None = None  # for which it has a position
    fixed_length: int | None = None  # of an exported program, which takes no other
    vocabulary: int | None = None
    pad_id: int | None = None
    trusted: bool = False  # its tokenizer may run code of its own
    home: Path | None = None  # of its tokenizer, if it is a model of transformers
    usual: int | None = None  # that it was built for, though relative positions let it take more


@dataclass(frozen=True)
class MaskLabels:
    """What a segmentation model's configuration says about its masks."""

    ignored: tuple[int, ...] = ()
    first: int = 0  # the label of the first class
    messages: tuple[Message, ...] = ()


@dataclass(frozen=True, eq=False)
class Model:
    checkpoint: Checkpoint
    module: nn.Module  # on the CPU, in eval mode; half precision runs as float32 wherever the format allows
    kind: Literal["eager", "script", "exported"]
    architecture: str | None
    code_digest: str  # changes whenever the code or configuration that runs could, but not with the weights
    attributes: Mapping[str, str]  # from a tensor's name in the checkpoint to its dotted path in the module
    signature: Signature
    constants: Mapping[str, Tensor] = field(default_factory=dict)  # built into a TorchScript graph
    # For a graph with tensors or devices built in, which `module.to(device)` would leave behind.
    load_on: "Callable[[torch.device], Model] | None" = None
    cpu_only: str | None = None  # why it runs nowhere else
    base: Path | None = None  # of an adapter
    why_no_head: str | None = None  # what to say, should none be found
    input_dtype: torch.dtype = torch.float32  # for floating inputs
    fixed_batch: int | None = None
    input_shape: tuple[int, ...] | None = None  # of one row, where known or usual
    classes: tuple[str, ...] | None = None
    task: Task | None = None
    images: ImagePreprocessing | None = None
    exif: Exif | None = None  # what its library does with a photo's turn
    text_limits: TextLimits = TextLimits()
    mask_labels: MaskLabels = MaskLabels()
    training: TrainingRecord | None = None
    messages: tuple[Message, ...] = ()  # the checkpoint's too
    failed_on: dict[torch.device, str] = field(default_factory=dict)  # the devices that it has failed on, and how
    image_messages: tuple[Message, ...] = ()  # for a run in which ictool preprocesses the images

    def on(self, device: torch.device) -> "Model":
        if self.load_on and device.type != "cpu":
            return self.load_on(device)
        self.module.to(device)
        return self

    def live_tensors(self) -> Mapping[str, Tensor]:
        """What the module computes with now, by the checkpoint's names. One that loading transformed is left out."""
        return {name: attribute(self.module, path) for name, path in self.attributes.items()} | dict(self.constants)

    def sharers(self, name: str) -> list[str]:
        """The tensors tied to this one, whether by the file or by the module's own code."""
        live, stored, own = self.live_tensors(), self.checkpoint.stored, self.checkpoint.stored.get(name)
        everything = {**dict(self.module.named_parameters(remove_duplicate=False)), **live}
        tied = [
            other
            for other, tensor in everything.items()
            if other not in (name, self.attributes.get(name)) and tensor is live.get(name)
        ]
        # One layer under two names is no tie, so long as a change to the file reaches both.
        return [
            other
            for other in dict.fromkeys([*self.checkpoint.sharers(name), *tied])
            if not (self._same_layer(name, other) and stored.get(other, own) == own)
        ]

    def _same_layer(self, name: str, other: str) -> bool:
        layers = dict(self.module.named_modules(remove_duplicate=False))
        first, second = (self.attributes.get(each, each).rpartition(".") for each in (name, other))
        return first[2] == second[2] and first[0] in layers and layers[first[0]] is layers.get(second[0])


def attribute(module: nn.Module, path: str) -> Any:
    return reduce(getattr, path.split("."), module)


def running_dtype(checkpoint: Checkpoint) -> torch.dtype:
    """float64 for a model stored in it; float32 for the rest, which a CPU runs faster and more exactly."""
    return torch.float64 if stored_dtype(checkpoint) == torch.float64 else torch.float32


def stored_dtype(checkpoint: Checkpoint) -> torch.dtype:
    """The dtype of most of the weights."""
    elements: dict[torch.dtype, int] = {}
    tensors: Mapping[str, StoredTensor | Tensor] = checkpoint.stored or checkpoint.tensors
    for tensor in tensors.values():
        if tensor.dtype.is_floating_point and tensor.shape:
            elements[tensor.dtype] = elements.get(tensor.dtype, 0) + math.prod(tensor.shape)
    return max(elements, key=elements.__getitem__, default=torch.float32)


def named_tensors(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_parameters(remove_duplicate=False)) | dict(module.named_buffers(remove_duplicate=False))
