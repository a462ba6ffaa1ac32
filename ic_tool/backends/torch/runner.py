"""Calling a model on its device, and reading the tensors that it returns."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields, is_dataclass

import torch
from torch import Tensor

from ic_tool.backends.backend import InputMismatchError
from ic_tool.backends.torch.devices import full_precision, is_out_of_memory
from ic_tool.backends.torch.internals import unoptimised
from ic_tool.backends.torch.model import Model
from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import Inputs, Key

_NAME_THE_INPUTS = (
    'Name an array for each argument, list a table\'s columns for each under "inputs", or have a Dataset give them all.'
)


@dataclass(frozen=True)
class Runner:
    model: Model
    device: torch.device
    channels_last: bool = False
    as_floats: frozenset[Key] = frozenset()  # the arguments whose whole numbers the model takes only as floats

    @property
    def name(self) -> str:
        return self.model.checkpoint.name

    def place(self, inputs: Inputs) -> dict[Key, Tensor]:
        """The model's arguments. They are copies, since it may change them in place."""
        try:
            bound = self.model.signature.bind(inputs)
        except TypeError as error:
            raise InputMismatchError(f"{self.name}: {error}. {_NAME_THE_INPUTS}") from error
        return {key: self._place(key, tensor) for key, tensor in bound.items()}

    def _place(self, key: Key, tensor: Tensor) -> Tensor:
        dtype = self.model.input_dtype if tensor.is_floating_point() or key in self.as_floats else tensor.dtype
        layout = torch.channels_last if self.channels_last and tensor.ndim == 4 else torch.contiguous_format
        return tensor.to(self.device, dtype, copy=True, memory_format=layout)

    def run(
        self,
        placed: Mapping[Key, Tensor],
        interception: AbstractContextManager[object] | None = None,
        forward: Callable[..., object] | None = None,
    ) -> dict[str, Tensor]:
        """The floating-point tensors that the model, or a variant of its `forward`, returns, by name."""
        forward = forward or self.model.module
        in_order = [tensor for key, tensor in placed.items() if isinstance(key, int)]
        by_name = {key: tensor for key, tensor in placed.items() if isinstance(key, str)}
        try:
            with torch.inference_mode(), unoptimised(), full_precision(self.device), interception or nullcontext():
                result = forward(*in_order, **by_name)
        except Exception as error:
            if is_out_of_memory(error) or isinstance(error, InputError):
                raise
            elsewhere = f" Or try --device cpu: it ran on {self.device}." * (self.device.type != "cpu")
            raise InputMismatchError(
                f"{self.name}: does not run on {_describe(placed, self.model.signature.names)}: {cause_of(error)} "
                "Check that the data is this model's: --features, --resize and --crop, or --tokenizer; and --arch."
                + elsewhere
            ) from error
        return _named_tensors(result, "output")


def _named_tensors(result: object, name: str) -> dict[str, Tensor]:
    if isinstance(result, Tensor):
        return {name: result} if result.is_floating_point() else {}
    parts: Mapping[object, object]
    if isinstance(result, Mapping):
        parts = result
    elif isinstance(result, tuple | list):
        parts = dict(zip(getattr(result, "_fields", range(len(result))), result, strict=True))
    elif is_dataclass(result):
        parts = {field.name: getattr(result, field.name) for field in fields(result)}
    else:
        parts = {"logits": result.logits} if hasattr(result, "logits") else {}
    return {
        key: value for label, part in parts.items() for key, value in _named_tensors(part, f"{name}.{label}").items()
    }


def _describe(placed: Mapping[Key, Tensor], names: Sequence[str]) -> str:
    def row(tensor: Tensor) -> str:
        return f"rows of shape {tuple(tensor.shape[1:])}, {str(tensor.dtype).removeprefix('torch.')}"

    if len(placed) == 1:
        return row(*placed.values())
    return "; ".join(
        f"{dict(enumerate(names)).get(key, key) if isinstance(key, int) else key} as {row(tensor)}"
        for key, tensor in placed.items()
    )


def cause_of(error: BaseException) -> str:
    """TorchScript puts its own traceback first."""
    text = str(error).strip()
    if "TorchScript" in text.partition("\n")[0]:
        text = text.rpartition("Error:")[2].strip()
    return (text.partition("\n")[0][:300] or type(error).__name__).rstrip(".") + "."
