import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torchvision
from torch import nn

from benchmarks.generate_torchvision_table import describe
from ic_tool.backends.torch.model import UnknownArchitectureError
from ic_tool.core.errors import InputError
from ic_tool.integrations.torchvision_table import classifiers
from ic_tool.loading.load_model import ModelOptions, load_model
from tests.contract import enliven, pictures


def loaded(state, arch=None, **arguments):
    torch.save(state, "model.pt")
    return load_model(Path("model.pt"), ModelOptions(arch, tuple(arguments.items())))


def assert_computes_the_same(model, network, size=33):
    inputs = pictures(2, size)
    with torch.no_grad():
        torch.testing.assert_close(model.module(inputs), network.eval()(inputs))


def lively(network):
    return enliven(network, pictures(4, 33), [])


def test_the_table_names_every_classifier_once():
    assert list(classifiers()) == torchvision.models.list_models(torchvision.models)
    assert len({entry.fingerprint for entry in classifiers().values()}) == len(classifiers())


@pytest.mark.parametrize("name", ["alexnet", "convnext_tiny", "inception_v3", "squeezenet1_0", "swin_v2_t", "vit_b_32"])
def test_the_table_is_what_its_generator_writes(name):
    assert describe(name) == classifiers()[name]


@pytest.mark.parametrize(
    ("name", "place", "head"),
    [
        ("shufflenet_v2_x0_5", "fc", lambda: nn.Sequential(nn.Dropout(0.3), nn.Linear(1024, 7))),
        ("shufflenet_v2_x0_5", "fc", lambda: nn.Linear(1024, 1, bias=False)),
        ("mobilenet_v2", "classifier", lambda: nn.Linear(1280, 7)),
        ("mobilenet_v2", "classifier.1", lambda: nn.Sequential(nn.Dropout(), nn.Linear(1280, 7))),
        ("mobilenet_v3_small", "classifier.3", lambda: nn.Sequential(nn.Linear(1024, 7))),
        ("squeezenet1_1", "classifier.1", lambda: nn.Conv2d(512, 7, 1)),
    ],
)
def test_a_replaced_head_is_recognised(name, place, head):
    network = torchvision.models.get_model(name)
    network.set_submodule(place, head())
    model = loaded(lively(network).state_dict())
    assert model.architecture == name
    assert_computes_the_same(model, network)
    guesses_dropout = any(isinstance(layer, nn.Dropout) for layer in head().modules())
    assert any("taken to be Dropout" in each.text for each in model.messages) == guesses_dropout


def test_a_head_of_several_layers_asks_for_its_code():
    network = torchvision.models.shufflenet_v2_x0_5()
    network.fc = nn.Sequential(nn.Linear(1024, 8), nn.GELU(), nn.Linear(8, 2))
    with pytest.raises(UnknownArchitectureError, match=r"shufflenet_v2_x0_5 whose fc has 2 layers.*--arch file.py"):
        loaded(network.state_dict())


@pytest.mark.parametrize("aux_logits", [True, False])
def test_googlenet_asks_whether_it_rescales_its_input_and_keeps_its_auxiliary_heads(aux_logits):
    network = torchvision.models.googlenet(aux_logits=aux_logits, transform_input=True, init_weights=False)
    network.fc = nn.Linear(1024, 3)
    state = lively(network).state_dict()
    with pytest.raises(UnknownArchitectureError, match="--arch-arg transform_input=true"):
        loaded(state)
    assert_computes_the_same(loaded(state, transform_input=True), network)
    assert "transform_input off" in loaded(state, "googlenet").messages[0].text


def test_a_lightning_wrapper_and_its_loss_are_seen_through():
    network = lively(torchvision.models.mnasnet0_5(num_classes=3))
    state = {f"net.model.{key}": tensor for key, tensor in network.state_dict().items()}
    assert_computes_the_same(loaded({"state_dict": state | {"loss_fn.weight": torch.ones(3)}}), network)


def test_a_wrapper_with_layers_of_its_own_is_not_mistaken_for_its_backbone():
    state = {f"backbone.{key}": tensor for key, tensor in torchvision.models.squeezenet1_1().state_dict().items()}
    state["head.weight"] = torch.ones(2, 1000)
    with pytest.raises(UnknownArchitectureError):
        loaded(state)
    with pytest.raises(InputError, match="does not fit squeezenet1_1"):
        loaded(state, "squeezenet1_1")


def test_the_keys_of_the_published_densenet_weights_are_understood():
    network = lively(torchvision.models.densenet121())
    state = {
        re.sub(r"(denselayer\d+\.(?:norm|conv))(\d)", r"\1.\2", key): tensor
        for key, tensor in network.state_dict().items()
        if "num_batches_tracked" not in key
    }
    assert_computes_the_same(loaded(state), network)


def test_a_pickled_torchvision_model_needs_no_flag():
    network = lively(torchvision.models.mobilenet_v3_small(num_classes=3))
    assert_computes_the_same(loaded(network), network)


def test_an_unknown_state_dict_is_refused_without_importing_torchvision():
    torch.save(nn.Sequential(nn.Linear(2, 2)).state_dict(), "model.pt")
    script = """
import sys, pathlib
from ic_tool.loading.load_model import ModelOptions, load_model
try:
    load_model(pathlib.Path("model.pt"), ModelOptions())
except Exception as error:
    print(type(error).__name__, {"torchvision", "timm", "transformers", "torch._dynamo"} & set(sys.modules))
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == "UnknownArchitectureError set()"
