"""A model as timm saves it for the Hugging Face hub."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import floor
from typing import Any

from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import ImagePreprocessing, Size
from ic_tool.models.architectures import TIMM_PREFIX, construct, import_extra, uninitialised
from ic_tool.models.eager import assemble
from ic_tool.models.model import Model


def load_timm(checkpoint: Checkpoint, configuration: Mapping[str, Any], arguments: Mapping[str, object]) -> Model:
    folder = checkpoint.path
    timm = import_extra("timm", str(folder))
    name = f"{TIMM_PREFIX}{configuration['architecture']}"
    with uninitialised():
        module = construct(f"{folder}: {name}", partial(timm.create_model, f"local-dir:{folder}"), arguments)
    model = assemble(module, checkpoint, name)
    settings = import_extra("timm.data", str(folder)).resolve_model_data_config(module)
    labels = configuration.get("label_names")
    has_labels = isinstance(labels, list) and len(labels) == module.num_classes
    try:
        images = _preprocessing(settings)
    except (ArithmeticError, TypeError, ValueError) as error:
        raise InputError(f'{folder}: "pretrained_cfg" in config.json is damaged ({error}). Mend it.') from error
    return replace(
        model,
        input_shape=tuple(settings["input_size"]),
        classes=tuple(map(str, labels)) if has_labels and labels else None,
        images=images,
    )


def _preprocessing(settings: Mapping[str, Any]) -> ImagePreprocessing | None:
    """timm's evaluation transform, unless it pads the image or resamples it in a rare way."""
    _, height, width = settings["input_size"]
    scaled = (floor(height / settings["crop_pct"]), floor(width / settings["crop_pct"]))
    is_squashed = settings["crop_mode"] == "squash"
    if settings["interpolation"] not in ("nearest", "bilinear", "bicubic", "lanczos"):
        return None
    if not is_squashed and (settings["crop_mode"] != "center" or height != width):
        return None
    resize: Size = scaled if is_squashed else scaled[0]
    mean, std = (tuple(map(float, settings[key])) for key in ("mean", "std"))
    return ImagePreprocessing(
        mean, std, resize, height if height == width else (height, width), settings["interpolation"]
    )
