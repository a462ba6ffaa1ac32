import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_model
from torch import nn

from ic_tool.checkpoints.training_record import RECORD_KEY, encode_record
from ic_tool.core.calibration import TrainingRecord
from ic_tool.core.choices import Task
from ic_tool.core.errors import InputError
from ic_tool.core.user_code import load_callable
from ic_tool.loading.load_model import ModelOptions, load_model
from tests.command import save_rows
from tests.saved_forms import ARCH, FORMS, Net, small_network

SOURCE = """
import torch
from torch import nn

class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.fc = nn.Linear(3, 3), nn.Linear(3, 3)
        self.fc.weight = self.first.weight
    def forward(self, x):
        return self.fc(self.first(x))

class TwoNames(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 3))
        self.fc = self.layers[0]
    def forward(self, x):
        return self.fc(x)

def normalised():
    return nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(3, 3)), nn.LazyLinear(2))

def number():
    return 3
"""


def load(arch=None, path="model.pt", **options):
    return load_model(Path(path), ModelOptions(arch, **options))


@pytest.fixture
def user_class():
    Path("nets.py").write_text(SOURCE)
    return lambda name: load_callable(f"nets.py:{name}").call


@pytest.fixture
def evaluate(ictool):
    rows = save_rows("rows.npz", torch.randn(6, 5), [0, 1, 2] * 2)
    return lambda *flags: ictool("evaluate", "model.pt", "--data", rows, "--json", *flags)


@pytest.mark.parametrize(
    ("arch", "said"),
    [
        ("resnet81", 'Did you mean "resnet18"'),
        ("nets.py", "nets.py:Net"),
        ("gone.py:Net", "no such file"),
        ("nets.py:Tide", 'Did you mean "Tied"'),
        ("nets.py:number", "must return a torch.nn.Module"),
        ("torch.nn:Linear", "--arch-arg KEY=VALUE"),
        ("nets.py:Tied", "fc.weight is [3, 7] in the file and [3, 3] in the network"),
        ("poker", "it lacks hidden.0.weight"),
    ],
)
def test_a_wrong_arch_is_refused_with_the_cause(evaluate, user_class, arch, said):
    torch.save(small_network().state_dict(), "model.pt")
    assert said in evaluate("--arch", arch).refusal


def test_arguments_reach_a_class_named_by_its_package(evaluate):
    torch.save(Net(classes=6).state_dict(), "model.pt")
    assert "--arch-arg" in evaluate("--arch", "tests.saved_forms:Net").refusal
    assert evaluate("--arch", "tests.saved_forms:Net", "--arch-arg", "classes=6").json["rows"] == 6


def test_unknown_weights_ask_for_arch_and_quote_the_files_own_hint(evaluate):
    torch.save({"arch": "convnext_atto", "state_dict": small_network().state_dict()}, "model.pt")
    assert "--arch timm:convnext_atto" in evaluate().refusal


def test_a_timm_name_takes_its_class_count_from_the_weights():
    network = pytest.importorskip("timm").create_model("test_efficientnet", num_classes=7).eval()
    torch.save(network.state_dict(), "model.pt")
    inputs = torch.randn(2, 3, 32, 32)
    assert torch.equal(load("timm:test_efficientnet").module(inputs), network(inputs))
    with pytest.raises(InputError, match='Did you mean "test_efficientnet"'):
        load("timm:test_eficientnet")


