"""A model as timm saves it for the Hugging Face hub."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.models.architectures import TIMM_PREFIX, construct, import_extra, uninitialised
from ic_tool.models.eager import assemble
from ic_tool.models.model import Model
from ic_tool.models.timm_settings import with_timm_settings


def load_timm(checkpoint: Checkpoint, configuration: Mapping[str, Any], arguments: Mapping[str, object]) -> Model:
    folder = checkpoint.path
    timm = import_extra("timm", str(folder))
    name = f"{TIMM_PREFIX}{configuration['architecture']}"
    with uninitialised():
        module = construct(f"{folder}: {name}", partial(timm.create_model, f"local-dir:{folder}"), arguments)
    model, labels = with_timm_settings(assemble(module, checkpoint, name)), configuration.get("label_names")
    has_labels = isinstance(labels, list) and len(labels) == module.num_classes
    return replace(model, classes=tuple(map(str, labels)) if has_labels and labels else None)
