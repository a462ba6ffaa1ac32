"""Plain loops over images, with no ictool: `python -m benchmarks.detection_loops KIND MODEL RESULTS SPLIT...`.

Each writes COCO's results for the images in SPLIT.json. With "-" for RESULTS, it only runs the model.
"""

import json
import sys
from pathlib import Path

import numpy as np


def detr(name, paths, bare):
    import torch
    from PIL import Image
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    model, processor = AutoModelForObjectDetection.from_pretrained(name), AutoImageProcessor.from_pretrained(name)
    for path in paths:
        image = Image.open(path).convert("RGB")
        with torch.no_grad():
            outputs = model(**processor(images=image, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, threshold=0.0, target_sizes=[image.size[::-1]])
        yield found["boxes"], found["scores"], [model.config.id2label[each] for each in found["labels"].tolist()]


def padded_runs(model, paths, fill, mean=0.0, std=1.0, side=416):
    import os

    import cv2
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = int(os.environ.get("OMP_NUM_THREADS", "0")), 3
    session = onnxruntime.InferenceSession(model, options)
    for path in paths:
        image, pixels = cv2.imread(str(path)), np.full((side, side, 3), fill, np.float32)
        ratio = side / max(image.shape[:2])
        image = cv2.resize(image, (int(image.shape[1] * ratio), int(image.shape[0] * ratio)))
        pixels[: image.shape[0], : image.shape[1]] = image
        pixels = ((pixels - np.float32(mean)) / np.float32(std)).transpose(2, 0, 1)[None]
        yield session.run(None, {session.get_inputs()[0].name: pixels}), ratio


def cells(side=416):
    return np.array([(x, y, each) for each in (8, 16, 32) for y in range(side // each) for x in range(side // each)])


def after_nms(corners, scores, iou):
    import torch
    from torchvision.ops import batched_nms

    corners, (scores, classes) = torch.from_numpy(corners).float(), torch.from_numpy(scores).max(1)
    kept = batched_nms(corners, scores, classes, iou)[:100]
    return corners[kept], scores[kept], classes[kept].tolist()


def yolox(model, paths, bare):
    grid = cells()
    for ((rows,),), ratio in padded_runs(model, paths, 114):
        if not bare:
            centre, sides = (rows[:, :2] + grid[:, :2]) * grid[:, 2:], np.exp(rows[:, 2:4]) * grid[:, 2:]
            yield after_nms(
                np.hstack([centre - sides / 2, centre + sides / 2]) / ratio, rows[:, 4:5] * rows[:, 5:], 0.45
            )


def nanodet(model, paths, bare):
    grid = cells()
    centres = grid[:, :2] * grid[:, 2:] + (grid[:, 2:] - 1) / 2
    for outputs, ratio in padded_runs(model, paths, 0, (103.53, 116.28, 123.675), (57.375, 57.12, 58.395)):
        scores, bins = (np.concatenate([each[0] for each in part]) for part in (outputs[:3], outputs[3:]))
        shares = np.exp(bins.reshape(-1, 4, 8))
        reach = shares @ np.arange(8) / shares.sum(2) * grid[:, 2:]
        yield after_nms(np.hstack([centres - reach[:, :2], centres + reach[:, 2:]]).clip(0, 416) / ratio, scores, 0.6)


def main(kind, model, output, *splits):
    files = [json.loads(Path(f"{each}.json").read_text()) for each in splits]
    images = [
        (Path(split, each["file_name"]), each["id"])
        for split, own in zip(splits, files, strict=True)
        for each in own["images"]
    ]
    ids = {key: each["id"] for place, each in enumerate(files[0]["categories"]) for key in (place, each["name"])}
    found = {"detr": detr, "yolox": yolox, "nanodet": nanodet}[kind](model, [path for path, _ in images], output == "-")
    results = [
        {"image_id": image, "category_id": ids[name], "bbox": [x, y, right - x, bottom - y], "score": score}
        for (corners, scores, names), (_, image) in zip(found, images, strict=output != "-")
        for (x, y, right, bottom), score, name in zip(corners.tolist(), scores.tolist(), names, strict=True)
        if name in ids
    ]
    if output != "-":
        Path(output).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
