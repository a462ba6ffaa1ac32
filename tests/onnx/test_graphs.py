"""Each thing that an ONNX file can say is read, or refused by its name with a remedy that works."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.inliner import inline_local_functions

from tests import heads
from tests.onnx import networks
from tests.onnx.files import CALIBRATE, EVALUATE, export, label_rows, make_sparse, operators_in, run, save_graph
from tests.reference import draw_labels, figures, loss_and_accuracy, noted, warned

MAIN = "main (float[N, 4] x) => (float[N, 3] out)"
W, B = np.float32([[2, 0, -1], [0, 3, 1], [-2, 1, 0], [1, -1, 2]]), np.float32([0.5, 0, -0.5])
LISTED = f"float[4, 3] {{{', '.join(map(str, W.flatten()))}}}"
FUNCTION = '<domain: "local", opset_import: ["": 17]>'
IS_LARGE = "size = Size(x) is_large = Greater(size, one)"
SOFTMAX_BRANCH = "{0} = {0} () => (float[N, 3] {0}_out) {{ {0}_out = Softmax(z) }}"
CALIBRATED = {
    "unsorted nodes": f"{MAIN} {{ out = Add(z, b) z = MatMul(h, w) h = Tanh(x) }}",
    "a function": f"{MAIN} {{ out = local.Head(x, w, b) }} {FUNCTION} Head (i, j, k) => (o) {{ o = Gemm(i, j, k) }}",
    "Constant nodes": f"""{MAIN} {{
        v = Constant <value = {LISTED}> () c = Constant <value_floats = [0.5, 0.0, -0.5]> () out = Gemm(x, v, c) }}""",
    "weights that are inputs too": "main (float[N, 4] x, float[4, 3] w) => (float[N, 3] out) { out = Gemm(x, w, b) }",
    "one bias for all outputs": f"{MAIN} {{ c = Constant <value = float {{0}}> () out = Gemm(x, w, c) }}",
    "alpha and beta": f"{MAIN} {{ out = Gemm <alpha = 0.5, beta = 2.0> (x, w, b) }}",
    "a subgraph before the head": f"""{MAIN} {{ {IS_LARGE}
        h = If(is_large) <then_branch = a () => (float[N, 4] t) {{ t = Tanh(x) }},
                          else_branch = c () => (float[N, 4] e) {{ e = Relu(x) }}>
        out = Gemm(h, w, b) }}""",
    "a free batch that is built for one": f"""{MAIN} {{
        shape = Constant <value = int64[2] {{1, 4}}> () h = Reshape(x, shape) out = Gemm(h, w, b) }}""",
    "a sequence": """main (float[N, 4] x) => (seq(float[N, 3]) out) { z = Gemm(x, w, b) out = SequenceConstruct(z) }""",
    "an optional input": """main (optional(float[N, 4]) x) => (float[N, 3] out) {
        h = OptionalGetElement(x) out = Gemm(h, w, b) }""",
}
MEASURED = {
    "Einsum": f'{MAIN} {{ out = Einsum <equation = "ij,jk->ik"> (x, w) }}',
    "Softsign": f"{MAIN} {{ z = Gemm(x, w, b) s = Softsign(z) out = Add(z, s) }}",
    "Cast": f"{MAIN} {{ z = Gemm(x, w, b) whole = Cast <to = 7> (z) out = Cast <to = 1> (whole) }}",
    "If": f"""{MAIN} {{ {IS_LARGE}
        out = If(is_large) <then_branch = a () => (float[N, 3] t) {{ t = Gemm(x, w, b) }},
                            else_branch = c () => (float[N, 3] e) {{ e = MatMul(x, w) }}> }}""",
    "Loop": f"""{MAIN} {{ z = Gemm(x, w, b)
        out = Loop(one, , z) <body = a (int64 i, bool go, float[N, 3] s) => (bool on, float[N, 3] t) {{
            on = Identity(go) t = Add(s, s) }}> }}""",
}


def graph_with_rows(text):
    model, x = save_graph(text, w=W, b=B, one=np.int64(1)), torch.randn(120, 4)
    return model, x, label_rows(x, x @ torch.tensor(W))


def logits_of(path, x):
    session = onnxruntime.InferenceSession(path)
    return torch.from_numpy(np.stack([np.ravel(session.run(None, {"x": row[None]})[0]) for row in x.numpy()]))


def assert_calibrates(ictool, x, y, *flags):
    outcome = ictool("calibrate", "model.onnx", *CALIBRATE, *flags)
    before = outcome.json["results"][0]["metrics"]
    assert (before["nll"], before["accuracy"]) == figures(logits_of("model.onnx", x), y)
    assert loss_and_accuracy(outcome) == figures(logits_of("model.calibrated.onnx", x), y)
    assert outcome.json["mode"] == "O"


@pytest.mark.parametrize("name", CALIBRATED)
def test_a_head_is_refitted_with(ictool, name):
    assert_calibrates(ictool, *graph_with_rows(CALIBRATED[name])[1:])


@pytest.mark.parametrize("operator", MEASURED)
def test_what_hides_the_head_is_named_and_its_saved_scores_can_be_calibrated(ictool, operator):
    _, x, y = graph_with_rows(MEASURED[operator])
    logits = logits_of("model.onnx", x)

    assert loss_and_accuracy(ictool("evaluate", "model.onnx", *EVALUATE)) == figures(logits, y)
    assert f"come from {operator}," in (refusal := ictool("calibrate", "model.onnx", *CALIBRATE).refusal)

    assert "--scores" in refusal
    np.savez("rows.npz", logits=logits, y=y)
    before = ictool("calibrate", "--scores", "logits", *CALIBRATE).json["results"][0]["metrics"]
    assert (before["nll"], before["accuracy"]) == figures(logits, y)


def test_a_softmax_inside_a_branch_is_not_taken_for_logits(ictool):
    branches = ", ".join(SOFTMAX_BRANCH.format(each) for each in ("then_branch", "else_branch"))
    _, x, y = graph_with_rows(f"{MAIN} {{ {IS_LARGE} z = Gemm(x, w, b) out = If(is_large) <{branches}> }}")
    assert loss_and_accuracy(ictool("evaluate", "model.onnx", *EVALUATE)) == figures(run("model.onnx", x=x).log(), y)


@pytest.mark.parametrize("opset", [7, 9, 12, 13, 21])
def test_softmax_takes_the_axis_of_its_opset(ictool, opset):
    """Before opset 13 it runs over all axes from the second on."""
    text = "main (float[N, 4] x) => (float[N, 1, 3] out) { z = Gemm(x, w, b) r = Reshape(z, s) out = Softmax(r) }"
    save_graph(text, opset=opset, w=W, b=B, s=np.int64([-1, 1, 3]))
    y = label_rows(x := torch.randn(120, 4), x @ torch.tensor(W))
    outcome = ictool("calibrate", "model.onnx", *CALIBRATE)
    assert loss_and_accuracy(outcome) == figures(logits_of("model.calibrated.onnx", x).log(), y)


def test_a_sparse_head_is_calibrated_once_it_is_dense(ictool):
    model, x, y = graph_with_rows(text := f"{MAIN} {{ out = Gemm(x, w, b) }}")
    make_sparse(model, "w")
    onnx.save(model, "model.onnx")

    assert loss_and_accuracy(ictool("evaluate", "model.onnx", *EVALUATE)) == figures(logits_of("model.onnx", x), y)
    assert "w, is a sparse initializer" in ictool("calibrate", "model.onnx", *CALIBRATE).refusal

    save_graph(text, w=W, b=B)
    assert_calibrates(ictool, x, y)


def test_a_computed_head_is_calibrated_once_it_is_stored(ictool):
    _, x, y = graph_with_rows(f"{MAIN} {{ twice = Add(w, w) out = Gemm(x, twice, b) }}")
    assert "weight comes from Add" in ictool("calibrate", "model.onnx", *CALIBRATE).refusal
    save_graph(f"{MAIN} {{ out = Gemm(x, w, b) }}", w=2 * W, b=B)
    assert_calibrates(ictool, x, y)


def test_a_head_stored_in_a_function_is_calibrated_once_that_is_inlined(ictool):
    body = f"Head (i) => (o) {{ v = Constant <value = {LISTED}> () o = MatMul(i, v) }}"
    model, x, y = graph_with_rows(f"{MAIN} {{ out = local.Head(x) }} {FUNCTION} {body}")

    assert "Constant inside a function" in ictool("calibrate", "model.onnx", *CALIBRATE).refusal

    onnx.save(inline_local_functions(model), "model.onnx")
    assert_calibrates(ictool, x, y)


def test_a_weight_that_a_subgraph_reads_too_is_not_changed(ictool):
    branch = "{0} = {0} () => (float[N, 4] {0}_out) {{ {0}_z = MatMul(x, w) {0}_out = Gemm <transB = 1> ({0}_z, w) }}"
    branches = ", ".join(branch.format(each) for each in ("then_branch", "else_branch"))
    graph_with_rows(f"{MAIN} {{ {IS_LARGE} h = If(is_large) <{branches}> out = Gemm(h, w, b) }}")
    assert "w is tied to the node h" in ictool("calibrate", "model.onnx", *CALIBRATE).refusal


def test_external_data_of_functions_and_sparse_tensors_goes_with_the_output(ictool):
    body = "Scale (i) => (o) { v = Constant <value = float[4] {1, 1, 1, 1}> () o = Mul(i, v) }"
    text = f"{MAIN} {{ s = local.Scale(x) h = Add(s, shift) out = Gemm(h, w, b) }} {FUNCTION} {body}"
    make_sparse(model := save_graph(text, w=W, b=B, shift=np.float32([1, 2, 3, 4])), "shift")
    Path("old").mkdir()
    for name, tensor in (
        ("f", model.functions[0].node[0].attribute[0].t),
        ("s", model.graph.sparse_initializer[0].values),
    ):
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.float32([2, 1, 0.5, -1]), tensor.name))
        Path("old", name).write_bytes(tensor.raw_data)
        onnx.external_data_helper.set_external_data(tensor, name)
        tensor.ClearField("raw_data")
    Path("old/model.onnx").write_bytes(model.SerializeToString())
    y = label_rows(x := torch.randn(120, 4), logits_of("old/model.onnx", x))

    outcome = ictool("calibrate", "old/model.onnx", *CALIBRATE, "-o", "new.onnx")

    shutil.rmtree("old")
    assert loss_and_accuracy(outcome) == figures(logits_of("new.onnx", x), y)


def test_an_input_with_a_default_gets_the_datas_values_or_a_doubt(ictool):
    text = "main (float[N, 4] x, float[M, 4] shift) => (float[N, 3] out) { h = Add(x, shift) out = Gemm(h, w, b) }"
    save_graph(text, w=W, b=B, shift=np.zeros((1, 4), np.float32))
    x, shift = torch.randn(2, 120, 4)
    y = label_rows(x, logits := (x + shift) @ torch.tensor(W) + torch.tensor(B))

    assert "runs without shift" in warned(ictool("evaluate", "model.onnx", *EVALUATE))

    np.savez("rows.npz", x=x, shift=shift, y=y)
    assert loss_and_accuracy(ictool("evaluate", "model.onnx", *EVALUATE)) == figures(logits, y)


def test_a_graph_for_one_row_with_no_batch_axis(ictool):
    _, x, y = graph_with_rows("main (float[4] x) => (float[3] out) { z = MatMul(x, w) out = Add(z, b) }")
    outcome = ictool("calibrate", "model.onnx", *CALIBRATE)
    session = onnxruntime.InferenceSession("model.calibrated.onnx")
    logits = torch.tensor(np.stack([session.run(None, {"x": row})[0] for row in x.numpy()]))
    assert loss_and_accuracy(outcome) == figures(logits, y)


def test_of_several_outputs_with_no_head_the_user_chooses(ictool):
    text = """main (float[N, 4] x) => (float[N, 3] hidden, float[N, 3] scores) {
        z = Gemm(x, w, b) hidden = Tanh(z) scores = Sinh(hidden) }"""
    _, x, y = graph_with_rows(text)
    assert "--head NAME, by its key (hidden, scores)" in ictool("evaluate", "model.onnx", *EVALUATE).refusal
    outcome = ictool("evaluate", "model.onnx", *EVALUATE, "--head", "scores")
    assert loss_and_accuracy(outcome) == figures(run("model.onnx", output=1, x=x), y)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("main (float[N, 4] x) => (int64[N, 1] label) { label = ArgMax <axis = 1> (x) }", 'int64 values as "label"'),
        ("main (float[N, 4] x) => (seq(float[1, 4]) rows) { rows = SplitToSequence(x) }", 'sequences as "rows"'),
        ("main (string[N, 4] x) => (float[N, 4] out) { out = Cast <to = 1> (x) }", '"x" takes string values'),
        ("main (seq(float[1, 4]) x) => (float[N, 4] y) { y = ConcatFromSequence <axis = 0> (x) }", "takes sequences"),
    ],
)
def test_inputs_and_outputs_that_are_no_numbers_are_named(ictool, text, cause):
    graph_with_rows(text)
    assert cause in (refusal := ictool("evaluate", "model.onnx", *EVALUATE).refusal)
    assert "--scores" in refusal


def test_an_output_that_is_passed_over_is_named(ictool):
    text = (
        "main (float[N, 4] x) => (seq(float[1, 3]) rows, float[N, 3] z) { z = Gemm(x, w, b) rows = SplitToSequence(z) }"
    )
    graph_with_rows(text)
    assert "rows is not read" in noted(ictool("evaluate", "model.onnx", *EVALUATE))


def test_onnxruntimes_own_format_is_named(ictool):
    _, x, y = graph_with_rows(f"{MAIN} {{ out = Gemm(x, w, b) }}")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "model.ort", 4
    onnxruntime.InferenceSession("model.onnx", options)

    assert "Give the .onnx file" in ictool("evaluate", "model.ort", *EVALUATE).refusal
    assert_calibrates(ictool, x, y)


def test_the_float16_converters_unsorted_nodes(ictool):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    network, x = heads.lively(heads.Vector), torch.randn(120, 4)
    export(network, x=x)
    onnx.save(model := convert_float_to_float16(onnx.load("model.onnx"), keep_io_types=True), "model.onnx")
    assert "x" not in model.graph.node[0].input
    y = label_rows(x, network(x))

    outcome = ictool("calibrate", "model.onnx", *CALIBRATE)

    loss = torch.nn.functional.cross_entropy(run("model.calibrated.onnx", x=x), y)
    assert (outcome.metrics["nll"], outcome.json["mode"]) == (pytest.approx(loss.item(), rel=1e-3), "O")


@pytest.mark.parametrize(("kind", "operator"), [(networks.Pooled, "AveragePool"), (networks.Squeezed, "If")])
def test_a_head_is_refitted_behind(ictool, kind, operator):
    network, x = heads.lively(kind), torch.randn(120, *kind.shape)
    export(network, free=getattr(kind, "free", (0,)), x=x)
    assert operator in operators_in("model.onnx")
    assert_calibrates(ictool, x, label_rows(x, network(x)))


@pytest.mark.parametrize("shared", [0, 1])
def test_a_head_is_refitted_behind_gathernd(ictool, shared):
    rows = "n = Shape <end = 1> (x) count = Squeeze(n) r = Range(zero, count, one) c = Unsqueeze(r, axes)"
    places = "at = Identity(step)" if shared else f"{rows} at = Concat <axis = 1> (c, step)"
    text = f"""main (float[N, 5, 4] x) => (float[N, 3] out) {{
        z = MatMul(x, w) scores = Add(z, b)
        sums = ReduceMax <axes = [2], keepdims = 0> (x) step = ArgMax <axis = 1> (sums) {places}
        out = GatherND <batch_dims = {shared}> (scores, at) }}"""
    save_graph(text, w=W, b=B, zero=np.int64(0), one=np.int64(1), axes=np.int64([1]))
    x = torch.randn(120, 5, 4)
    assert_calibrates(ictool, x, label_rows(x, run("model.onnx", x=x)))


@pytest.mark.parametrize("spoil", ["quantised", "optimised"])
def test_a_packed_head_is_calibrated_before_it_is_packed(ictool, spoil):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    network, x = heads.lively(networks.Pooled), torch.randn(120, *networks.Pooled.shape)
    export(network, x=x)
    if spoil == "quantised":
        quantize_dynamic("model.onnx", "packed.onnx", weight_type=QuantType.QUInt8)
    else:
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath, options.log_severity_level = "packed.onnx", 4
        onnxruntime.InferenceSession("model.onnx", options)
        if "ReorderOutput" not in operators_in("packed.onnx"):
            pytest.skip("onnxruntime packs no convolution for this processor")
    np.savez("rows.npz", x=x, y=(y := draw_labels(network(x) / 3)))

    outcome = ictool("evaluate", "packed.onnx", *EVALUATE, "--batch-size", 1)
    assert loss_and_accuracy(outcome) == figures(run("packed.onnx", x=x), y)
    assert f"Calibrate the model before it is {spoil}" in ictool("calibrate", "packed.onnx", *CALIBRATE).refusal
    assert_calibrates(ictool, x, y)
