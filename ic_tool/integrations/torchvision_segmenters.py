"""torchvision's segmentation models: telling them by their keys, and building one as a checkpoint has it."""

from collections.abc import Callable
from functools import partial

from torch import nn

from ic_tool.integrations.torchvision_table import Shapes

_LAST_BLOCK = {"resnet101": "backbone.layer3.22.conv3.weight", "resnet50": "backbone.layer3.5.conv3.weight"}
_MOBILENET = "backbone.16.0.weight"
_FCN, _DEEPLAB = "classifier.4.weight", "classifier.0.project.0.weight"
# Each with the keys that tell it from those after it.
SEGMENTERS = {
    "lraspp_mobilenet_v3_large": (_MOBILENET, "classifier.low_classifier.weight"),
    "deeplabv3_mobilenet_v3_large": (_MOBILENET, _DEEPLAB),
    **{f"deeplabv3_{body}": (key, _DEEPLAB) for body, key in _LAST_BLOCK.items()},
    **{f"fcn_{body}": (key, _FCN) for body, key in _LAST_BLOCK.items()},
}


def recognise_segmenter(shapes: Shapes) -> str | None:
    return next((name for name, keys in SEGMENTERS.items() if all(key in shapes for key in keys)), None)


def segmenter_factory(name: str, shapes: Shapes) -> Callable[..., nn.Module]:
    return partial(_build, name, shapes)


def _build(name: str, shapes: Shapes, **arguments: object) -> nn.Module:
    from torchvision.models import get_model

    head = shapes.get(_FCN) or shapes.get("classifier.low_classifier.weight")
    aux = shapes.get(f"aux_{_FCN}")
    implied = ({"num_classes": head[0]} if head else {}) | ({"aux_loss": True} if aux else {})
    module: nn.Module = get_model(name, **{**implied, **arguments, "weights_backbone": None})
    if aux and getattr(module, "aux_classifier", None):  # fine-tuning often replaces only the main head
        module.get_submodule("aux_classifier").add_module("4", nn.Conv2d(aux[1], aux[0], 1))
    return module
