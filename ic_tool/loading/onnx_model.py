"""Loading an ONNX model."""

from collections.abc import Iterator

import numpy as np
import torch

from ic_tool.backends.onnx.module import OnnxModule
from ic_tool.backends.onnx.operators import LAYERS, RESHAPES
from ic_tool.backends.onnx.scores import classes_of, unread_outputs
from ic_tool.backends.onnx.train_mode import train_mode_messages
from ic_tool.backends.torch.model import Model, TextLimits
from ic_tool.checkpoints.onnx_file import PACKAGES, OnnxCheckpoint
from ic_tool.core.errors import listing
from ic_tool.core.messages import Message, note
from ic_tool.core.signature import Signature
from ic_tool.core.user_code import import_extra
from ic_tool.loading.onnx_configuration import with_configuration


def load_onnx(checkpoint: OnnxCheckpoint, trust: bool) -> Model:
    runtime = import_extra("onnxruntime", str(checkpoint.path), PACKAGES)
    module = OnnxModule(checkpoint).eval()
    names, first = tuple(each.name for each in module.inputs), module.inputs[0]
    optional, shape = tuple(each.name for each in module.inputs if each.is_optional), first.shape or (None,)
    row = (shape[3], *shape[1:3]) if first.channels_last else shape[1:]
    is_text = first.dtype.kind == "i" and len(row) == 1
    classes = {classes_of(checkpoint.graph, each) for each in module.scores}
    model = Model(
        checkpoint,
        module,
        "eager",
        None,
        f"onnxruntime {runtime.__version__}",
        module.attributes,
        Signature(names, frozenset(names) - {*optional}, len(names), optional_inputs=optional),
        cpu_only="onnxruntime runs it",
        why_no_head=_computed_weight(module),
        input_dtype=torch.float64 if any(each.dtype == np.float64 for each in module.inputs) else torch.float32,
        fixed_batch=shape[0],
        input_shape=tuple(filter(None, row)) if row and all(row) else None,
        classes=classes.pop() if len(classes) == 1 else None,
        text_limits=TextLimits(fixed_length=row[0] if is_text else None, trusted=trust),
        messages=tuple(_messages(checkpoint, module)),
    )
    return with_configuration(model, checkpoint.file, is_text, trust)


def _computed_weight(module: OnnxModule) -> str | None:
    """A head that is computed can at most be scaled. This is what to say where it cannot."""
    for name in (step.inputs[1] for step in module.steps.values() if step.operator in LAYERS):
        while (step := module.steps.get(name)) and step.operator in (*RESHAPES, "Transpose", "Cast"):
            name = step.inputs[0]
        if step:
            return (
                f"its head's weight comes from {step.operator}. Export it with the weight as an initializer of floats"
            )
    return None


def _messages(checkpoint: OnnxCheckpoint, module: OnnxModule) -> Iterator[Message]:
    if module.inputs[0].channels_last:
        yield note(f"{checkpoint.name}: takes its channels last, and images are given so.")
    if unread := unread_outputs(checkpoint.graph):
        yield note(f"{checkpoint.name}: {listing(unread)} is not read, since it is no tensor, ZipMap or fixed list.")
    yield from train_mode_messages(checkpoint.graph, checkpoint.name)