def test_a_missing_extra_names_the_install_line(evaluate, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    torch.save(small_network().state_dict(), "model.pt")
    assert "pip install timm" in evaluate("--arch", "timm:resnet18").refusal


def _save_trained(architecture):
    record = TrainingRecord(architecture, {"classes": 2}, Task.MULTICLASS, ("no", "yes"), None, torch.arange(3))
    torch.save({"state_dict": Net(2).state_dict(), RECORD_KEY: encode_record(record)}, "model.pt")


def test_code_that_a_training_record_names_runs_only_when_asked_for():
    _save_trained(ARCH[1])
    with pytest.raises(InputError, match="building that runs its code"):
        load()
    for model in (load(ARCH[1]), load(trust=True)):
        assert (model.classes, model.training.validation_rows.tolist()) == (("no", "yes"), [0, 1, 2])


@pytest.mark.parametrize("saved", ["shared", "cloned", "left out"])
def test_a_tie_in_the_modules_code_holds_however_the_file_stores_it(user_class, saved):
    network = user_class("Tied")()
    if saved == "left out":
        save_model(network, "model.pt")
    else:
        state = network.state_dict()
        torch.save(state if saved == "shared" else {key: each.clone() for key, each in state.items()}, "model.pt")
    model = load("nets.py:Tied")
    assert torch.equal(model.module(torch.eye(3)), network(torch.eye(3)))
    assert all(model.sharers(name) for name in model.checkpoint.stored if name.endswith("weight"))
    assert not model.sharers("fc.bias")


def test_one_layer_under_two_names_is_a_tie_only_if_the_file_stores_it_twice(user_class):
    state = user_class("TwoNames")().state_dict()
    torch.save(state, "model.pt")
    torch.save({key: each.clone() for key, each in state.items()}, "twice.pt")
    assert load("nets.py:TwoNames").sharers("fc.weight") == []
    assert load("nets.py:TwoNames", "twice.pt").sharers("fc.weight") == ["layers.0.weight"]


def test_parametrised_and_lazy_layers_load(user_class):
    network = user_class("normalised")()
    expected = network(torch.eye(3))
    torch.save(network.state_dict(), "model.pt")
    assert torch.equal(load("nets.py:normalised").module(torch.eye(3)), expected)


def test_classes_pickled_by_a_script_are_found_in_the_arch_file(user_class, monkeypatch):
    network = user_class("TwoNames")()
    network.thresholds, network.gain, network.activation = np.eye(2, 3).T, np.float32(2), torch.relu
    with monkeypatch.context() as patch:
        patch.setattr(type(network), "__module__", "__main__")
        patch.setattr(sys.modules["__main__"], "TwoNames", type(network), raising=False)
        torch.save(network, "model.pt")
    with pytest.raises(InputError, match=r"__main__.TwoNames, which cannot be imported.*--arch file.py:TwoNames"):
        load(trust=True)
    module = load("nets.py:TwoNames").module
    assert torch.equal(module(torch.eye(3)), network(torch.eye(3)))
    assert (module.thresholds.tolist(), module.gain, module.activation) == (np.eye(3, 2).tolist(), 2, torch.relu)


def test_a_pickled_transformer_layer_needs_no_flag():
    network = nn.Sequential(nn.TransformerEncoderLayer(4, 2, 8, activation="gelu"), nn.LSTM(4, 2)).eval()
    torch.save(network, "model.pt")
    inputs = torch.randn(3, 2, 4)
    torch.testing.assert_close(load().module(inputs)[0], network(inputs)[0])


@pytest.mark.parametrize("form", ["state dict", "pickled module", "traced", "frozen", "exported, dynamic batch"])
def test_the_code_digest_does_not_change_with_the_head(form):
    path = FORMS[form](small_network(), Path("model.pt")).path
    model = load(ARCH[1], path)
    name = [name for name, shape in model.checkpoint.shapes.items() if shape == (3, 7)][-1]
    model.checkpoint.write({name: torch.ones(3, 7)}, Path("out.pt"))
    changed = load(ARCH[1], "out.pt")
    assert changed.live_tensors()[name].eq(1).all()
    assert changed.code_digest == model.code_digest


def test_the_code_digest_follows_imported_files_and_arguments(monkeypatch):
    Path("gain_of_net.py").write_text("GAIN = 1\n")
    Path("net.py").write_text(
        "from torch import nn\n"
        "from gain_of_net import GAIN\n"
        "def build(slope=0.1):\n"
        "    return nn.Sequential(nn.LeakyReLU(slope), nn.Linear(2, 2))\n"
    )
    torch.save(nn.Sequential(nn.ReLU(), nn.Linear(2, 2)).state_dict(), "model.pt")
    first = load("net.py:build").code_digest
    assert load("net.py:build").code_digest == first
    assert load("net.py:build", arch_arguments=(("slope", 0.2),)).code_digest != first
    Path("gain_of_net.py").write_text("GAIN = 2\n")
    assert load("net.py:build").code_digest != first
    monkeypatch.delitem(sys.modules, "gain_of_net")


class CastsItsInput(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(5, 3).half()

    def forward(self, x):
        return self.fc(x.to(torch.float16))


@pytest.mark.parametrize("kind", ["traced", "exported"])
def test_a_program_that_casts_to_half_precision_runs_in_it(evaluate, kind):
    network, example = CastsItsInput().eval(), torch.randn(6, 5)
    if kind == "traced":
        torch.jit.trace(network, example).save("model.pt")
    else:
        torch.export.save(torch.export.export(network, (example,)), "model.pt2")
        Path("model.pt2").rename("model.pt")
    rows = {name: torch.from_numpy(array) for name, array in np.load("rows.npz").items()}
    loss = nn.functional.cross_entropy(network(rows["x"]).double(), rows["y"]).item()
    assert evaluate().metrics["nll"] == pytest.approx(loss, abs=2e-3)


def test_a_program_exported_on_a_gpu_runs_without_one(evaluate):
    network = small_network()
    path = FORMS["exported, fixed batch"](network, Path("model.pt")).path
    with zipfile.ZipFile(path) as on_cpu, zipfile.ZipFile("model.pt", "w") as on_gpu:
        for name in on_cpu.namelist():
            on_gpu.writestr(name, on_cpu.read(name).replace(b'"cpu", "index": null', b'"cuda", "index": 0'))
    assert b'"cuda"' in Path("model.pt").read_bytes()
    inputs = torch.randn(8, 5)
    torch.testing.assert_close(load().module(inputs), network(inputs))


@pytest.mark.filterwarnings("ignore")
def test_a_quantised_state_dict_says_to_calibrate_first(evaluate):
    torch.save(torch.ao.quantization.quantize_dynamic(small_network()).state_dict(), "model.pt")
    assert "before quantising" in evaluate().refusal
