"""ONNX files from many makers. ictool must give onnxruntime's outputs for each, before and after calibrating it.

It may refuse to calibrate one only by an operator that the file holds, and that its maker here expects.
"""

import csv
import logging
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime
import torch
from torch.nn import functional as F

from tests import heads
from tests.onnx import networks
from tests.onnx.files import CALIBRATE, EVALUATE, export, operators_in, run, silence


class NotMadeError(Exception):
    """The exporter or the converter failed, or onnxruntime cannot run what it wrote."""


@dataclass(frozen=True)
class Job:
    """For the model.onnx in the working folder."""

    inputs: dict
    read: Callable  # from its output to log-probabilities, (rows, classes, *positions)
    output: int = 0
    batch: int = 1
    classes: np.ndarray | None = None  # the labels that stand for them
    obstacles: str = "$^"  # a pattern of the operators that may keep it from being calibrated
    flags: tuple = ()
    tolerance: float = 1e-4

    def expected(self, path):
        return self.read(run(path, self.batch, self.output, **self.inputs))


def check(ictool, name):
    """The mode that was folded in, or the operator by which that was refused."""
    torch.manual_seed(seed := zlib.crc32(name.encode()))
    np.random.seed(seed)
    try:
        with silence():
            before = (job := FILES[name]()).expected("model.onnx")
    except Exception as error:
        raise NotMadeError(str(error).strip().partition("\n")[0][:200]) from error
    y = heads.draw_classes(before / 3)
    np.savez("rows.npz", **job.inputs, y=y if job.classes is None else job.classes[y])
    flags = *job.flags, "--no-cache", "--predictions", "out.csv"

    _compare(ictool("evaluate", "model.onnx", *EVALUATE, *flags), before, y, job.tolerance)
    outcome = ictool("calibrate", "model.onnx", *CALIBRATE, *flags)
    if outcome.status == 2:
        named = [each for each in operators_in("model.onnx") if re.search(rf"\b{each}\b", outcome.refusal)]
        expected = [each for each in named if re.fullmatch(job.obstacles, each)]
        assert expected, outcome.refusal
        return f"refused: {expected[0]}"
    after = job.expected("model.calibrated.onnx")
    _compare(outcome, after, y, job.tolerance)
    assert not torch.equal(before, after)
    return f"calibrated: {outcome.json['mode']}"


def _compare(outcome, expected, y, tolerance):
    """Each row's probabilities; with one at each position, each row's loss and confidence."""
    assert outcome.status == 0, outcome.stderr
    with Path("out.csv").open() as file:
        lines = list(csv.DictReader(file))[-len(y) :]
    expected = expected.clamp(min=np.log(np.finfo(float).eps)) if expected.isinf().any() else expected
    losses = F.nll_loss(expected, y, reduction="none")
    if y.ndim > 1:
        names = ["nll", "mean_confidence"]
        wanted = torch.stack([each.flatten(1).mean(1) for each in (losses, expected.amax(1).exp())], 1)
    else:
        names = [name for name in lines[0] if name.startswith("prob")]
        wanted = expected.exp()[:, -len(names) :]
    found = torch.tensor([[float(line[name]) for name in names] for line in lines], dtype=torch.float64)
    torch.testing.assert_close(found, wanted, rtol=tolerance, atol=tolerance)
    torch.testing.assert_close(outcome.metrics["nll"], losses.mean().item(), rtol=5 * tolerance, atol=tolerance)


@cache
def _exported(make, exporter):
    """Once for all its conversions."""
    with TemporaryDirectory() as folder, torch.random.fork_rng():
        torch.manual_seed(0)
        network, job = make()
        example = {name: each[:2] for name, each in job.inputs.items()}
        settings = {"free": getattr(network, "free", (0,)), **EXPORTERS[exporter]}
        export(network, path := Path(folder, "model.onnx"), **settings, **example)
        return onnx.load(path), replace(job, batch=1 if settings["free"] else 2)


def _from_torch(make, exporter, conversion):
    model, job = _exported(make, exporter)
    onnx.save(model, "plain.onnx")
    return CONVERSIONS[conversion](job)


