"""Any detector, through its results in COCO's format."""

import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

pytest.importorskip("pycocotools")

from tests.command import save_identity
from tests.detection.coco_files import decisions, evaluated, figures, save_detections, simulated
from tests.report.test_formats import SCHEMA, closed

VALIDATION, TEST = simulated(0, 80), simulated(1, 60, first_id=1)


def mapped(results, path="map.ictool"):
    """The recipe in the manual."""
    tensors = load_file(path)
    scale, offset = tensors["heads.0.new.weight"].item(), tensors["heads.0.new.bias"].item()
    return [
        {**each, "score": expit(scale * logit(np.clip(each["score"], 1e-7, 1 - 1e-7)) + offset)} for each in results
    ]


def test_the_map_is_platts_and_gives_the_reported_figures(ictool):
    job = save_detections(validation=VALIDATION, test=TEST)
    report = ictool("calibrate", *job, "-o", "map.ictool", "--threshold", "0.8", "--json").json
    before, after = report["results"]
    assert (report["verdict"], report["task"], report["rows"]) == ("improved", "detection", 60)
    for result, results in ((before, TEST[1]), (after, mapped(TEST[1]))):
        expected = figures(TEST[0], results, result["threshold"])
        assert {name: result["metrics"][name] for name in expected} == pytest.approx(expected, abs=1e-7)
    for name in ("ap", "recall", "precision"):
        assert after["metrics"][name] == pytest.approx(before["metrics"][name], abs=1e-12)
    assert f"a threshold of {after['threshold']:.4g} now keeps what 0.8 kept" in report["conclusion"]

    scores, hits = decisions(evaluated(*VALIDATION))
    platt = LogisticRegression(C=1e6).fit(logit(scores.clip(1e-7, 1 - 1e-7))[:, None], hits)
    tensors = load_file("map.ictool")
    assert tensors["heads.0.new.weight"].item() == pytest.approx(platt.coef_.item(), abs=0.01)
    assert tensors["heads.0.new.bias"].item() == pytest.approx(platt.intercept_.item(), abs=0.02)
    jsonschema.validate(report, closed(SCHEMA))


def test_evaluate_repeats_the_figures_without_the_fitted_images(ictool):
    job = save_detections(test=VALIDATION)
    first = ictool("calibrate", *job, "-o", "map.ictool", "--json")
    again = ictool("evaluate", "map.ictool", *job, "--require", "ap>=0.1", "--json")
    assert again.json["rows"] == 40
    assert again.metrics == pytest.approx(first.metrics)


def test_a_second_map_builds_on_the_first(ictool):
    ictool("calibrate", *save_detections(validation=VALIDATION, test=TEST), "-o", "first.ictool")
    other = [
        (truth, [{**each, "score": each["score"] ** 3} for each in results])
        for truth, results in (simulated(2, 60), TEST)
    ]
    job = save_detections(validation=other[0], test=other[1])
    report = ictool("calibrate", "first.ictool", *job, "-o", "map.ictool", "--json")
    assert report.json["verdict"] == "improved"
    assert report.metrics["nll"] == pytest.approx(figures(TEST[0], mapped(other[1][1]))["nll"], abs=1e-5)


def test_scores_that_are_right_stay_as_they_are(ictool):
    splits = [
        (truth, [{**each, "score": expit(logit(each["score"]) / 2 - 1)} for each in results])
        for truth, results in (VALIDATION, TEST)
    ]
    report = ictool("calibrate", *save_detections(validation=splits[0], test=splits[1]), "--json").json
    assert report["verdict"] == "unchanged"


