"""The figures are those of onnxruntime on the untouched file, whatever ictool makes of the graph."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from ic_tool.backends.onnx import operators
from ic_tool.backends.onnx.session import Session
from tests import heads
from tests.onnx import networks
from tests.onnx.files import CALIBRATE, EVALUATE, HAS_DYNAMO, export, label_rows, operators_in, run, save_graph
from tests.reference import figures, loss_and_accuracy, noted, warned

TRAINING = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
LINEAR = {"w": np.float32([[2, 0, -1], [0, 3, 1], [-2, 1, 0], [1, -1, 2]]), "b": np.float32([0.5, 0, -0.5])}


def network_with(layer):
    network = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), layer, nn.Linear(16, 3))
    nn.init.normal_(network[-1].weight, std=3)
    return network.requires_grad_(False), torch.randn(120, 4)


def assert_calibrates(ictool, x, y):
    outcome = ictool("calibrate", "model.onnx", *CALIBRATE)
    assert loss_and_accuracy(outcome) == figures(run("model.calibrated.onnx", x=x), y)


@pytest.mark.parametrize("dynamo", [False, True] if HAS_DYNAMO else [False])
def test_dropout_that_was_left_on_counts_as_little_as_in_onnxruntime(ictool, dynamo):
    network, x = network_with(nn.Dropout(0.7))
    export(network, dynamo=dynamo, options={} if dynamo else TRAINING, x=x)
    assert "Dropout" in operators_in("model.onnx")
    y = label_rows(x, logits := run("model.onnx", x=x))

    outcome = ictool("evaluate", "model.onnx", *EVALUATE)

    assert loss_and_accuracy(outcome) == figures(logits, y)
    assert "Dropout in train mode" in noted(outcome)
    assert not warned(outcome)
    assert_calibrates(ictool, x, y)


def test_batchnorm_in_train_mode_stops_a_calibration_until_it_is_exported_again(ictool):
    network, x = network_with(nn.BatchNorm1d(16))
    export(network, options=TRAINING, x=x)
    y = label_rows(x, logits := run("model.onnx", len(x), x=x))

    assert loss_and_accuracy(ictool("evaluate", "model.onnx", *EVALUATE)) == figures(logits, y)
    assert "BatchNormalization in train mode" in warned(ictool("calibrate", "model.onnx", *CALIBRATE))
    assert not Path("model.calibrated.onnx").exists()

    export(network.eval(), x=x)
    assert_calibrates(ictool, x, y)


def test_a_random_model_is_measured_on_one_draw_and_not_calibrated(ictool):
    noisy = """main (float[N, 4] x) => (float[N, 3] logits) {
        noise = RandomNormalLike <scale = 0.5> (x)
        moved = Add(x, noise)
        logits = Gemm(moved, w, b)
    }"""
    save_graph(noisy, **LINEAR)
    x = torch.randn(3000, 4)
    y = label_rows(x, x @ torch.tensor(LINEAR["w"]))

    outcome = ictool("evaluate", "model.onnx", *EVALUATE)

    draws = torch.stack([F.cross_entropy(each, y) for each in run("model.onnx", 3000, x=x.repeat(30, 1)).chunk(30)])
    assert abs(outcome.metrics["nll"] - draws.mean()) < 6 * draws.std()
    assert ["RandomNormalLike" in each for each in outcome.json["warnings"] if "model" in outcome.json["doubts"]] == [
        True
    ]
    assert "random numbers (RandomNormalLike)" in ictool("calibrate", "model.onnx", *CALIBRATE).refusal


def save_enlarging_model(how):
    save_graph(
        f"""main (float[N, 2, H, W] x) => (float[N, 3, H2, W2] logits) {{
            coarse = Conv(x, w)
            logits = Resize <{how}> (coarse, , scales)
        }}""",
        w=3 * torch.randn(3, 2, 1, 1),
        scales=np.float32([1, 1, 2, 2]),
    )


def test_steps_that_torch_repeats_otherwise_are_left_to_onnxruntime(ictool):
    save_enlarging_model('mode = "linear", coordinate_transformation_mode = "asymmetric"')
    x = torch.randn(12, 2, 4, 5)
    np.savez("rows.npz", x=x, y=(y := heads.draw_classes((logits := run("model.onnx", x=x)) / 3)))

    assert loss_and_accuracy(ictool("evaluate", "model.onnx", *EVALUATE)) == figures(logits, y)
    assert "(Resize). Export it without those" in ictool("calibrate", "model.onnx", *CALIBRATE).refusal

    save_enlarging_model('mode = "linear"')
    assert_calibrates(ictool, x, y)


def test_a_difference_that_only_the_larger_rows_show_is_found(ictool):
    """onnxruntime and torch take the same nearest pixels for twice the size, but not for two thirds of it."""
    save_graph(
        """main (float[N, 2, H, W] x) => (float[N, 3, 8, 8] logits) {
            scores = Conv(x, w)
            front = Shape <end = 2> (scores)
            sizes = Concat <axis = 0> (front, sides)
            logits = Resize(scores, , , sizes)
        }""",
        w=3 * torch.randn(3, 2, 1, 1),
        sides=np.int64([8, 8]),
    )
    xs = [torch.randn(2, side, side) for side in [4] * 6 + [12] * 6]
    y = heads.draw_classes((logits := torch.cat([run("model.onnx", x=x[None]) for x in xs])) / 3)
    torch.save(list(zip(xs, y, strict=True)), "rows.pt")
    Path("rows.py").write_text("import torch\n\ndef rows():\n    return torch.load('rows.pt')")

    assert loss_and_accuracy(ictool("evaluate", "model.onnx", "--data", "rows.py:rows", "--json")) == figures(logits, y)


def test_a_quantised_model_is_compared_on_enough_rows_to_show_a_rare_difference(ictool, monkeypatch):
    """Some processors' integer kernels saturate on a few rows. Here two rows change where the graph is read out."""
    text = """main (float[N, 4] x) => (float[N, 3] logits) {
        whole = QuantizeLinear(x, step, zero) features = DequantizeLinear(whole, step, zero)
        logits = Gemm(features, w, b) }"""
    save_graph(text, **LINEAR, step=np.float32(0.05), zero=np.int8(0))
    x = torch.randn(200, 4)
    y, plain, odd = label_rows(x, logits := run("model.onnx", x=x)), Session.run, x[[77, 150], 0]

    def saturating(session, wanted, feeds):
        changed = np.where(np.isin(feeds["x"], odd), np.float32(5), feeds["x"])
        return plain(session, wanted, feeds if wanted == ["logits"] else {"x": changed})

    monkeypatch.setattr(Session, "run", saturating)

    assert loss_and_accuracy(ictool("evaluate", "model.onnx", *EVALUATE)) == figures(logits, y)
    assert "Calibrate the model before it is quantised" in ictool("calibrate", "model.onnx", *CALIBRATE).refusal


