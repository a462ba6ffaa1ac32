"""Matching and AP, against pycocotools' own run."""

import numpy as np
import pytest

pytest.importorskip("pycocotools")

from ic_tool.metrics.box_matching import match
from ic_tool.metrics.findings import Tally
from tests.detection.coco_files import annotation, evaluated, figures, save_detections, simulated


def awkward(seed):
    """Boxes on a coarse grid and scores in tenths, so that both tie. Some images are empty, and one is overfull."""
    random, objects, results = np.random.default_rng(seed), [], []
    images = random.permutation(np.arange(3, 15)).tolist()

    def box():
        return [*(4.0 * random.integers(0, 3, 2)), *(4.0 * random.integers(0, 6, 2))]

    for image in images:
        for _ in range(random.choice([0, 1, 4, 12])):
            category, is_crowd = int(random.choice([2, 5, 9])), random.random() < 0.15
            objects.append(annotation(len(objects) + 1, image, category, box(), is_crowd))
        for _ in range(330 if image == 7 else random.choice([0, 3, 30])):
            category, score = int(random.choice([2, 5, 11])), int(random.integers(11)) / 10
            results.append({"image_id": image, "category_id": category, "bbox": box(), "score": score})
    truth = {
        "images": [{"id": each, "width": 32, "height": 32} for each in images],
        "annotations": objects,
        "categories": [{"id": each, "name": f"kind {each}"} for each in (9, 2, 5, 11)],
    }
    return truth, [results[each] for each in random.permutation(len(results))]


def as_boxes(entries, image, last):
    rows = [[*each["bbox"], each["category_id"], each[last]] for each in entries if each["image_id"] == image]
    return np.array(rows, dtype=float).reshape(-1, 6)


@pytest.mark.parametrize("seed", range(30))
def test_every_match_is_that_of_pycocotools_at_every_overlap(seed):
    truth, results = awkward(seed)
    evaluation = evaluated(truth, results)
    whole = [each for each in evaluation.evalImgs if each and each["aRng"] == evaluation.params.areaRng[0]]
    assert len(whole) > 10
    for theirs in whole:
        image = theirs["image_id"]
        ours = match(as_boxes(results, image, "score"), as_boxes(truth["annotations"], image, "iscrowd"))
        own, ignored = ours.detections[:, 4] == theirs["category_id"], theirs["dtIgnore"].astype(bool)
        assert np.array_equal(ours.ignored[own].T, ignored)
        assert np.array_equal(ours.hits[own].T, (theirs["dtMatches"] > 0) & ~ignored)


@pytest.mark.parametrize("seed", range(10))
def test_the_command_gives_the_figures_of_pycocotools(ictool, seed):
    truth, results = awkward(seed)
    measured = ictool("evaluate", *save_detections(test=(truth, results)), "--json").metrics
    expected = figures(truth, results)
    assert {name: measured[name] for name in expected} == pytest.approx(expected, abs=1e-7)
    assert (measured["ap"], measured["ap50"]) == pytest.approx((expected["ap"], expected["ap50"]), abs=1e-12)


def test_the_spread_of_ap_is_that_between_sets_of_images():
    values, errors = [], []
    for seed in range(60):
        (truth, results), tally = simulated(seed, 40, per_image=10, categories=(0, 1, 2)), Tally()
        for image in range(1, 41):
            tally.add(as_boxes(results, image, "score"), as_boxes(truth["annotations"], image, "iscrowd"))
        found = tally.findings("abc", None)
        values.append(found.ap["ap"])
        errors.append(found.ap_influence["ap"].std(ddof=1) / 20**0.5)
    assert np.mean(errors) == pytest.approx(np.std(values), rel=0.25)