@pytest.mark.parametrize(("rule", "level"), [("precision", 0.6), ("recall", 0.6)])
def test_a_rules_threshold_gives_about_its_level_by_pycocotools(ictool, rule, level):
    test = simulated(4, 300)
    job = "calibrate", *save_detections(validation=simulated(3, 400), test=test), "-o", "map.ictool", "--json"
    report = ictool(*job, "--decide", f"{rule}={level}").json
    (threshold,) = report["decision"]["thresholds"]
    expected = figures(test[0], mapped(test[1]), threshold)[rule]
    assert report["results"][-1]["metrics"][rule] == pytest.approx(expected)
    low, high = report["results"][-1]["intervals"][rule]
    assert level <= high
    assert low < level + 0.1
    assert "now keeps" not in report["conclusion"]
    ictool("predict", "map.ictool", *job[1:3], "--data", "test-results.json", "-o", "new.json")
    assert all(each["decision"] == (each["score"] >= threshold) for each in json.loads(Path("new.json").read_text()))


def test_recall_counts_the_objects_that_no_box_is_on(ictool):
    job = "calibrate", *save_detections(validation=VALIDATION, test=TEST), "--decide"
    assert "of the positives get a probability above 0." in ictool(*job, "recall=0.85").refusal
    assert "is not for detectors" in ictool(*job, "coverage=0.9").refusal


def test_predict_changes_only_the_scores(ictool):
    ictool("calibrate", *save_detections(test=VALIDATION), "-o", "map.ictool")
    results = [{**each, "segmentation": [[1, 2]], "note": "ü"} for each in TEST[1]]
    Path("today.json").write_text(json.dumps(results))
    job = "predict", "map.ictool", "--scores", "detections", "--data", "today.json", "-o"
    assert ictool(*job, "new.json", "--json").json["rows"] == len(results)
    expected = [{**each, "score": pytest.approx(each["score"], rel=1e-12)} for each in mapped(results)]
    assert json.loads(Path("new.json").read_text()) == expected
    assert "an input is never written to" in ictool(*job, "today.json", "--force").refusal
    assert "writes JSON" in ictool(*job, "new.csv").refusal


def test_images_with_no_object_count(ictool):
    truth, results = TEST
    wrong = [{"image_id": 20, "category_id": 3, "bbox": [5, 5, 9, 9], "score": 0.999}] * 30
    report = ictool("evaluate", *save_detections(test=(truth, results + wrong)), "--json")
    assert not any(each["image_id"] == 20 for each in truth["annotations"])
    assert report.metrics["nll"] == pytest.approx(figures(truth, results + wrong)["nll"])
    assert report.metrics["nll"] > figures(truth, results)["nll"] + 0.1


def test_a_field_of_the_images_can_be_their_group(ictool):
    truth, results = VALIDATION
    truth = {**truth, "images": [{**each, "video": each["id"] % 20} for each in truth["images"]]}
    report = ictool("calibrate", *save_detections(test=(truth, results)), "--group", "video", "--json").json
    assert (report["rows"], report["groups"]) == (40, 10)


def test_every_report_shows_ap_and_each_class(ictool):
    truth, results = TEST
    names = [{"id": 1, "name": "<b>cat</b>"}, *truth["categories"][1:]]
    job = save_detections(test=({**truth, "categories": names}, results))
    files = [word for name in ("r.html", "r.md", "r.xml") for word in ("--report", name)]
    shown = ictool("calibrate", *job, *files, "--predictions", "p.csv", "--require", "ap>=baseline-0.005")
    assert shown.status == 0, shown.stderr
    for text in (shown.stdout, Path("r.md").read_text(), Path("r.html").read_text()):
        assert all(word in text for word in ("AP50", "Each class", "kind 7", "Recall"))
    assert "<b>cat" not in Path("r.html").read_text()
    assert len(Path("p.csv").read_text().splitlines()) == 1 + 2 * 30
    assert ictool("reliability", *job, "-o", "plot.png").status == 0


def changed(entries, at, **values):
    return [{**each, **values} if place == at else each for place, each in enumerate(entries)]


def with_boxes(entries, change):
    return [{**each, "bbox": change(*each["bbox"])} for each in entries]


def corners(x, y, width, height):
    return [x, y, x + width, y + height]


