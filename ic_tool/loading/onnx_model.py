"""Loading an ONNX model."""

import re

import numpy as np
import torch

from ic_tool.backends.onnx.module import OnnxModule
from ic_tool.backends.torch.model import Model, TextLimits
from ic_tool.checkpoints.onnx_file import OnnxCheckpoint
from ic_tool.core.errors import InputError
from ic_tool.core.messages import note
from ic_tool.core.signature import Signature

_QUANTISED = re.compile(r"Q[A-Z]|Quantize|Dequantize|Integer|NBits")


def load_onnx(checkpoint: OnnxCheckpoint) -> Model:
    module = OnnxModule(checkpoint).eval()
    if not (inputs := module.session.inputs):
        raise InputError(f"{checkpoint.path}: takes no input. Export the model with an example of one.")
    names, first = tuple(each.name for each in inputs), inputs[0]
    row = (first.shape[3], *first.shape[1:3]) if first.channels_last else first.shape[1:]
    is_quantised = any(_QUANTISED.search(each) for each in module.stopped_at)
    is_text = first.dtype.kind == "i" and len(row) == 1
    return Model(
        checkpoint,
        module,
        "eager",
        None,
        "",
        module.attributes,
        Signature(names, frozenset(names), len(names)),
        cpu_only="onnxruntime runs it",
        why_no_head="its head is quantised. Calibrate the model before it is quantised" if is_quantised else None,
        input_dtype=torch.float64 if first.dtype == np.float64 else torch.float32,
        fixed_batch=first.shape[0] if first.shape else None,
        input_shape=tuple(filter(None, row)) if row and all(row) else None,
        text_limits=TextLimits(fixed_length=row[0] if is_text else None),
        messages=(note(f"{checkpoint.path}: takes its channels last, and images are given so."),) * first.channels_last,
    )
