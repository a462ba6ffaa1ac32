"""Whether a model is an object detector that ictool runs."""

from ic_tool.backends.onnx.yolo import yolo_detector
from ic_tool.backends.torch.detector import NetworkDetector
from ic_tool.backends.torch.model import Model
from ic_tool.checkpoints.onnx_file import OnnxCheckpoint
from ic_tool.core.errors import InputError
from ic_tool.integrations.torchvision_detectors import torchvision_detector
from ic_tool.integrations.transformers_detectors import TransformersDetector, is_transformers_detector
from ic_tool.integrations.transformers_folder import DETECTORS
from ic_tool.loading.load_model import ModelOptions


def detector_of(model: Model, options: ModelOptions) -> NetworkDetector | None:
    is_adapter = model.checkpoint.holds == "adapter" and any(map(is_transformers_detector, model.module.modules()))
    if is_adapter or (isinstance(model.checkpoint, OnnxCheckpoint) and DETECTORS in str(model.architecture)):
        form, remedy = (
            ("an adapter for", "Merge it first") if is_adapter else ("an export of", "Calibrate the original")
        )
        raise InputError(
            f"{model.checkpoint.name}: is {form} a detector of transformers, which ictool does not run. {remedy}."
        )
    if is_transformers_detector(model.module):
        return TransformersDetector(model, options.trust)
    return torchvision_detector(model) or yolo_detector(model, dict(options.arch_arguments))
