"""ONNX files in Ultralytics' and YOLOX's layouts, checked through onnxruntime."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

pytest.importorskip("pycocotools")
pytest.importorskip("onnxruntime")

from ic_tool.backends.onnx.opencv_resize import resized
from tests.detection.coco_files import figures
from tests.detection.shapes import as_coco, as_results, drawn, save_coco, save_yolo
from tests.detection.tiny_detectors import Yolo, export, run_onnx, trained

SIZES = ((64, 64), (96, 70), (51, 80))
VALIDATION, TEST = drawn(1, 30, SIZES), drawn(2, 24, SIZES)


def exported(layout, **more):
    model = copy.deepcopy(trained(layout.partition(",")[0]))
    model.layout = layout
    return export(model, "model.onnx", **more)


def assert_figures(result, path, layout, **more):
    found, boxes = run_onnx(path, layout, TEST, **more)
    expected = figures(as_coco(TEST), as_results(found, {0: 1, 1: 2, 2: 3}), result["threshold"])
    assert {name: result["metrics"][name] for name in expected} == pytest.approx(expected, abs=1e-4)
    return boxes


@pytest.mark.parametrize(("layout", "threshold"), [("ultralytics", 0.25), ("yolox", 0.3), ("yolox, decoded", 0.3)])
def test_only_the_scores_change_and_the_figures_are_the_written_files(ictool, layout, threshold):
    report = ictool("calibrate", exported(layout), "--data", save_yolo(val=VALIDATION, test=TEST), "--json").json
    before, after = report["results"]
    assert (report["verdict"], before["threshold"]) == ("improved", threshold)
    old, new = assert_figures(before, "model.onnx", layout), assert_figures(after, "model.calibrated.onnx", layout)
    assert torch.equal(old, new)

    job = "evaluate", "model.calibrated.onnx", "--baseline", "model.onnx", "--data", "data.yaml", "--json"
    again = ictool(*job, "--require", "nll<=baseline").json["results"]
    assert [each["threshold"] for each in again] == [threshold, after["threshold"]]
    assert again[1]["metrics"] == pytest.approx(after["metrics"], abs=1e-5)
    assert ictool("fold", "model.onnx", "model.calibrated.onnx.ictool", "-o", "folded.onnx").status == 0
    assert Path("folded.onnx").read_bytes() == Path("model.calibrated.onnx").read_bytes()
    assert f"a score of {after['threshold']:.6g}" in " ".join(ictool("inspect", "folded.onnx", "--json").json["notes"])


def test_categories_are_matched_by_the_names_in_the_file(ictool):
    spec = save_coco(ids=(9, 4, 6), test=TEST)
    report = ictool("evaluate", exported("ultralytics"), "--data", spec, "--arch-arg", "iou=0.3", "--json").json
    assert_figures(report["results"][0], "model.onnx", "ultralytics", iou=0.3)
    exported("ultralytics", names=("box", "disk", "wedge"))
    assert (
        'its category, "disc", is no class of model.onnx. Did you mean "disk"?'
        in ictool("evaluate", "model.onnx", "--data", spec).refusal
    )


def test_a_fit_that_would_cost_ap_is_scaled_back(ictool):
    """The higher scores have the exact boxes, and the lower ones more matches at IoU 0.5."""
    model, random = Yolo("yolox").eval(), np.random.default_rng(0)
    for moves, gate, classes in model.heads:
        moves.weight.data *= 0
        moves.bias.data = torch.tensor([0.5, 0.5, -0.2, -0.2])
        gate.weight.data *= 400
        classes.weight.data *= 30
    images = drawn(3, 60)
    for place, (corners, scores, classes) in enumerate(run_onnx(export(model, "model.onnx"), "yolox", images)[0]):
        boxes = corners.numpy().copy()
        boxes[:, 2] -= 0.47 * (boxes[:, 2] - boxes[:, 0]) * (scores < scores.median()).numpy()
        chances = np.where(scores < scores.median(), 0.4, 0.2)
        images[place] = images[place][0], np.column_stack([boxes, classes])[random.random(len(boxes)) < chances]
    report = ictool("calibrate", "model.onnx", "--data", save_coco(validation=images[:40], test=images[40:]), "--json")
    assert "It is scaled back to 50%" in report.json["reason"]
    assert report.metrics["ap"] > report.json["results"][0]["metrics"]["ap"] - 0.005


def test_a_photo_is_turned_as_its_boxes_were_drawn(ictool):
    job = "evaluate", exported("yolox"), "--json", "--data"
    coco, yolo = save_coco(test=TEST), save_yolo(val=TEST)
    expected, turn = ictool(*job, coco).metrics, Image.Exif()
    turn[ExifTags.Base.Orientation] = 6
    for folder in ("test", "images/val"):
        TEST[1][0].rotate(90, expand=True).save(f"{folder}/0001.png", exif=turn)
    for data in (coco, yolo):
        assert ictool(*job, data).metrics == pytest.approx(expected, abs=1e-6)
    TEST[0][0].rotate(90).save("test/0000.png", exif=turn)  # a square
    assert ictool(*job, coco).json["doubts"] == ["preprocessing"]
    assert ictool(*job, coco, "--exif", "turn").metrics == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("size", [(45, 63), (35, 48), (91, 125)])
def test_images_are_resized_as_by_opencv(size):
    photo = np.array(TEST[1][0])
    ours = resized(pixels := torch.from_numpy(photo).permute(2, 0, 1), *size)
    assert (ours - torch.nn.functional.interpolate(pixels[None].float(), size, mode="bilinear")).abs().max() < 1
    assert np.array_equal(ours.permute(1, 2, 0), pytest.importorskip("cv2").resize(photo, size[::-1]))


def test_a_file_for_any_size_needs_productions(ictool):
    job = "evaluate", exported("yolox", dynamic=True), "--data", save_coco(test=TEST)
    assert "--arch-arg imgsz=640" in ictool(*job).refusal
    assert_figures(ictool(*job, "--arch-arg", "imgsz=64", "--json").json["results"][0], "model.onnx", "yolox")


def test_another_layout_is_sent_to_saved_detections(ictool):
    model = copy.deepcopy(trained("yolox"))
    model.register_forward_hook(lambda _, __, rows: rows.flip(1))
    refusal = ictool("calibrate", export(model, "model.onnx"), "--data", save_coco(test=TEST)).refusal
    assert "no detector that ictool runs" in refusal
    assert "--scores detections" in refusal