@pytest.mark.parametrize(
    ("objects", "results", "words"),
    [
        (lambda own: changed(own, 4, bbox=[700, 5, 9, 9]), None, "test.json, annotations[4]: the box lies outside"),
        (lambda own: changed(own, 4, bbox=[5, 5, -9, 9]), None, "annotations[4]: the box has a side below 0"),
        (lambda own: changed(own, 4, bbox=[5, 5, 9]), None, 'annotations[4]: its "bbox" is [5, 5, 9]'),
        (lambda own: changed(own, 2, category_id=4), None, 'annotations[2]: its "category_id" is 4'),
        (lambda own: changed(own, 2, image_id=999), None, 'annotations[2]: its "image_id" is 999'),
        (lambda own: with_boxes(own, corners), None, "if they were read as two corners"),
        (lambda own: with_boxes(own, lambda *box: [each / 640 for each in box]), None, "are fractions"),
        (lambda own: [], None, "hold no object"),
        (None, lambda own: changed(own, 5, score=1.5), 'test-results.json, entry 5: its "score" is 1.5'),
        (None, lambda own: changed(own, 5, score=float("nan")), 'entry 5: its "score" is NaN'),
        (None, lambda own: changed(own, 5, score=None), 'entry 5: has no "score"'),
        (None, lambda own: changed(own, 5, image_id="5"), 'entry 5: its "image_id" is "5"'),
        (None, lambda own: [{**each, "category_id": each["category_id"] - 1} for each in own], "is no category of"),
        (None, lambda own: [{**each, "score": 1} for each in own], "all its scores are 1"),
        (None, lambda own: with_boxes(own, corners), "near zero. The usual causes are categories"),
        (
            None,
            lambda own: [{**each, "category_id": {1: 1, 3: 7, 7: 3}[each["category_id"]]} for each in own],
            "another order",
        ),
        (None, lambda own: [], "has no detection"),
        (None, lambda own: {"annotations": own}, "is not in COCO's results format"),
    ],
)
def test_a_fault_in_the_files_is_named(ictool, objects, results, words):
    truth = {**TEST[0], "annotations": (objects or list)(TEST[0]["annotations"])}
    assert words in ictool("calibrate", *save_detections(test=(truth, (results or list)(TEST[1])))).refusal
    assert not list(Path().glob("*.ictool"))


def test_a_box_that_reaches_past_its_image_is_a_doubt(ictool):
    truth = {**TEST[0], "annotations": changed(TEST[0]["annotations"], 4, bbox=[600, 5, 90, 9])}
    job = "calibrate", *save_detections(test=(truth, TEST[1])), "--json"
    assert "annotations[4]: the box reaches past its image" in ictool(*job).stopped["warnings"][0]
    assert ictool(*job, "--accept", "labels").json["verdict"] == "improved"


def by_camera(truth, results):
    """At night the scores are far too high. The dark camera finds nothing, and the empty one has nothing to find."""
    cameras = {each["id"]: ("day", "night")[each["id"] % 2] for each in truth["images"]}
    cameras |= {10: "dark", 30: "dark", 20: "empty", 40: "empty"}
    night = {at for at, camera in cameras.items() if camera == "night"}
    results = [{**each, "score": each["score"] ** 0.1} if each["image_id"] in night else each for each in results]
    return {**truth, "images": [{**each, "camera": cameras[each["id"]]} for each in truth["images"]]}, results


