"""Names on the hub, PEFT adapters, and the folders that `datasets` saves."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torchvision.transforms.functional import to_tensor

from tests.end_to_end.test_text import SIZES, row_by_row, save_table, sentences, tokenizer_of
from tests.reference import draw_labels, figures, loss_and_accuracy

transformers = pytest.importorskip("transformers")

REFIT = (
    "--data",
    "rows.tsv",
    "--mode",
    "O",
    "--l2",
    0.1,
    "--fit-split",
    "all",
    "--allow-mismatch",
    "--accept",
    "shares",
    "--json",
)
Classifier = transformers.AutoModelForSequenceClassification


def save_bert(folder, kind=transformers.BertForSequenceClassification, **settings):
    network = kind(transformers.BertConfig(hidden_size=16, intermediate_size=16, **SIZES, **settings)).eval()
    network.save_pretrained(folder)
    tokenizer_of().save_pretrained(folder)
    return network


def save_labelled(network):
    save_table(y := draw_labels(row_by_row(network, tokenizer_of(), texts := sentences(60)) / 3), text=texts)
    return texts, y


@pytest.fixture
def hub(monkeypatch):
    """A cache that holds one model, with the hub switched off."""
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("cache").absolute()))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    network = save_bert(f"cache/models--acme--tiny/snapshots/{'a' * 40}")
    Path("cache/models--acme--tiny/refs").mkdir()
    Path("cache/models--acme--tiny/refs/main").write_text("a" * 40)
    return network


def test_a_hub_name_comes_back_as_a_folder_in_the_working_folder(ictool, hub):
    texts, y = save_labelled(hub)
    cached = sorted(Path("cache").rglob("*"))

    outcome = ictool("calibrate", "acme/tiny", *REFIT)

    assert (outcome.json["outputs"], outcome.json["results"][0]["name"]) == (["tiny.calibrated"], "acme/tiny")
    assert loss_and_accuracy(outcome) == figures(
        row_by_row(Classifier.from_pretrained("tiny.calibrated"), tokenizer_of(), texts), y
    )
    assert sorted(Path("cache").rglob("*")) == cached
    assert ictool("inspect", "acme/tiny", "--json").json["next_command"].startswith("ictool calibrate acme/tiny")
    assert "unset HF_HUB_OFFLINE" in ictool("evaluate", "acme/other", *REFIT[:2]).refusal
    assert "no such file" in ictool("evaluate", "acme/other.pt", *REFIT[:2]).refusal


def test_a_hub_name_works_before_anything_else_has_imported_the_hub(hub):
    environment = os.environ | {"HF_HUB_CACHE": "cache", "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-m", "ictool_cli", "inspect", "acme/tiny", "--json"]

    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    assert json.loads(done.stdout)["next_command"].startswith("ictool calibrate acme/tiny")


def save_adapter(base, **settings):
    peft = pytest.importorskip("peft")
    adapted = peft.get_peft_model(
        base, peft.LoraConfig(r=2, init_lora_weights=False, target_modules=["query"], **settings)
    )
    adapted.eval().save_pretrained("adapter")
    return adapted, peft.PeftModel


def test_an_adapter_comes_back_as_an_adapter_with_its_saved_head_changed(ictool):
    save_bert("base", transformers.BertModel)
    adapted, kind = save_adapter(Classifier.from_pretrained("base", num_labels=3), task_type="SEQ_CLS")
    texts, y = save_labelled(adapted)

    outcome = ictool("calibrate", "adapter", *REFIT)

    written = kind.from_pretrained(Classifier.from_pretrained("base", num_labels=3), "adapter.calibrated")
    assert loss_and_accuracy(outcome) == figures(row_by_row(written, tokenizer_of(), texts), y)
    old, new = (load_file(f"{each}/adapter_model.safetensors") for each in ("adapter", "adapter.calibrated"))
    assert [name.split(".")[-2] for name in old if not torch.equal(old[name], new[name])] == ["classifier"] * 2
    Path("base").rename("moved")
    assert "--arch-arg base=" in ictool("evaluate", "adapter", *REFIT[:2]).refusal
    assert ictool("evaluate", "adapter", *REFIT[:2], "--arch-arg", "base=moved").status == 0


def test_an_adapter_with_no_saved_head_is_measured_but_not_calibrated(ictool, hub):
    adapted, _ = save_adapter(hub)
    settings = Path("adapter/adapter_config.json")
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"base_model_name_or_path": "acme/tiny"}))
    texts, y = save_labelled(adapted)

    assert "has no saved head" in ictool("calibrate", "adapter", *REFIT).refusal
    outcome = ictool("evaluate", "adapter", *REFIT[:2], "--json")
    assert loss_and_accuracy(outcome) == figures(row_by_row(adapted, tokenizer_of(), texts), y)
    save_bert("bare", transformers.BertModel)
    assert "would be random" in ictool("evaluate", "adapter", *REFIT[:2], "--arch-arg", "base=bare").refusal


def test_a_saved_dataset_brings_its_splits_and_the_names_of_its_classes(ictool):
    datasets = pytest.importorskip("datasets")
    network, texts = save_bert("model", id2label={0: "good", 1: "bad"}), sentences(60)
    y = draw_labels(logits := row_by_row(network, tokenizer_of(), texts))
    rows = datasets.Dataset.from_dict({"sentence": texts, "label": (1 - y).tolist(), "idx": range(60)})
    rows = rows.cast_column("label", datasets.ClassLabel(names=["bad", "good"]))
    datasets.DatasetDict(validation=rows.select(range(20)), test=rows.select(range(20, 60))).save_to_disk(
        "set", num_shards={"validation": 1, "test": 2}
    )

    for data in ("set", "set/test"):
        assert loss_and_accuracy(ictool("evaluate", "model", "--data", data, "--json")) == figures(logits[20:], y[20:])
    shutil.copy("set/test/state.json", "set/validation")
    assert "cannot be read as a dataset" in ictool("evaluate", "model", "--data", "set/validation").refusal


def test_a_saved_dataset_may_hold_images(ictool):
    datasets = pytest.importorskip("datasets")
    network = nn.Sequential(nn.Conv2d(3, 3, 4), nn.Flatten()).requires_grad_(False)
    torch.jit.script(network).save("model.pt")
    images = [Image.fromarray(each.numpy()) for each in torch.randint(256, (20, 4, 4, 3), dtype=torch.uint8)]
    y = draw_labels(logits := network(torch.stack([*map(to_tensor, images)])))
    datasets.Dataset.from_dict({"image": images, "label": y.tolist()}).save_to_disk("set")

    outcome = ictool("evaluate", "model.pt", "--data", "set", "--normalize", "none", "--json")

    assert loss_and_accuracy(outcome) == figures(logits, y)