def test_no_file_is_written_that_onnxruntime_runs_otherwise_than_reported(ictool, monkeypatch):
    """A step that is repeated wrongly, and where the old head does not show it."""
    save_graph(
        "main (float[N, 4] x) => (float[N, 3] logits) { scores = Gemm(x, w, b) logits = Neg(scores) }",
        w=0 * LINEAR["w"],
        b=0 * LINEAR["b"],
    )
    monkeypatch.setitem(operators.OPERATORS, "Neg", lambda _, x: x)
    x = torch.randn(120, 4)
    label_rows(x, 3 * x @ torch.tensor(LINEAR["w"]))

    assert "nothing was written" in (refusal := ictool("calibrate", "model.onnx", *CALIBRATE).refusal)
    assert "(Neg)" in refusal
    assert sorted(each.name for each in Path().iterdir()) == ["model.onnx", "rows.npz"]


def test_a_torch_model_that_picks_by_its_own_scores_is_only_scaled(ictool):
    """Its export is refused for this, and the model itself must not be scored on the picks of another head."""
    network, x = heads.lively(networks.SurestStep), torch.randn(120, *networks.SurestStep.shape)
    torch.jit.trace(network, x).save("model.pt")
    y = label_rows(x, network(x))

    assert loss_and_accuracy(ictool("evaluate", "model.pt", *EVALUATE)) == figures(network(x), y)
    outcome = ictool("calibrate", "model.pt", *CALIBRATE)
    assert loss_and_accuracy(outcome) == figures(torch.jit.load("model.calibrated.pt")(x), y)
    assert outcome.json["mode"] == "T"
