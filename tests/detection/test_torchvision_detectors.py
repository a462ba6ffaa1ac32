"""torchvision's four, checked by loading what was written into the model's own class."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss
from torch import nn
from torchvision import tv_tensors
from torchvision.models import get_model

pytest.importorskip("pycocotools")

import ic_tool
from ic_tool.integrations.torchvision_detector_names import DETECTORS, detector_factory
from tests.detection import tiny_detectors
from tests.detection.coco_files import decisions, evaluated, figures
from tests.detection.shapes import as_coco, as_items, as_results, drawn, save_coco, save_yolo
from tests.detection.tiny_detectors import TORCHVISION, boxes_before_nms, run_torchvision, trained

SIZES = ((64, 64), (96, 72))
VALIDATION, TEST = drawn(1, 40, SIZES), drawn(2, 24, SIZES)
IDS = {1: 1, 2: 2, 3: 3}


def saved(kind, dtype=torch.float32):
    """Made clearly over-confident, whatever its training has led to."""
    state = copy.deepcopy(trained(kind).state_dict())
    for name in (name for name in state if "cls_score" in name or "classification_head" in name):
        state[name] *= 2
        if name.endswith("bias"):  # so that as many boxes as before pass the floor
            state[name] += 3 * (torch.arange(len(state[name])) % 4 > 0)
    torch.save({name: each.to(dtype) if each.is_floating_point() else each for name, each in state.items()}, "model.pt")
    return "model.pt", "--arch", f"{tiny_detectors.__name__}:{TORCHVISION[kind].__name__}"


def loaded(kind, path, **arguments):
    (model := TORCHVISION[kind](**arguments)).load_state_dict(torch.load(path))
    return model.eval()


def assert_figures(result, model):
    expected = figures(as_coco(TEST), as_results(run_torchvision(model, TEST), IDS), result["threshold"])
    assert {name: result["metrics"][name] for name in expected} == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("kind", TORCHVISION)
def test_only_the_scores_change_and_the_figures_are_the_written_models(ictool, kind):
    report = ictool("calibrate", *saved(kind), "--data", save_coco(validation=VALIDATION, test=TEST), "--json").json
    old, new = loaded(kind, "model.pt"), loaded(kind, "model.calibrated.pt")
    assert report["verdict"] == "improved"
    assert_figures(report["results"][0], old)
    assert_figures(report["results"][1], new)
    assert report["results"][1]["metrics"]["ap"] > report["results"][0]["metrics"]["ap"] - 0.02
    assert torch.equal(boxes_before_nms(old, TEST[1][0]), boxes_before_nms(new, TEST[1][0]))
    changed = [name for name, each in new.state_dict().items() if not torch.equal(each, old.state_dict()[name])]
    assert all(any(part in name for part in ("cls_score", "classification_head", "ctrness")) for name in changed)
    floor = report["score_floor"]
    assert floor["before"] == getattr(old, "roi_heads", old).score_thresh
    assert f"a floor of {floor['after']:.4g} now keeps what {floor['before']:.4g} kept" in report["conclusion"]

    arch, record = saved(kind)[1:], "model.calibrated.pt.ictool"
    folded = ictool("fold", "model.pt", record, *arch, "-o", "folded.pt")
    assert f"Decide at {report['results'][1]['threshold']:.6g}" in folded.stderr + folded.stdout
    assert ictool("fold", "folded.pt", record, *arch, "--undo", "-o", "restored.pt").status == 0
    for path, model in (("folded.pt", new), ("restored.pt", old)):
        torch.testing.assert_close(torch.load(path), model.state_dict(), rtol=0, atol=0)
    facts = ictool("inspect", "folded.pt", *arch, "--json").json
    assert (facts["task"], facts["calibrated"], facts["modes"]) == ("detection", "linear", ["auto"])
    assert set(facts["head"]["layers"]) == {name.rpartition(".")[0] for name in changed}


def test_the_fit_pushes_no_box_below_the_models_floor(ictool):
    job = *saved("RetinaNet"), "--data", save_coco(validation=VALIDATION, test=TEST), "--json"
    held = ictool("calibrate", *job).json
    before, after = (each["metrics"] for each in held["results"])
    assert held["verdict"] == "improved"
    assert after["detections"] > 0.98 * before["detections"]
    old, new = (
        decisions(
            evaluated(as_coco(VALIDATION), as_results(run_torchvision(loaded("RetinaNet", each), VALIDATION), IDS))
        )
        for each in ("model.pt", "model.calibrated.pt")
    )
    highest = [each[:, np.argsort(-each[0])[: int(old[1].sum())]] for each in (old, new)]
    assert log_loss(highest[1][1], highest[1][0]) <= 1.01 * log_loss(highest[0][1], highest[0][0])
    assert any("--arch-arg score_thresh=0.001" in each for each in held["notes"])
    free = ictool("calibrate", *job, "--arch-arg", "score_thresh=0.0", "--force")
    assert free.json["score_floor"] is None
    assert abs(free.metrics["observed_expected"] - 1) < abs(after["observed_expected"] - 1)


def test_half_precision_weights_are_measured_as_they_are_rounded(ictool):
    job = *saved("SSD", torch.bfloat16), "--data", save_coco(validation=VALIDATION, test=TEST)
    assert_figures(ictool("calibrate", *job, "--json").json["results"][1], loaded("SSD", "model.calibrated.pt"))


def test_each_form_of_the_data_gives_the_same_figures(ictool):
    job = "evaluate", *saved("FCOS"), "--json", "--data"
    expected = ictool(*job, save_coco(test=TEST)).metrics
    assert ictool(*job, save_yolo(val=TEST)).metrics == pytest.approx(expected, abs=1e-6)
    named = save_coco(ids=(30, 20, 10), test=TEST), "--classes", "box,disc,wedge"
    assert ictool(*job, *named).metrics == pytest.approx(expected, abs=1e-6)

    def in_coco_format(image, target):
        corners = target["boxes"]
        boxes = torch.cat([corners[:, :2], corners[:, 2:] - corners[:, :2]], 1)
        return image, {**target, "boxes": tv_tensors.BoundingBoxes(boxes, format="XYWH", canvas_size=image.shape[1:])}

    annotations = as_coco(TEST)["annotations"]
    listed = [(image, [each for each in annotations if each["image_id"] == at]) for at, (image, _) in enumerate(TEST)]
    for items in (as_items(TEST), [in_coco_format(*each) for each in as_items(TEST)], listed):
        report = ic_tool.evaluate(loaded("FCOS", "model.pt"), items)
        assert report.results[0].metrics == pytest.approx(expected, abs=1e-6)


def test_a_module_in_memory_is_left_as_it_is_and_its_copy_is_calibrated():
    saved("Faster R-CNN")
    model = loaded("Faster R-CNN", "model.pt")
    report = ic_tool.calibrate(model, {"validation": as_items(VALIDATION), "test": as_items(TEST)})
    assert report.verdict == "improved"
    for result, own in zip(report.results, (model, report.model), strict=True):
        assert_figures(vars(result), own)


def test_the_worst_images_are_drawn_only_when_asked_for(ictool):
    job = "evaluate", *saved("SSD"), "--data", save_coco(test=TEST), "--report", "r.html"
    for count in (0, 2):
        assert ictool(*job, "--examples", count).status == 0
        assert Path("r.html").read_text().count("data:image/png") == 2 * count


def test_a_head_that_moves_boxes_or_is_not_the_last_step_is_refused():
    items = {"validation": as_items(VALIDATION), "test": as_items(TEST)}

    class Leaning(nn.Module):
        def __init__(self, predictor):
            super().__init__()
            self.cls_score, self.bbox_pred = predictor.cls_score, predictor.bbox_pred

        def forward(self, features):
            return (logits := self.cls_score(features)), self.bbox_pred(features) + 0.01 * logits[:, :1]

    model = copy.deepcopy(trained("Faster R-CNN"))
    model.roi_heads.box_predictor = Leaning(model.roi_heads.box_predictor)
    with pytest.raises(ic_tool.InputError, match=r"with random weights in .*cls_score, its boxes move"):
        ic_tool.calibrate(model, items)
    model = copy.deepcopy(trained("RetinaNet"))
    model.head.classification_head.cls_logits = nn.Sequential(model.head.classification_head.cls_logits, nn.Tanh())
    with pytest.raises(ic_tool.InputError, match="its scores are not those of that layer alone"):
        ic_tool.calibrate(model, items)
    model = copy.deepcopy(trained("SSD"))
    model.register_forward_hook(lambda _, __, found: [{**found[0], "scores": found[0]["scores"] ** 2}])
    with pytest.raises(ic_tool.InputError, match="changes its detections after torchvision's steps"):
        ic_tool.calibrate(model, items)


def test_faults_in_the_data_are_named(ictool):
    job = "calibrate", *saved("SSD"), "--data"
    spec = save_coco(test=VALIDATION)
    assert 'its category, "wedge", is no class' in ictool(*job, spec, "--classes", "box,disc,star").refusal
    assert "another order" in ictool(*job, spec, "--classes", "disc,box,wedge").refusal
    VALIDATION[0][0].resize((32, 32)).save("test/0002.png")
    assert "0002.png: is 32 × 32, but test.json says 64 × 64" in ictool("evaluate", *job[1:], spec).refusal
    Path("test/0003.png").unlink()
    assert "test.json, images[3]: test/0003.png does not exist" in ictool(*job, spec).refusal

    spec, label = save_yolo(val=VALIDATION), Path("labels/val/0001.txt")
    for line, words in [
        ("7 0.5 0.5 0.1 0.1", 'class 7 is not in "names"'),
        ("1 20 20 9 9", "the box lies outside its image"),
        ("1 0.5 0.5 0.1", '"1 0.5 0.5 0.1" is no box'),
    ]:
        label.write_text(f"0 0.5 0.5 0.2 0.2\n{line}")
        assert f"{label}, line 2: {words}" in ictool(*job, spec).refusal
    assert "is a detector, and takes only" in ictool("fold", *job[1:-1], "--temperature", "2").refusal
    assert (
        "It is a detector. Name it with --arch: ssd300_vgg16" in ictool("evaluate", "model.pt", "--data", spec).refusal
    )


def test_a_dataset_with_augmentation_or_other_labels_is_refused():
    class Noisy(list):
        def __getitem__(self, place):
            image, target = super().__getitem__(place)
            return image + 0.01 * torch.rand(()), target

    with pytest.raises(ic_tool.InputError, match="differs each time it is read"):
        ic_tool.evaluate(trained("SSD"), Noisy(as_items(TEST)))
    from_0 = [(image, {**target, "labels": target["labels"] - 1}) for image, target in as_items(TEST)]
    with pytest.raises(ic_tool.InputError, match="has the label 0, but the classes of SSD run from 1 to 3"):
        ic_tool.evaluate(trained("SSD"), from_0)


@pytest.mark.parametrize("name", DETECTORS)
def test_a_named_detector_is_built_with_the_checkpoints_classes(name):
    def shapes(model):
        return {key: tuple(each.shape) for key, each in model.state_dict().items()}

    with torch.device("meta"):
        wanted = shapes(get_model(name, num_classes=7, weights_backbone=None))
        assert shapes(detector_factory(name, wanted)()) == wanted
