import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from ic_tool.core.preprocessing import ImagePreprocessing
from ic_tool.integrations.image_processor import with_processor
from ic_tool.loading.load_model import ModelOptions, load_model
from tests.contract import enliven, pictures
from tests.reference import word_pieces

transformers = pytest.importorskip("transformers")
timm = pytest.importorskip("timm")

ENCODER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
LABELS = {0: "zebra", 1: "ant"}  # not in sorted order
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "very"]
HALF = (0.5, 0.5, 0.5)


def edit_configuration(**changes):
    path = Path("model/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def photographs():
    """Class folders of uneven sizes, and the same pictures with their labels in the model's order."""
    rng, images, labels = np.random.default_rng(0), [], []
    for index in range(12):
        folder = Path("photos", LABELS[index % 2])
        folder.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(rng.integers(0, 256, (3, 3, 3), np.uint8)).resize((50 + 3 * index, 61))
        image.save(folder / f"{index}.png")
        images.append(image)
        labels.append(index % 2)
    return images, torch.tensor(labels)


@pytest.fixture
def vit():
    settings = transformers.ViTConfig(image_size=32, patch_size=8, id2label=LABELS, **ENCODER)
    network = enliven(transformers.ViTForImageClassification(settings), pictures(8, 32), ["classifier"])
    network.save_pretrained("model")
    return network


def loss(logits, labels):
    return torch.nn.functional.cross_entropy(logits, labels).item()


def test_a_transformers_folder_gives_its_labels_and_preprocessing(ictool, vit, photographs):
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    processor.save_pretrained("model")
    images, labels = photographs
    expected = loss(vit(**processor(images, return_tensors="pt")).logits, labels)
    assert ictool("evaluate", "model", "--data", "photos", "--json").metrics["nll"] == pytest.approx(expected, rel=1e-4)


def test_a_timm_folder_gives_its_labels_and_preprocessing(ictool, photographs):
    overlay = {"input_size": (3, 32, 32), "crop_pct": 0.9}
    network = timm.create_model("test_resnet", num_classes=2, pretrained_cfg_overlay=overlay)
    enliven(network, pictures(8, 32), ["fc"])
    timm.models._hub.save_for_hf(network, "model", {"label_names": list(LABELS.values())}, safe_serialization="both")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    images, labels = photographs
    expected = loss(network(torch.stack([transform(image) for image in images])), labels)
    assert ictool("evaluate", "model", "--data", "photos", "--json").metrics["nll"] == pytest.approx(expected, rel=1e-4)


def test_a_text_classifier_uses_its_own_tokenizer_and_truncates_long_texts(ictool):
    settings = transformers.BertConfig(
        vocab_size=len(WORDS), max_position_embeddings=12, id2label=LABELS, initializer_range=0.5, **ENCODER
    )
    network = transformers.BertForSequenceClassification(settings).eval()
    tokenizer = word_pieces(WORDS)
    network.save_pretrained("model")
    texts = ["good film", "bad", "very " * 30 + "good", "Very bad film"]
    Path("texts.csv").write_text("text,label\n" + "".join(f"{t},{LABELS[i % 2]}\n" for i, t in enumerate(texts)))
    Path("spec.yaml").write_text("test: texts.csv\ntext: {column: text, target: label}\n")
    assert "no tokenizer" in ictool("evaluate", "model", "--data", "spec.yaml").refusal

    tokenizer.save_pretrained("model")
    encoded = [tokenizer(text, truncation=True, max_length=12, return_tensors="pt") for text in texts]
    expected = loss(torch.cat([network(**each).logits for each in encoded]), torch.tensor([0, 1, 0, 1]))
    assert ictool("evaluate", "model", "--data", "spec.yaml", "--json").metrics["nll"] == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("ViTImageProcessor", {}, ImagePreprocessing(HALF, HALF, (224, 224))),
        (
            "ConvNextImageProcessor",
            {"size": {"shortest_edge": 224}, "resample": 3},
            ImagePreprocessing(HALF, HALF, 256, 224, "bicubic"),
        ),
        ("ConvNextImageProcessor", {"resample": 3}, ImagePreprocessing(HALF, HALF, (384, 384), None, "bicubic")),
        ("DeiTImageProcessor", {}, ImagePreprocessing(HALF, HALF, (256, 256), 224, "bicubic")),
        ("ViTImageProcessor", {"do_normalize": False}, ImagePreprocessing((0, 0, 0), (1, 1, 1), (224, 224))),
    ],
)
def test_an_image_processor_is_read_as_what_it_does(name, settings, expected):
    assert with_processor(getattr(transformers, name)(**settings), channels=3) == expected


def test_placeholder_labels_are_no_classes(vit):
    edit_configuration(id2label={0: "LABEL_0", 1: "LABEL_1"}, problem_type="multi_label_classification")
    model = load_model(Path("model"), ModelOptions())
    assert (model.classes, model.task) == (None, "multilabel")


def test_the_code_digest_follows_the_configuration_and_not_the_place(vit):
    shutil.copytree("model", "copy")
    digest = load_model(Path("copy"), ModelOptions()).code_digest
    assert load_model(Path("model"), ModelOptions()).code_digest == digest
    edit_configuration(hidden_act="relu")
    assert load_model(Path("model"), ModelOptions()).code_digest != digest


def test_a_head_that_transformers_would_fill_at_random_is_refused(ictool, vit):
    state = load_file("model/model.safetensors")
    save_file(
        {key: each for key, each in state.items() if "classifier" not in key}, "headless.safetensors", {"format": "pt"}
    )
    Path("headless.safetensors").replace("model/model.safetensors")
    assert "no weights for classifier.bias, classifier.weight" in ictool("inspect", "model").refusal


def test_a_model_that_is_no_classifier_is_refused(ictool, vit):
    edit_configuration(architectures=["ViTModel"])
    assert "ViTModel, which does not classify" in ictool("inspect", "model").refusal


def test_code_in_a_folder_does_not_run_without_trust(ictool, vit):
    Path("model/own.py").write_text("open('ran', 'w')")
    name = "OwnForImageClassification"
    edit_configuration(architectures=[name], auto_map={"AutoModelForImageClassification": f"own.{name}"})
    assert "--trust" in ictool("inspect", "model").refusal
    assert not Path("ran").exists()


def test_a_folders_weights_file_points_to_the_folder(ictool, vit, photographs):
    assert "Give its folder, model," in ictool("evaluate", "model/model.safetensors", "--data", "photos").refusal


def test_force_replaces_a_folder_that_fold_wrote(ictool, vit):
    for temperature in (2, 4):
        assert ictool("fold", "model", "--temperature", temperature, "-o", "new", "--force").status == 0
    written = transformers.AutoModelForImageClassification.from_pretrained("new")
    torch.testing.assert_close(written.classifier.weight, vit.classifier.weight / 4)