def _own(kind):
    network = heads.lively(kind)
    with torch.no_grad():
        output = network(torch.zeros(2, *kind.shape))
    rows = 8 if torch.is_tensor(output) and output[0].numel() > heads.CLASSES else 60
    obstacles = {networks.Bounded: "Tanh", networks.SurestStep: "GatherElements"}.get(kind, "$^")
    read = partial(networks.log_probabilities, kind)
    return network, Job({"x": torch.randn(rows, *kind.shape)}, read, obstacles=obstacles)


def _of_transformers(name):
    import transformers

    kind = getattr(transformers, name)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    sizes |= {"vocab_size": 20, "pad_token_id": 0, "image_size": 8, "patch_size": 4, "hidden_dim": 16}
    network = kind(kind.config_class(**sizes, num_labels=3, initializer_range=0.5, use_cache=False))
    if "Image" in name:
        inputs = {"pixel_values": torch.randn(60, 3, 8, 8)}
    else:
        mask = (torch.arange(9) < torch.randint(3, 10, (60, 1))).long()
        inputs = {"input_ids": torch.randint(3, 20, (60, 9)) * mask, "attention_mask": mask}
    return networks.Logits(network, list(inputs)), Job(inputs, lambda output: output.movedim(-1, 1).log_softmax(1))


def _as_it_is(job):
    Path("plain.onnx").rename("model.onnx")
    return job


def _with_external_data(job):
    onnx.save(onnx.load("plain.onnx"), "model.onnx", save_as_external_data=True, location="data", size_threshold=80)
    return job


def _in_float16(keep_io_types, job):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load("plain.onnx"), keep_io_types=keep_io_types), "model.onnx")
    return replace(job, tolerance=5e-3)


def _optimised(level, job):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath, options.log_severity_level = "model.onnx", 4
    onnxruntime.InferenceSession("plain.onnx", options)
    fused = "|FusedGemm" * ("Tanh" in job.obstacles)
    return replace(job, obstacles=f"{job.obstacles}|ReorderOutput{fused}")


def _quantised(form, job, *, with_head=True):
    from onnxruntime import quantization

    nodes = onnx.load("plain.onnx").graph.node
    head = max(place for place, each in enumerate(nodes) if re.search("Gemm|MatMul|Conv", each.op_type))
    # The dynamic quantiser turns each Gemm into a MatMul of a longer name.
    left = {
        "nodes_to_exclude": [] if with_head else [each.name + end for each in nodes[head:] for end in ("", "_MatMul")]
    }
    logging.disable(logging.WARNING)
    try:
        if form == "dynamic":
            quantization.quantize_dynamic("plain.onnx", "model.onnx", weight_type=quantization.QuantType.QUInt8, **left)
        else:
            starts = range(0, 8, job.batch)
            rows = ({name: each[at : at + job.batch].numpy() for name, each in job.inputs.items()} for at in starts)
            reader = type("Reader", (), {"get_next": lambda _: next(rows, None)})()
            form = getattr(quantization.QuantFormat, form)
            quantization.quantize_static("plain.onnx", "model.onnx", reader, quant_format=form, **left)
    finally:
        logging.disable(logging.NOTSET)
    obstacles = f"{job.obstacles}|.*(Integer|[qQ]uantize|QLinear|QGemm).*"
    obstacles += "|Div" * ("ReduceL2" in operators_in("plain.onnx"))  # a cosine head, whose scale is now quantised
    return replace(job, obstacles=obstacles, flags=("--batch-size", job.batch, "--accept", "model"))


def _of_scikit_learn(name, labels, zipmap):
    from skl2onnx import to_onnx

    make, obstacles = _estimators()[name]
    classes, x = np.array(LABELS[labels]), np.random.randn(360, 4).astype(np.float32)
    y = heads.draw_classes(torch.from_numpy(x[:, : len(classes)]) * 2).numpy()
    estimator = make().fit(x[60:], classes[y[60:]])
    options = {} if zipmap or not hasattr(estimator, "predict_proba") else {"zipmap": False}
    onnx.save(to_onnx(estimator, x[:1], options=options or None, target_opset={"": 17, "ai.onnx.ml": 3}), "model.onnx")

    def read(output):
        if hasattr(estimator, "predict_proba"):
            return output.clamp(min=0).log()
        return F.pad(output, (len(classes) - output.shape[1], 0)).log_softmax(1)

    return Job({"X": x[:60]}, read, 1, classes=classes, obstacles=obstacles)


