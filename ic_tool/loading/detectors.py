"""Whether a model is an object detector that ictool runs."""

from ic_tool.backends.onnx.yolo import yolo_detector
from ic_tool.backends.torch.detector import NetworkDetector
from ic_tool.backends.torch.model import Model
from ic_tool.integrations.torchvision_detectors import torchvision_detector
from ic_tool.integrations.transformers_detectors import TransformersDetector, is_transformers_detector
from ic_tool.loading.load_model import ModelOptions


def detector_of(model: Model, options: ModelOptions) -> NetworkDetector | None:
    if is_transformers_detector(model.module):
        return TransformersDetector(model, options.trust)
    return torchvision_detector(model) or yolo_detector(model, dict(options.arch_arguments))
