"""ONNX models give the reported figures in onnxruntime alone, and change in nothing but their head's values."""

import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests import heads
from tests.command import save_rows
from tests.reference import draw_labels, figures, loss_and_accuracy

onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

REFIT = "--data", "rows.npz", "--mode", "O", "--l2", 0.01, "--fit-split", "all", "--allow-mismatch", "--json"


def export(network, *example, path="model.onnx", fixed=False, dynamo=False, names=("x",)):
    axes = None if fixed else {name: {0: "rows"} for name in names}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network, example, path, input_names=list(names), dynamic_axes=axes, dynamo=dynamo, verbose=False
        )


def run(path, batch=8, **inputs):
    session, rows = runtime.InferenceSession(str(path)), len(next(iter(inputs.values())))
    feeds = ({name: each[at : at + batch].numpy() for name, each in inputs.items()} for at in range(0, rows, batch))
    return torch.from_numpy(np.concatenate([session.run(None, each)[0] for each in feeds]))


def _take_values(model):
    """Empty the initializers and the Constant nodes, and return what they held."""
    tensors = {each.name: each for each in model.graph.initializer}
    tensors |= {node.output[0]: node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"}
    values = {name: onnx.numpy_helper.to_array(each) for name, each in tensors.items()}
    for each in tensors.values():
        each.Clear()
    return values


def changed_values(before, after):
    """The names of those initializers, after checking that all else is as it was."""
    onnx.checker.check_model(str(after), full_check=True)
    models = [onnx.load(str(each)) for each in (before, after)]
    old, new = map(_take_values, models)
    assert [(name, each.dtype, each.shape) for name, each in old.items()] == [
        (name, each.dtype, each.shape) for name, each in new.items()
    ]
    assert models[0] == models[1]
    return {name for name in old if not np.array_equal(old[name], new[name])}


def classifier(rows=160):
    network, x = heads.lively(heads.Vector), torch.randn(rows, 4)
    save_rows("rows.npz", x, y := draw_labels(network(x) / 3))
    return network, x, y


@pytest.mark.parametrize("kind", [heads.Vector, *heads.AT_POSITIONS, *heads.BEHIND_STEPS[:4]])
def test_each_kind_of_head_gives_the_reported_loss_in_onnxruntime(ictool, kind):
    network, x = heads.lively(kind), torch.randn(16 if kind in heads.AT_POSITIONS else 160, *kind.shape)
    y = heads.draw_classes(heads.by_class(kind, network(x)) / 3)
    np.savez("rows.npz", x=x, y=y)
    export(network, x[:8], fixed=kind is heads.Steps)

    report = ictool("calibrate", "model.onnx", *REFIT, "--accept", "worse").json  # Dice may fall on 16 rows

    for path, result in (("model.onnx", report["results"][0]), ("model.calibrated.onnx", report["results"][-1])):
        assert result["metrics"]["nll"] == pytest.approx(
            F.nll_loss(heads.by_class(kind, run(path, x=x)), y).item(), rel=2e-4
        )
    assert report["mode"] == ("T" if kind in heads.ONLY_SCALED else "O")
    assert 1 <= len(changed_values("model.onnx", "model.calibrated.onnx")) <= 3


def test_float16_and_a_fixed_batch(ictool):
    network, x, y = classifier()
    export(nn.Sequential(network, nn.Softmax(1)).half(), x[:8].half(), fixed=True)

    found = ictool("calibrate", "model.onnx", *REFIT).metrics["nll"]

    assert found == pytest.approx(
        F.nll_loss(run("model.calibrated.onnx", x=x.half()).float().log(), y).item(), rel=1e-3
    )
    assert changed_values("model.onnx", "model.calibrated.onnx") == {"0.head.weight", "0.head.bias"}


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_is_copied_so_that_the_output_outlives_the_original(ictool, one_file):
    network, x, y = classifier()
    export(network, x)
    Path("old").mkdir()
    settings = {"save_as_external_data": True, "size_threshold": 0, "all_tensors_to_one_file": one_file}
    onnx.save(onnx.load("model.onnx"), "old/model.onnx", **settings)

    outcome = ictool("calibrate", "old/model.onnx", *REFIT, "-o", "new/better.onnx")

    assert changed_values("old/model.onnx", "new/better.onnx") == {"head.weight", "head.bias"}
    shutil.rmtree("old")
    assert loss_and_accuracy(outcome) == figures(run("new/better.onnx", x=x), y)
    Path("new/better.onnx.data").unlink()
    assert "better.onnx.data, which is missing" in ictool("evaluate", "new/better.onnx", *REFIT[:2]).refusal


def test_images_go_in_with_their_channels_last_beside_another_input(ictool):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = nn.Conv2d(3, 4, 6), nn.Linear(6, 3)

        def forward(self, image, meta):
            return self.head(torch.cat([self.body(image.permute(0, 3, 1, 2)).flatten(1), meta], 1)) * 8

    pixels, meta = torch.randint(256, (80, 6, 6, 3), dtype=torch.uint8), torch.randn(80, 2)
    export(Net().eval(), pixels / 255, meta, names=("image", "meta"))
    y = draw_labels(run("model.onnx", image=pixels / 255, meta=meta) / 3)
    np.savez("rows.npz", image=pixels, meta=meta, y=y)

    outcome = ictool("calibrate", "model.onnx", *REFIT, "--normalize", "none")

    assert loss_and_accuracy(outcome) == figures(run("model.calibrated.onnx", image=pixels / 255, meta=meta), y)


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_calibration_of_the_checkpoint_folds_into_its_export_and_out_again(ictool, dynamo):
    if dynamo and torch.__version__ < "2.9":
        pytest.skip("needs torch's newer exporter")
    network, x, _ = classifier()
    torch.save(network.state_dict(), "model.pt")
    export(network, x[:8], fixed=True, dynamo=dynamo)
    assert ictool("calibrate", "model.pt", "--arch", f"{heads.__file__}:Vector", *REFIT).status == 0

    assert ictool("fold", "model.onnx", "model.calibrated.pt.ictool").status == 0
    assert (
        ictool("fold", "model.calibrated.onnx", "model.calibrated.pt.ictool", "--undo", "-o", "back.onnx").status == 0
    )

    network.load_state_dict(torch.load("model.calibrated.pt"))
    assert torch.allclose(run("model.calibrated.onnx", x=x), network(x), atol=1e-5)
    assert changed_values("model.onnx", "back.onnx") == set()
    facts = ictool("inspect", "model.calibrated.onnx", "--json").json
    assert (facts["format"], facts["calibrated"], facts["head"]["width"]) == ("ONNX", "O", 6)


def test_a_quantised_head_is_measured_but_not_calibrated(ictool):
    from onnxruntime.quantization import quantize_dynamic

    network, x, y = classifier()
    export(network, x[:1], path="floats.onnx", fixed=True)
    quantize_dynamic("floats.onnx", "model.onnx")

    assert "Calibrate the model before it is quantised" in ictool("calibrate", "model.onnx", *REFIT).refusal
    assert loss_and_accuracy(ictool("evaluate", "model.onnx", *REFIT[:2], "--json")) == figures(
        run("model.onnx", 1, x=x), y
    )


def test_a_head_that_the_network_also_uses_is_refused(ictool):
    layer = nn.Linear(4, 4)
    export(nn.Sequential(layer, nn.Tanh(), layer), classifier()[1])
    assert "is tied to the node" in ictool("calibrate", "model.onnx", *REFIT).refusal


def test_files_that_cannot_run_are_refused_with_a_remedy(ictool, monkeypatch):
    export(*classifier()[:2])
    Path("cut.onnx").write_bytes(Path("model.onnx").read_bytes()[:300])
    model = onnx.load("model.onnx")
    model.graph.node[1].op_type = "Mystery"
    onnx.save(model, "odd.onnx")

    assert "Copy or download it again" in ictool("evaluate", "cut.onnx", *REFIT[:2]).refusal
    assert "Mystery" in (refusal := ictool("evaluate", "odd.onnx", *REFIT[:2]).refusal)
    assert "standard operators" in refusal
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnx onnxruntime" in ictool("evaluate", "model.onnx", *REFIT[:2]).refusal


def test_the_model_zoos_mnist(ictool, real_data):
    model, data = real_data("mnist-12.onnx"), real_data("mnist-test.npz")
    flags = "--data", data, "--normalize", "none", "--fit-split", "all", "--mode", "O", "-o", "new.onnx", "--json"

    outcome = ictool("calibrate", model, *flags)

    x, y = (torch.from_numpy(np.load(data)[name]) for name in "xy")
    assert outcome.json["results"][0]["metrics"]["accuracy"] == pytest.approx(0.989, abs=5e-4)
    assert loss_and_accuracy(outcome) == figures(run("new.onnx", 1, Input3=x.view(-1, 1, 28, 28) / 255), y.long())
    assert len(changed_values(model, "new.onnx")) == 2
