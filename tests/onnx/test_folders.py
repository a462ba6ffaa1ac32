"""An ONNX file among its model's other files, as optimum saves it and as the hub's cache holds it."""

import hashlib
import json
import random
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

from tests import heads
from tests.onnx.files import CALIBRATE, EVALUATE, REFIT, export, label_rows, run
from tests.onnx.networks import Logits
from tests.reference import draw_labels, figures, loss_and_accuracy, noted, warned, word_pieces

CLASSES = ["positive", "negative", "neutral"]  # not in sorted order
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "very", "not"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
SETTINGS = {**SIZES, "initializer_range": 0.5, "id2label": dict(enumerate(CLASSES))}
TEXTS = "--data", "rows.tsv", "--json"


def text_model(file, kind="Bert", longest=12, **tokenizer_settings):
    """Saves it into repo/, with rows.tsv. Gives a function from an ONNX file to its logits, and the labels."""
    transformers = pytest.importorskip("transformers")
    kind = getattr(transformers, f"{kind}ForSequenceClassification")
    settings = kind.config_class(vocab_size=len(WORDS), max_position_embeddings=12, pad_token_id=0, **SETTINGS)
    settings.architectures = [kind.__name__]
    settings.save_pretrained("repo")
    (tokenizer := word_pieces(WORDS, **tokenizer_settings)).save_pretrained("repo")
    chance, names = random.Random(0), ["input_ids", "attention_mask", "token_type_ids"]
    texts = list(dict.fromkeys(" ".join(chance.choices(WORDS[5:], k=chance.randint(3, 14))) for _ in range(90)))
    cut = {"truncation": True, "max_length": longest, "return_token_type_ids": True, "return_tensors": "pt"}
    example = tokenizer(texts[:4], padding=True, **cut)
    export(Logits(kind(settings), names), file, free=(0, 1), **{name: example[name] for name in names})

    def logits_of(path):
        session = onnxruntime.InferenceSession(path)
        rows = ({name: each.numpy() for name, each in tokenizer(text, **cut).items()} for text in texts)
        return torch.from_numpy(np.concatenate([session.run(None, row)[0] for row in rows]))

    y = draw_labels(logits_of(file) / 2)
    lines = [f"{text}\t{CLASSES[label]}" for text, label in zip(texts, y, strict=True)]
    Path("rows.tsv").write_text("\n".join(["text\tlabel", *lines]))
    return logits_of, y


def array_model(file, **configuration):
    network, x = heads.lively(heads.Vector), torch.randn(120, 4)
    export(network, file, x=x)
    onnx.save(onnx.load(file), file, save_as_external_data=True, location="model.onnx_data", size_threshold=0)
    if configuration:
        Path("repo/config.json").write_text(json.dumps(configuration))
    return x, label_rows(x, network(x))


def files_in(folder):
    return {each.relative_to(folder).as_posix() for each in Path(folder).rglob("*") if each.is_file()}


@pytest.mark.parametrize(
    ("file", "named", "written"),
    [
        ("repo/model.onnx", "repo/model.onnx", "repo/model.calibrated.onnx"),
        ("repo/model.onnx", "repo", "repo.calibrated/model.onnx"),
        ("repo/onnx/model.onnx", "repo/onnx/model.onnx", "repo/onnx/model.calibrated.onnx"),
        ("repo/onnx/model.onnx", "repo", "repo.calibrated/onnx/model.onnx"),
        ("repo/onnx/model.onnx", "repo/onnx", "repo/onnx.calibrated/model.onnx"),
    ],
)
def test_the_class_names_and_tokenizer_beside_it_are_its_own(ictool, file, named, written):
    logits_of, y = text_model(file)

    assert loss_and_accuracy(ictool("evaluate", named, *TEXTS)) == figures(logits_of(file), y)
    outcome = ictool("calibrate", named, *TEXTS, *REFIT)

    assert loss_and_accuracy(outcome) == figures(logits_of(written), y)
    again = ictool("evaluate", outcome.json["outputs"][0], *TEXTS, "--all-rows")
    assert loss_and_accuracy(again) == figures(logits_of(written), y)
    assert ictool("inspect", written, "--json").json["calibrated"] == "O"


def test_robertas_shorter_texts_and_a_tokenizer_with_no_token_types(ictool):
    logits_of, y = text_model("repo/model.onnx", "Roberta", 11, model_input_names=["input_ids", "attention_mask"])
    assert loss_and_accuracy(ictool("evaluate", "repo", *TEXTS)) == figures(logits_of("repo/model.onnx"), y)


