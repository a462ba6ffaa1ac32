import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.contract import BRIEF_REFIT, Saved, check_contract, enliven, pictures, saved_classifier
from tests.saved_forms import FORMS, small_network

CLASSES = 4


@pytest.mark.parametrize("form", FORMS)
def test_every_format_reloads_with_the_reported_figures_and_only_its_head_changed(ictool, form):
    saved = FORMS[form](small_network(), Path("model.pt"))
    result, changed = check_contract(ictool, saved, torch.randn(88, 5))
    assert result["mode"] == "O"
    assert len(changed) == 2
    assert "frozen" in form or {name.rpartition("fc.")[2] for name in changed} == {"weight", "bias"}


def test_the_output_loads_in_a_process_that_cannot_import_ictool(ictool):
    inputs = torch.randn(88, 5)
    saved = FORMS["pickled Sequential"](small_network(), Path("model.pt"))
    result, _ = check_contract(ictool, saved, inputs)
    script = """
import sys; sys.modules["ic_tool"] = sys.modules["ictool_cli"] = None
import numpy, torch
rows = {name: torch.from_numpy(array) for name, array in numpy.load("rows.npz").items()}
model = torch.load("model.calibrated.pt", weights_only=False)
print(torch.nn.functional.cross_entropy(model(rows["x"]), rows["y"]).item())
"""
    loss = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert float(loss) == pytest.approx(result["results"][-1]["metrics"]["nll"], abs=1e-5)


def _tensors_of(heads, network):
    return {f"{head}.{name}" for head in heads for name, _ in network.get_submodule(head).named_parameters()}


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("resnet18", "O"),
        ("mobilenet_v2", "O"),
        ("mobilenet_v3_small", "O"),
        ("shufflenet_v2_x0_5", "O"),
        ("mnasnet0_5", "O"),
        ("efficientnet_b0", "O"),
        ("regnet_y_400mf", "O"),
        ("densenet121", "O"),
        ("googlenet", "O"),
        ("squeezenet1_1", "T"),
    ],
)
def test_torchvision_classifiers_keep_the_contract_with_no_arch(ictool, name, mode):
    inputs = pictures(24, 33)
    saved, head = saved_classifier(name, CLASSES, inputs, Path("model.pth"))
    result, changed = check_contract(ictool, saved, inputs, BRIEF_REFIT, tolerance=1e-3)
    assert (result["mode"], changed) == (mode, {f"{head}.weight", f"{head}.bias"})


TINY_VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 24, "depth": 1, "num_heads": 2}
TIMM = {
    "test_resnet": ({}, ["fc"]),
    "test_byobnet": ({}, ["head.fc"]),
    "test_convnext": ({}, ["head.fc"]),
    "test_efficientnet_gn": ({}, ["classifier"]),
    "test_nfnet": ({}, ["head.fc"]),
    "lcnet_035": ({}, ["classifier"]),
    "dla46x_c": ({}, ["fc"]),  # a 1 × 1 convolution
    "vit_tiny_patch16_224": (TINY_VIT, ["head"]),
    "deit_tiny_distilled_patch16_224": (TINY_VIT, ["head", "head_dist"]),
    "swin_tiny_patch4_window7_224": (
        {"img_size": 32, "window_size": 4, "embed_dim": 12, "depths": [2, 1], "num_heads": [2, 2]},
        ["head.fc"],
    ),
}


@pytest.mark.parametrize("name", TIMM)
def test_timm_folders_keep_the_contract(ictool, name):
    timm = pytest.importorskip("timm")
    arguments, heads = TIMM[name]
    inputs = pictures(40, 32)
    network = enliven(timm.create_model(name, num_classes=CLASSES, **arguments), inputs, heads)
    timm.models._hub.save_for_hf(network, "model", model_args=arguments, safe_serialization=True)
    saved = Saved(
        Path("model"),
        lambda path: timm.create_model(f"local-dir:{path}", checkpoint_path=str(path / "model.safetensors")).eval(),
        lambda path: load_file(path / "model.safetensors"),
    )
    _, changed = check_contract(ictool, saved, inputs, tolerance=1e-3)
    assert changed ^ _tensors_of(heads, network) <= {f"{head}.bias" for head in heads[1:]}  # one bias holds the offsets


ENCODER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
TEXT = {"vocab_size": 50, "initializer_range": 0.3}
TRANSFORMERS = {
    "ResNetForImageClassification": (
        {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
        ["classifier.1"],
    ),
    "ConvNextForImageClassification": ({"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}, ["classifier"]),
    "ViTForImageClassification": (ENCODER | {"image_size": 32, "patch_size": 8}, ["classifier"]),
    "DeiTForImageClassificationWithTeacher": (
        ENCODER | {"image_size": 32, "patch_size": 8},
        ["cls_classifier", "distillation_classifier"],
    ),
    "SwinForImageClassification": (
        {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [2, 2], "window_size": 4},
        ["classifier"],
    ),
    "BertForSequenceClassification": (ENCODER | TEXT, ["classifier"]),
    "RobertaForSequenceClassification": (ENCODER | TEXT, ["classifier.out_proj"]),
    "DistilBertForSequenceClassification": (
        TEXT | {"dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 16},
        ["classifier"],
    ),
    "GPT2ForSequenceClassification": (TEXT | {"n_embd": 16, "n_layer": 1, "n_head": 2, "pad_token_id": 0}, ["score"]),
    "LlamaForSequenceClassification": (ENCODER | TEXT | {"pad_token_id": 0}, ["score"]),
}


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_sharded_transformers_folders_keep_the_contract(ictool, name):
    kind = getattr(pytest.importorskip("transformers"), name)
    settings, heads = TRANSFORMERS[name]
    inputs = pictures(40, 32) if "Image" in name else torch.randint(3, 50, (40, 6))
    network = enliven(kind(kind.config_class(num_labels=CLASSES, **settings)), inputs, heads)
    network.save_pretrained("model", max_shard_size="5KB")
    saved = Saved(
        Path("model"),
        kind.from_pretrained,
        lambda path: {
            key: each for file in sorted(path.glob("*.safetensors")) for key, each in load_file(file).items()
        },
    )
    assert Path("model/model.safetensors.index.json").exists()
    _, changed = check_contract(ictool, saved, inputs, tolerance=1e-3)
    assert changed ^ _tensors_of(heads, network) <= {f"{head}.bias" for head in heads[1:]}  # one bias holds the offsets