def test_each_slice_has_the_figures_of_its_images_or_its_class_alone(ictool):
    truth, results = by_camera(*TEST)
    job = *save_detections(validation=by_camera(*VALIDATION), test=(truth, results)), "--by", "camera", "--by", "class"
    report = ictool("calibrate", *job, "-o", "map.ictool", "--json", "--report", "r.html", "--report", "r.md").json
    jsonschema.validate(report, closed(SCHEMA))
    slices = {each["name"]: each for each in report["slices"]}
    images = {name: {each["id"] for each in truth["images"] if each["camera"] == name} for name in ("day", "night")}
    for name, key, kept in [*((name, "image_id", ids) for name, ids in images.items()), ("kind 3", "category_id", {3})]:
        own = {**truth, "annotations": [each for each in truth["annotations"] if each[key] in kept]}
        for found, whole, scores in zip(
            slices[name]["results"], report["results"], (results, mapped(results)), strict=True
        ):
            expected = figures(own, [each for each in scores if each[key] in kept], whole["threshold"])
            assert {name: found["metrics"][name] for name in expected} == pytest.approx(expected, abs=1e-7)
    assert (slices["day"]["rows"], slices["dark"]["rows"]) == (len(images["day"]), 2)
    dark, empty = (slices[name]["results"][1]["metrics"] for name in ("dark", "empty"))
    assert (dark["recall"], dark["ap"], dark["nll"], empty["ap"]) == (0, 0, None, None)

    gated = ictool("evaluate", "map.ictool", *job, "--require", "each:observed_expected>=0.95")
    assert gated.status == 1
    assert 'camera "night"' in " ".join(gated.stdout.split())
    assert 'its images have no "lens"' in ictool("evaluate", *job[:4], "--by", "lens").refusal


def test_a_class_or_a_camera_with_only_false_boxes_is_a_slice_too(ictool):
    truth, results = by_camera(*TEST)
    truth["categories"] = [*truth["categories"], {"id": 8, "name": "ghost"}, {"id": 9, "name": "absent"}]
    results += [{"image_id": at, "category_id": 8, "bbox": [9, 300, 50, 50], "score": 0.95} for at in range(1, 41)]
    job = "evaluate", *save_detections(test=(truth, results)), "--json", "--report", "r.html", "--by"
    report = ictool(*job, "class", "--require", "each:precision>=0.3").stopped
    assert 'class "ghost", precision is 0.00%' in report["gates"][0]["message"]
    assert {each["name"] for each in report["slices"]} == {"kind 1", "kind 3", "kind 7", "ghost"}
    assert [each["objects"] > 0 for each in report["results"][0]["per_category"]] == [True] * 3 + [False] * 2
    (gate,) = ictool(*job, "camera", "--require", "each:recall<=1").json["gates"]
    assert gate["message"].endswith('There is no recall in camera "empty".')


def test_under_a_rule_the_original_gets_a_threshold_that_keeps_the_same_boxes(ictool):
    job = *save_detections(validation=simulated(3, 200), test=TEST), "--decide", "recall=0.5", "--dry-run", "--json"
    before, after = ictool("calibrate", *job).json["results"]
    assert before["threshold"] > after["threshold"]
    assert before["metrics"]["recall"] == after["metrics"]["recall"] > 0.5


@pytest.mark.parametrize("flags", ["--mode O", "--prior 0.3", "--batchnorm", "--resize 9", "--examples 2"])
def test_what_does_not_suit_a_detector_is_refused_by_name(ictool, flags):
    assert ictool("calibrate", *save_detections(test=TEST), *flags.split()).refusal.count(f"{flags.split()[0]}:") == 1


def test_boxes_and_classifiers_do_not_mix(ictool):
    job = save_detections(test=TEST)
    save_identity("model.pt", 1)
    ictool("calibrate", *job, "-o", "map.ictool")
    assert "holds boxes, but no detector" in ictool("evaluate", "model.pt", "--data", "spec.yaml").refusal
    assert "is a detector's" in ictool("fold", "model.pt", "map.ictool").refusal
    assert "is not all that a detector needs" in ictool("evaluate", *job[:3], "test.json").refusal
    np.savez("rows.npz", x=np.zeros((40, 1), np.float32), y=np.arange(40) % 2)
    assert "is no detector" in ictool("evaluate", "model.pt", "--data", "rows.npz", "--task", "detection").refusal


@pytest.mark.parametrize(
    ("spoil", "words"),
    [(lambda own: with_boxes(own[::2], corners) + own[1::2], "two corners"), (lambda own: own + own, "repeat another")],
)
def test_detections_that_are_partly_corners_or_repeated_are_a_doubt(ictool, spoil, words):
    job = save_detections(test=(TEST[0], spoil(TEST[1])))
    assert words in ictool("calibrate", *job, "--json").stopped["warnings"][0]