def save_pictures(preprocess, file):
    chance = np.random.default_rng(0)
    pictures = [
        Image.fromarray(chance.integers(256, size=(2, 2, 3), dtype=np.uint8)).resize((20, 14)) for _ in range(60)
    ]
    logits = run(file, pixel_values=torch.stack([*map(preprocess, pictures)]))
    for place, (picture, label) in enumerate(zip(pictures, y := draw_labels(logits), strict=True)):
        (folder := Path("pictures", CLASSES[label])).mkdir(parents=True, exist_ok=True)
        picture.save(folder / f"{place}.png")
    return torch.nn.functional.cross_entropy(logits, y).item()


def test_so_is_its_image_processor(ictool, monkeypatch):
    transformers = pytest.importorskip("transformers")
    settings = transformers.ViTConfig(image_size=8, patch_size=4, **SETTINGS)
    processor = transformers.ViTImageProcessor(
        size={"height": 8, "width": 8}, image_mean=[0.2] * 3, image_std=[0.9] * 3
    )
    network = Logits(transformers.ViTForImageClassification(settings), ["pixel_values"])
    export(network, "repo/onnx/model.onnx", pixel_values=torch.randn(2, 3, 8, 8))
    settings.save_pretrained("repo")
    processor.save_pretrained("repo")
    loss = save_pictures(lambda each: processor(each, return_tensors="pt").pixel_values[0], "repo/onnx/model.onnx")

    outcome = ictool("evaluate", "repo", "--data", "pictures", "--json")

    assert outcome.metrics["nll"] == pytest.approx(loss, rel=5e-3)  # resizers round differently
    assert "preprocessing" not in outcome.json["doubts"]
    monkeypatch.setitem(sys.modules, "transformers", None)
    stated = "--normalize", "none", "--crop", 8
    assert "pip install transformers" in warned(ictool("evaluate", "repo", "--data", "pictures", "--json", *stated))


def test_so_are_timms_settings(ictool):
    timm = pytest.importorskip("timm")
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 8), torch.nn.Flatten())
    export(network, "repo/model.onnx", pixel_values=torch.randn(2, 3, 8, 8))
    settings = {
        "input_size": [3, 8, 8],
        "mean": [0.2] * 3,
        "std": [0.1] * 3,
        "crop_pct": 0.8,
        "interpolation": "bicubic",
    }
    configuration = {"architecture": "resnet18", "label_names": CLASSES, "pretrained_cfg": settings}
    Path("repo/config.json").write_text(json.dumps(configuration))
    loss = save_pictures(timm.data.create_transform(**settings), "repo/model.onnx")
    assert ictool("evaluate", "repo", "--data", "pictures", "--json").metrics["nll"] == pytest.approx(loss, rel=1e-4)


