"""torchvision's detectors by name, built with as many classes as a checkpoint has."""

from collections.abc import Callable
from functools import partial

from torch import nn

from ic_tool.integrations.torchvision_table import Shapes

_RCNN, _DENSE = "roi_heads.box_predictor.cls_score.bias", "head.classification_head.cls_logits.bias"
_SSD = "head.classification_head.module_list.0"
# Each with a bias that scores its classes, and the anchors that it does so for.
DETECTORS = {
    "fasterrcnn_resnet50_fpn": (_RCNN, 1),
    "fasterrcnn_resnet50_fpn_v2": (_RCNN, 1),
    "fasterrcnn_mobilenet_v3_large_fpn": (_RCNN, 1),
    "fasterrcnn_mobilenet_v3_large_320_fpn": (_RCNN, 1),
    "retinanet_resnet50_fpn": (_DENSE, 9),
    "retinanet_resnet50_fpn_v2": (_DENSE, 9),
    "fcos_resnet50_fpn": (_DENSE, 1),
    "ssd300_vgg16": (f"{_SSD}.bias", 4),
    "ssdlite320_mobilenet_v3_large": (f"{_SSD}.1.bias", 6),
}


def detectors_like(shapes: Shapes) -> list[str]:
    """Weights do not tell the image's size or the post-processing, so the user has to name one."""
    return [name for name, (key, _) in DETECTORS.items() if any(each.endswith(key) for each in shapes)]


def detector_factory(name: str, shapes: Shapes) -> Callable[..., nn.Module]:
    key, anchors = DETECTORS[name]
    outputs = next((shape[0] for each, shape in shapes.items() if each.endswith(key) and shape), None)
    return partial(_build, name, num_classes=outputs and outputs // anchors)


def _build(name: str, **arguments: object) -> nn.Module:
    from torchvision.models import get_model

    # Its builders pass over an argument that they do not know, and the two kinds spell these differently.
    for key in ("score_thresh", "nms_thresh", "detections_per_img"):
        right, wrong = (f"box_{key}", key) if name.startswith("fasterrcnn") else (key, f"box_{key}")
        if wrong in arguments:
            raise TypeError(f"it takes {right}, and not {wrong}")
    module: nn.Module = get_model(name, **{**arguments, "weights_backbone": None})
    return module
