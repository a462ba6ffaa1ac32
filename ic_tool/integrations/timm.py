"""timm's model folders, and the image preprocessing that its models name as their own."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from importlib import import_module
from math import floor
from typing import Any

from ic_tool.backends.torch.construction import Uninitialised, construct
from ic_tool.backends.torch.model import Model
from ic_tool.backends.torch.state import assemble
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.core.choices import Interpolation
from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import ImagePreprocessing, ImageProcessor, Size
from ic_tool.core.user_code import import_extra

TIMM_PREFIX = "timm:"


def load_timm(checkpoint: Checkpoint, configuration: Mapping[str, Any], arguments: Mapping[str, object]) -> Model:
    folder = checkpoint.path
    timm = import_extra("timm", str(folder))
    name = f"{TIMM_PREFIX}{configuration['architecture']}"
    with Uninitialised():
        module = construct(f"{folder}: {name}", partial(timm.create_model, f"local-dir:{folder}"), arguments)
    model, labels = with_timm_settings(assemble(module, checkpoint, name)), configuration.get("label_names")
    has_labels = isinstance(labels, list) and len(labels) == module.num_classes
    return replace(model, classes=tuple(map(str, labels)) if has_labels and labels else None)


def with_timm_settings(model: Model) -> Model:
    path = model.checkpoint.path
    settings = import_extra("timm.data", str(path)).resolve_model_data_config(model.module)
    # `in_chans` and `img_size` change the network, and not always the settings that it carries.
    first = next((each for each in model.module.parameters() if each.ndim == 4), None)
    channels = getattr(model.module, "in_chans", None) or (3 if first is None else first.shape[1])
    size = getattr(getattr(model.module, "patch_embed", None), "img_size", None) or settings["input_size"][1:]
    try:
        settings["input_size"] = (channels, *size)
        images = _preprocessing(settings) if len(settings["mean"]) == channels else None
    except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError) as error:
        raise InputError(f'{path}: its "pretrained_cfg" is damaged ({error}). Fix it.') from error
    return replace(model, input_shape=settings["input_size"], images=images)


def _preprocessing(settings: Mapping[str, Any]) -> ImagePreprocessing:
    """timm's evaluation transform, with the plain steps that come nearest to it."""
    transform = import_module("timm.data").create_transform(**settings)
    digest = f"{import_module('timm').__version__} {sorted(settings.items())}"
    processor = ImageProcessor("timm transform", digest, lambda image: {"pixel_values": transform(image)[None]})
    _, height, width = settings["input_size"]
    scaled = (floor(height / settings["crop_pct"]), floor(width / settings["crop_pct"]))
    resize: Size = scaled if settings["crop_mode"] == "squash" else max(scaled)
    mean, std = (tuple(map(float, settings[key])) for key in ("mean", "std"))
    interpolation = settings["interpolation"] if settings["interpolation"] in tuple(Interpolation) else "bilinear"
    crop: Size = height if height == width else (height, width)
    return ImagePreprocessing(mean, std, resize, crop, interpolation, processor=processor)