def test_so_is_its_task_and_arrays_need_no_transformers(ictool, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    x, y = array_model("repo/model.onnx", model_type="any", problem_type="multi_label_classification")
    np.savez("rows.npz", x=x, y=(flags := torch.eye(3)[y]))  # which might be one class a row
    loss = torch.nn.functional.binary_cross_entropy_with_logits(run("repo/model.onnx", x=x), flags.double())
    assert ictool("evaluate", "repo", *EVALUATE).metrics["nll"] == pytest.approx(loss.item(), rel=1e-4)


@pytest.mark.parametrize("configuration", [{"port": 80}, [1, 2], {"id2label": {"0": "no", "1": "yes"}}])
def test_a_configuration_that_is_not_its_own_changes_no_figure(ictool, configuration):
    x, y = array_model("repo/model.onnx")
    Path("repo/config.json").write_text(json.dumps(configuration))
    outcome = ictool("evaluate", "repo/model.onnx", *EVALUATE)
    assert loss_and_accuracy(outcome) == figures(run("repo/model.onnx", x=x), y)
    assert ("(no, yes) are not used" in noted(outcome)) == ("id2label" in configuration)


def test_the_output_folder_holds_only_the_models_files(ictool):
    x, y = array_model("repo/onnx/model.onnx", id2label=dict(enumerate(CLASSES)))
    for name in (".env", "notes.txt", "onnx/model_quantized.onnx"):
        Path("repo", name).write_text("not the model's")

    outcome = ictool("calibrate", "repo", *CALIBRATE, "-o", "out")

    shutil.rmtree("repo")
    assert files_in("out") == {"config.json", "onnx/model.onnx", "onnx/model.onnx_data"}
    assert "and not .env, notes.txt, onnx/model_quantized.onnx" in noted(outcome)
    assert loss_and_accuracy(outcome) == figures(run("out/onnx/model.onnx", x=x), y)


def test_a_graph_that_is_written_away_from_its_folder_is_said_to_lack_it(ictool):
    array_model("repo/model.onnx", id2label=dict(enumerate(CLASSES)))
    assert "holds only the graph" in noted(ictool("calibrate", "repo/model.onnx", *CALIBRATE, "-o", "new.onnx"))
    assert "holds only the graph" not in noted(ictool("calibrate", "repo/model.onnx", *CALIBRATE))


def test_no_report_replaces_a_file_that_describes_it(ictool):
    array_model("repo/onnx/model.onnx", model_type="any")
    Path("repo/tokenizer.json").write_text("{}")
    for named in ("repo", "repo/onnx", "repo/onnx/model.onnx"):
        for name in ("repo/config.json", "repo/tokenizer.json"):
            assert "never written to" in ictool("evaluate", named, *EVALUATE, "--report", name).refusal


def test_of_several_graphs_the_user_names_one(ictool):
    x, y = array_model("repo/small.onnx")
    shutil.copy("repo/small.onnx", "repo/large.onnx")
    assert f"Name the one that you deploy: {Path('repo/large.onnx')}" in ictool("evaluate", "repo", *EVALUATE).refusal
    assert loss_and_accuracy(ictool("evaluate", "repo/large.onnx", *EVALUATE)) == figures(
        run("repo/large.onnx", x=x), y
    )


def into_the_cache(cache):
    """Moves repo/ to where the hub's cache has the model owner/name, with a link for each file."""
    home = Path(cache, "models--owner--name")
    for name in files_in("repo"):
        blob = home / "blobs" / hashlib.sha256(Path("repo", name).read_bytes()).hexdigest()
        for path in (blob, link := home / "snapshots" / ("0" * 40) / name):
            path.parent.mkdir(parents=True, exist_ok=True)
        Path("repo", name).rename(blob)
        link.symlink_to(Path(*[".."] * (len(Path(name).parts) + 1), "blobs", blob.name))
    return home / "snapshots" / ("0" * 40)


@pytest.mark.parametrize(("named", "written"), [("", "out/onnx/model.onnx"), ("onnx/model.onnx", "out.onnx")])
def test_external_data_behind_the_links_of_the_hubs_cache(ictool, named, written):
    x, y = array_model("repo/onnx/model.onnx", id2label=dict(enumerate(CLASSES)))
    np.savez("rows.npz", x=x, y=np.array(CLASSES)[y])
    snapshot = into_the_cache("cache")

    outcome = ictool("calibrate", snapshot / named, *CALIBRATE, "-o", Path(written).parts[0])

    for blob in Path("cache").glob("*/blobs/*"):
        assert hashlib.sha256(blob.read_bytes()).hexdigest() == blob.name
    shutil.rmtree("cache")
    assert loss_and_accuracy(outcome) == figures(run(written, x=x), y)


def test_a_hub_name_with_only_onnx_weights(ictool, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("cache").absolute()))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    x, y = array_model("repo/onnx/model.onnx", model_type="any")
    snapshot = into_the_cache("cache")
    (refs := snapshot.parents[1] / "refs").mkdir()
    (refs / "main").write_text(snapshot.name)

    outcome = ictool("calibrate", "owner/name", *CALIBRATE)

    assert loss_and_accuracy(outcome) == figures(run("name.calibrated/onnx/model.onnx", x=x), y)


def test_a_link_that_onnxruntime_refuses_is_named(ictool):
    x, y = array_model("repo/model.onnx")
    Path("repo/model.onnx_data").rename("elsewhere")
    Path("repo/model.onnx_data").symlink_to(Path("elsewhere").absolute())
    try:
        run("repo/model.onnx", x=x)
    except Exception:
        assert "is a link to another folder" in ictool("evaluate", "repo", *EVALUATE).refusal
        Path("elsewhere").replace("repo/model.onnx_data")
    assert loss_and_accuracy(ictool("evaluate", "repo", *EVALUATE)) == figures(run("repo/model.onnx", x=x), y)


@pytest.mark.parametrize(
    ("named", "output", "written"),
    [
        ("repo/model.onnx", "new.onnx", ["new.onnx", "new.onnx.data"]),
        ("repo", "new", ["new/model.onnx", "new/model.onnx_data"]),
    ],
)
def test_a_reports_hashes_cover_the_external_data(ictool, named, output, written):
    array_model("repo/model.onnx")

    provenance = ictool("calibrate", named, *CALIBRATE, "-o", output, "--report", "report.json").json["provenance"]

    files = map(Path, ["repo/model.onnx", "repo/model.onnx_data", *written, CALIBRATE[CALIBRATE.index("--data") + 1]])
    expected = {f"SHA-256 of {each}": hashlib.sha256(each.read_bytes()).hexdigest() for each in files}
    assert {name: value for name, value in provenance.items() if "SHA-256" in name} == expected
    assert all(value in Path("report.json").read_text() for value in expected.values())
