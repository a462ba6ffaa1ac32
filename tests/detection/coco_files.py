"""COCO's files, and their figures by pycocotools and scikit-learn alone."""

import io
import json
from contextlib import redirect_stdout
from copy import deepcopy
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.special import expit, logit
from sklearn.metrics import log_loss


def evaluated(truth, results):
    with redirect_stdout(io.StringIO()):
        objects = COCO()
        objects.dataset = {"info": {}, **deepcopy(truth)}
        objects.createIndex()
        evaluation = COCOeval(objects, objects.loadRes(deepcopy(results)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation


def decisions(evaluation):
    """The score and the label of each image's 100 highest, but for those on crowds."""
    by_image = {}
    for each in filter(None, evaluation.evalImgs):
        if each["aRng"] == evaluation.params.areaRng[0]:
            own = zip(each["dtScores"], each["dtIds"], each["dtMatches"][0] > 0, each["dtIgnore"][0], strict=True)
            by_image.setdefault(each["image_id"], []).extend(own)
    best = (each for own in by_image.values() for each in sorted(own, key=lambda each: (-each[0], each[1]))[:100])
    return np.array([(score, hit) for score, _, hit, is_ignored in best if not is_ignored]).T


def figures(truth, results, threshold=0.5):
    scores, hits = decisions(evaluation := evaluated(truth, results))
    called, objects = scores >= threshold, sum(not each["iscrowd"] for each in truth["annotations"])
    bins = np.minimum(scores * 10, 9).astype(int)
    return {
        "nll": log_loss(hits, scores.clip(1e-7, 1 - 1e-7), labels=[0, 1]),
        "brier": np.mean((scores - hits) ** 2),
        "ece": np.abs(np.bincount(bins, scores - hits)).sum() / len(scores),
        "ap": evaluation.stats[0],
        "ap50": evaluation.stats[1],
        "recall": hits[called].sum() / objects,
        **({"precision": hits[called].mean()} if called.any() else {}),
    }


def simulated(seed, images, first_id=1, per_image=20, categories=(1, 3, 7)):
    """Objects, and detections whose scores are too high: sigmoid(0.5 × log-odds − 1) would be about right."""
    random, objects, results = np.random.default_rng(seed), [], []
    for image in range(first_id, first_id + images):
        for place in range(per_image * (image % 10 > 0)):
            chance, category = expit(random.normal(-1.5, 1.5)), int(random.choice(categories))
            box = [60.0 * (place % 10) + random.uniform(5, 9), 45.0 * (place // 10) + 2, 40, 30 + random.uniform(0, 9)]
            found = (box + random.uniform(-3, 3, 4)).round(2).tolist()
            score = round(float(expit(2 * (logit(chance) + 1))), 5)
            results.append({"image_id": image, "category_id": category, "bbox": found, "score": score})
            is_crowd = random.random() < 0.02
            if random.random() < chance or is_crowd:
                objects.append(annotation(len(objects) + 1, image, category, box, is_crowd))
        if image % 20:
            objects.append(annotation(len(objects) + 1, image, categories[0], [610, 455, 20, 20]))  # never found
    listed = [
        {"id": each, "file_name": f"{each}.png", "width": 640, "height": 480}
        for each in range(first_id, first_id + images)
    ]
    names = [{"id": each, "name": f"kind {each}"} for each in categories]
    return {"images": listed, "annotations": objects, "categories": names}, results


def annotation(number, image, category, box, is_crowd=False):
    box = [float(each) for each in box]
    return {
        "id": number,
        "image_id": image,
        "category_id": category,
        "bbox": box,
        "area": box[2] * box[3],
        "iscrowd": int(is_crowd),
    }


def save_detections(**splits):
    """Each split is its objects and its results."""
    for name, (truth, results) in splits.items():
        Path(f"{name}.json").write_text(json.dumps(truth))
        Path(f"{name}-results.json").write_text(json.dumps(results))
    lines = [f"{name}: {{detections: {name}-results.json, boxes: {name}.json}}" for name in splits]
    Path("spec.yaml").write_text("\n".join(lines))
    return "--scores", "detections", "--data", "spec.yaml"
