"""transformers' detectors, checked through `from_pretrained` and their own post-processing.

They take too long to train here, so the objects are some of a random model's own boxes.
"""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

pytest.importorskip("pycocotools")
pytest.importorskip("transformers")

import transformers

from tests.detection.coco_files import figures
from tests.detection.shapes import NAMES, as_coco, as_results, drawn, save_coco

LABELS = {0: "wedge", 1: "N/A", 2: "box", 3: "disc"}
KINDS = {place: NAMES.index(name) for place, name in LABELS.items() if name in NAMES}
LAYERS = {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "encoder_ffn_dim": 16,
    "decoder_ffn_dim": 16,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "num_queries": 12,
}


def configuration(kind):
    stages = {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4, "out_indices": [2, 3, 4]}
    own = {"use_timm_backbone": False, "use_pretrained_backbone": False, "backbone": None, "id2label": LABELS}
    if kind == "Yolos":
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
        return transformers.YolosConfig(**sizes, image_size=[64, 64], num_detection_tokens=12, id2label=LABELS)
    if kind == "RTDetr":
        more = {"encoder_in_channels": [8, 16, 16], "encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3}
        backbone = transformers.RTDetrResNetConfig(**stages)
        return transformers.RTDetrConfig(backbone_config=backbone, **LAYERS, **more, id2label=LABELS)
    return getattr(transformers, f"{kind}Config")(backbone_config=transformers.ResNetConfig(**stages), **LAYERS, **own)


def save_model(kind):
    model = getattr(transformers, f"{kind}ForObjectDetection")(configuration(kind)).eval()
    for name, each in model.named_parameters():
        if "query" in name or "token" in name:  # so that the queries differ
            each.data.normal_()
        elif each.ndim > 1 and each.numel():
            each.data.normal_(0, (0.3 if "box" in name else 1.5) / each[0].numel() ** 0.5)
        elif each.shape == (len(LABELS) + 1,):  # so that "no object" seldom wins
            each.data[-1] = -3
    model.save_pretrained("model")
    size = {"height": 96, "width": 96} if kind == "RTDetr" else {"shortest_edge": 96, "longest_edge": 128}
    getattr(transformers, f"{kind}ImageProcessor")(size=size).save_pretrained("model")


@torch.no_grad()
def detected(folder, images):
    model = transformers.AutoModelForObjectDetection.from_pretrained(folder)
    processor, found, boxes = transformers.AutoImageProcessor.from_pretrained(folder), [], []
    for image, _ in images:
        outputs = model(**processor(images=image, return_tensors="pt"))
        (own,) = processor.post_process_object_detection(outputs, threshold=0.0, target_sizes=[image.size[::-1]])
        found.append((own["boxes"], own["scores"], own["labels"]))
        boxes.append(outputs.pred_boxes)
    return found, torch.cat(boxes)


def with_own_objects(images, share):
    """A box is an object less often than its score says."""
    random, labelled = np.random.default_rng(0), []
    for (image, _), own in zip(images, detected("model", images)[0], strict=True):
        objects = [
            [*np.clip(box, 0, image.size * 2), KINDS[label]]
            for box, score, label in zip(*(each.tolist() for each in own), strict=True)
            if label in KINDS and random.random() < share * score
        ]
        labelled.append((image, np.array(objects).reshape(-1, 5)))
    return labelled


@pytest.mark.parametrize(("kind", "share"), [("Detr", 0.5), ("Yolos", 0.3), ("DeformableDetr", 0.5), ("RTDetr", 0.5)])
def test_only_the_scores_change_and_the_figures_are_the_written_models(ictool, kind, share):
    save_model(kind)
    images = with_own_objects(drawn(0, 40, ((64, 64), (80, 60))), share)
    spec, test = save_coco(validation=images[:26], test=images[26:]), images[26:]
    report = ictool("calibrate", "model", "--data", spec, "--json").json
    assert report["verdict"] == "improved", report["reason"]
    boxes = []
    for result, folder in zip(report["results"], ("model", "model.calibrated"), strict=True):
        found, own = detected(folder, test)
        results = as_results(found, {label: kind + 1 for label, kind in KINDS.items()})
        expected = figures(as_coco(test), results, result["threshold"])
        assert {name: result["metrics"][name] for name in expected} == pytest.approx(expected, abs=1e-5)
        boxes.append(own)
    assert torch.equal(*boxes)
    old, new = (load_file(Path(each, "model.safetensors")) for each in ("model", "model.calibrated"))
    changed = [name for name in old if not torch.equal(old[name], new[name])]
    assert len(changed) == 2
    assert all("class_" in name for name in changed)
    assert ictool("fold", "model.calibrated", "model.calibrated.ictool", "--undo", "-o", "restored").status == 0
    torch.testing.assert_close(load_file("restored/model.safetensors"), old, rtol=0, atol=0)
    assert changed[0].rpartition(".")[0] in ictool("inspect", "model", "--json").json["head"]["layers"]


def test_an_adapter_is_refused(ictool):
    peft = pytest.importorskip("peft")
    save_model("Yolos")
    model = transformers.AutoModelForObjectDetection.from_pretrained(Path("model").absolute())
    peft.get_peft_model(model, peft.LoraConfig(target_modules=["class_labels_classifier.layers.0"])).save_pretrained(
        "lora"
    )
    assert "is an adapter for a detector" in ictool("calibrate", "lora", "--data", save_coco(test=drawn(0, 4))).refusal


def test_a_folder_with_no_processor_is_refused(ictool):
    save_model("Yolos")
    Path("model/preprocessor_config.json").unlink()
    assert "its image processor" in ictool("calibrate", "model", "--data", save_coco(test=drawn(0, 4))).refusal
