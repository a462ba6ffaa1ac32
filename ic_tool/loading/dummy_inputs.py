"""Studying a model with no data, on made-up rows of a shape that it accepts."""

from collections.abc import Iterator

import torch

from ic_tool.backends.backend import PROBE_ROWS, InputMismatchError
from ic_tool.backends.batches import cycled
from ic_tool.backends.onnx.reference import held_to_reference
from ic_tool.backends.torch.model import Model
from ic_tool.backends.torch.network import Network, study
from ic_tool.backends.torch.outputs import Request
from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import Inputs, TextSettings
from ic_tool.data.pixels import processed
from ic_tool.integrations.tokenizing import has_tokenizer, load_tokenizer

_IMAGE_SIDES = (32, 28, 224, 64, 96, 128, 256, 299, 384)
_WEIGHTS_CONSULTED = 4
_SEQUENCE = 16


class UnknownInputError(InputError):
    """None of the usual inputs suits the model."""


def study_without_data(model: Model, shape: tuple[int, ...] | None, head: str | None) -> tuple[Network, Inputs]:
    for inputs in _guesses(model, shape):
        try:
            return held_to_reference(study, model, inputs, torch.device("cpu"), Request(head)), inputs
        except InputMismatchError:
            if shape:
                raise
    raise UnknownInputError(
        f"{model.checkpoint.path}: its input shape cannot be told from the file, so its head cannot be found. "
        "Give --input-shape (one row's, as in 3,224,224), --data or --head."
    )


def _guesses(model: Model, stated: tuple[int, ...] | None) -> Iterator[Inputs]:
    generator = torch.Generator().manual_seed(0)
    if not stated and model.text_limits.vocabulary and has_tokenizer(model.text_limits.home or model.checkpoint.path):
        texts = ["One row.", "Another, which is a little longer.", "A third"]
        yield load_tokenizer(model, TextSettings()).encode([texts])
    if not stated and model.images and (processor := model.images.processor):
        noise = torch.randint(256, (1, 224, 224, len(model.images.mean)), generator=generator, dtype=torch.uint8)
        yield cycled(processed(model.checkpoint.name, noise, processor), PROBE_ROWS)
    for shape in [stated] if stated else dict.fromkeys(_shapes(model)):
        yield torch.randn(PROBE_ROWS, *shape, generator=generator)
    if not stated or len(stated) == 1:
        yield torch.randint(1, 3, (PROBE_ROWS, *(stated or model.input_shape or (_SEQUENCE,))), generator=generator)


def _shapes(model: Model) -> Iterator[tuple[int, ...]]:
    """The first layers' weights give the width of a table, or the channels of an image."""
    if model.input_shape:
        yield model.input_shape
    weights = [tensor.shape for tensor in model.live_tensors().values() if tensor.ndim >= 2]
    for shape in weights[:_WEIGHTS_CONSULTED]:
        if len(shape) == 2:
            yield from [(shape[1],), (_SEQUENCE, shape[1])]
        else:
            yield from (
                (shape[1], *[side] * (len(shape) - 2)) for side in _IMAGE_SIDES[: 1 if len(shape) > 4 else None]
            )