def _estimators():
    from sklearn import calibration, discriminant_analysis, ensemble, multiclass, naive_bayes, neighbors, svm, tree
    from sklearn.linear_model import LogisticRegression, SGDClassifier
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    trees, scaled = "TreeEnsembleClassifier", partial(make_pipeline, StandardScaler())
    return {
        "logistic": (LogisticRegression, "$^"),
        "scaled logistic": (lambda: scaled(LogisticRegression()), "$^"),
        "discriminant": (discriminant_analysis.LinearDiscriminantAnalysis, "$^"),
        "linear SVM": (svm.LinearSVC, "$^"),
        "MLP": (partial(MLPClassifier, (8,), learning_rate_init=0.02), "$^"),
        "SGD": (partial(SGDClassifier, "log_loss", alpha=0.05), "Reciprocal"),
        "one against the rest": (lambda: multiclass.OneVsRestClassifier(LogisticRegression()), "LpNormalization"),
        "Platt-scaled": (
            lambda: calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2),
            "Not|ArrayFeatureExtractor",
        ),
        "tree": (partial(tree.DecisionTreeClassifier, max_depth=4), trees),
        "forest": (partial(ensemble.RandomForestClassifier, 7), trees),
        "boosting": (partial(ensemble.GradientBoostingClassifier, n_estimators=10), trees),
        "naive Bayes": (naive_bayes.GaussianNB, "Pow|ReduceLogSumExp"),
        "neighbours": (neighbors.KNeighborsClassifier, "Equal|TopK|Cast"),
    }


EXPORTERS = {
    "opset 11": {"options": {"opset_version": 11}},
    "opset 17": {"options": {"opset_version": 17}},
    "unfolded, fixed batch": {
        "free": (),
        "options": {"do_constant_folding": False, "keep_initializers_as_inputs": True},
    },
    "dynamo": {"dynamo": True},
}
CONVERSIONS = {
    "plain": _as_it_is,
    "external data": _with_external_data,
    "float16": partial(_in_float16, False),
    "float16 inside": partial(_in_float16, True),
    **{f"optimised {level.lower()}": partial(_optimised, level) for level in ("BASIC", "EXTENDED", "ALL")},
    **{f"quantised {form}": partial(_quantised, form) for form in ("dynamic", "QDQ", "QOperator")},
    **{f"quantised {form} body": partial(_quantised, form, with_head=False) for form in ("dynamic", "QDQ")},
}
_TRANSFORMERS = [f"{each}ForSequenceClassification" for each in ("Bert", "DistilBert", "Roberta", "GPT2")]
_TRANSFORMERS += ["BertForTokenClassification", "ViTForImageClassification"]
NETWORKS = {kind.__name__: partial(_own, kind) for kind in networks.ALL}
NETWORKS |= {name: partial(_of_transformers, name) for name in _TRANSFORMERS}
ESTIMATORS = "logistic", "scaled logistic", "discriminant", "linear SVM", "MLP", "SGD", "one against the rest"
ESTIMATORS += "Platt-scaled", "tree", "forest", "boosting", "naive Bayes", "neighbours"
LABELS = {"0 and 1": [0, 1], "two words": ["ham", "spam"], "1 to 3": [1, 2, 3], "three words": ["ant", "bee", "cat"]}
FILES = {
    f"{name} / {exporter} / {conversion}": partial(_from_torch, make, exporter, conversion)
    for (name, make), exporter, conversion in product(NETWORKS.items(), EXPORTERS, CONVERSIONS)
    if conversion == "plain" or exporter in ("opset 17", "dynamo")
    if exporter != "opset 11" or name not in _TRANSFORMERS  # their attention needs 14
} | {
    f"{name} / skl2onnx / {labels}{', ZipMap' * zipmap}": partial(_of_scikit_learn, name, labels, zipmap)
    for name, labels, zipmap in product(ESTIMATORS, LABELS, (False, True))
}
