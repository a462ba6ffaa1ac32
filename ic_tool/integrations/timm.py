"""timm's model folders, and the image preprocessing that its models name as their own."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import floor
from typing import Any

from ic_tool.backends.torch.construction import Uninitialised, construct
from ic_tool.backends.torch.model import Model
from ic_tool.backends.torch.state import assemble
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.core.choices import Interpolation
from ic_tool.core.errors import InputError
from ic_tool.core.messages import Doubt, doubt
from ic_tool.core.preprocessing import ImagePreprocessing, Size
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
    except (ArithmeticError, TypeError, ValueError) as error:
        raise InputError(f'{path}: its "pretrained_cfg" is damaged ({error}). Fix it.') from error
    unrepeated = doubt(
        Doubt.PREPROCESSING,
        f"{path}: timm pads or resamples its images in a way that ictool cannot repeat. "
        "For exact figures give that transform's output as the data: an .npz file of floats, or file.py:callable.",
    )
    unusual = images is None and len(settings["mean"]) == channels
    return replace(model, input_shape=settings["input_size"], images=images, image_messages=(unrepeated,) * unusual)


def _preprocessing(settings: Mapping[str, Any]) -> ImagePreprocessing | None:
    """timm's evaluation transform, unless it pads the image or resamples it in a rare way."""
    _, height, width = settings["input_size"]
    scaled = (floor(height / settings["crop_pct"]), floor(width / settings["crop_pct"]))
    is_squashed = settings["crop_mode"] == "squash"
    if settings["interpolation"] not in tuple(Interpolation):
        return None
    if not is_squashed and (settings["crop_mode"] != "center" or height != width):
        return None
    resize: Size = scaled if is_squashed else scaled[0]
    mean, std = (tuple(map(float, settings[key])) for key in ("mean", "std"))
    return ImagePreprocessing(
        mean, std, resize, height if height == width else (height, width), settings["interpolation"]
    )
