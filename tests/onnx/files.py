"""Making ONNX files as users do, and running them in onnxruntime alone. Nothing here imports ictool."""

import contextlib
import io
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper

from tests.command import save_rows
from tests.reference import draw_labels

EVALUATE = "--data", "rows.npz", "--json"
REFIT = "--mode", "O", "--l2", 0.01, "--fit-split", "all", "--allow-mismatch", "--accept", "unseen,shares,worse"
CALIBRATE = *EVALUATE, *REFIT
HAS_DYNAMO = torch.__version__ >= "2.9"


@contextlib.contextmanager
def silence():
    with (
        warnings.catch_warnings(),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        warnings.simplefilter("ignore")
        yield


def export(network, path="model.onnx", *, dynamo=False, free=(0,), options=None, **example):
    """`free` are the axes of each input that may have any size."""
    if dynamo:
        sizes = dict.fromkeys(free, torch.export.Dim.DYNAMIC)
        axes = {"dynamic_shapes": [sizes] * len(example)} if free else {}
    else:
        axes = {"dynamic_axes": {name: {axis: f"axis_{axis}" for axis in free} for name in example}}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    settings = {"input_names": list(example), "dynamo": dynamo, "verbose": False, **axes, **(options or {})}
    with silence():
        torch.onnx.export(network, tuple(example.values()), str(path), **settings)


def run(path, batch=1, output=0, **inputs):
    """One output, as float64. A map for each row becomes a row of its values, in the order of its sorted keys."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session, parts = onnxruntime.InferenceSession(str(path), options), []
    arrays = {
        each.name: np.asarray(inputs[each.name], np.float16 if "float16" in each.type else None)
        for each in session.get_inputs()
    }
    for start in range(0, len(next(iter(arrays.values()))), batch):
        found = session.run(None, {name: each[start : start + batch] for name, each in arrays.items()})[output]
        parts.append([[row[key] for key in sorted(row)] for row in found] if isinstance(found, list) else found)
    return torch.from_numpy(np.concatenate(parts)).double()


def save_graph(text, path="model.onnx", opset=17, **weights):
    """From ONNX's own text syntax."""
    header = f'<ir_version: 9, opset_import: ["": {opset}, "ai.onnx.ml": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header}\n{text}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(each), name) for name, each in weights.items())
    onnx.save(model, path)
    return model


def make_sparse(model, name):
    stored = next(each for each in model.graph.initializer if each.name == name)
    values = numpy_helper.to_array(stored)
    parts = numpy_helper.from_array(values.flatten(), name), numpy_helper.from_array(np.arange(values.size))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, values.shape))
    model.graph.initializer.remove(stored)


def label_rows(x, logits):
    """Writes rows.npz, with labels on which those logits are over-confident."""
    save_rows("rows.npz", x, y := draw_labels(logits / 3))
    return y


def operators_in(path):
    return {node.op_type for node in onnx.load(str(path), load_external_data=False).graph.node}
