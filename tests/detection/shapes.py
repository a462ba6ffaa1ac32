"""Drawn shapes, with their boxes in each format."""

import json
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from tests.detection.coco_files import annotation

NAMES = ("box", "disc", "wedge")
SIDE = 64


def drawn(seed, count, sizes=((SIDE, SIDE),)):
    """Each is an image and its objects, as [x1, y1, x2, y2, class]. Some have none."""
    random, found = np.random.default_rng(seed), []
    for place in range(count):
        width, height = sizes[place % len(sizes)]
        image = Image.fromarray(random.integers(0, 90, (height, width, 3), dtype=np.uint8))
        canvas, objects = ImageDraw.Draw(image), []
        for _ in range(random.integers(4)):
            across, down = (random.integers(14, 26, 2) * max(width, height) // SIDE).tolist()
            x, y, kind = (
                int(random.integers(width - across)),
                int(random.integers(height - down)),
                int(random.integers(3)),
            )
            colour, corners = (
                tuple((random.integers(40, 170, 3) + 85 * np.eye(3, dtype=int)[kind]).tolist()),
                (x, y, x + across, y + down),
            )
            if kind == 2:
                canvas.polygon([(x, y + down), (x + across // 2, y), corners[2:]], colour)
            else:
                (canvas.ellipse if kind else canvas.rectangle)(corners, colour)
            objects.append([*corners, kind])
        found.append((image, np.array(objects, dtype=np.float32).reshape(-1, 5)))
    return found


def as_tensor(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255


def as_items(images):
    """As torchvision's detectors are trained on, with 0 for the background."""
    return [
        (as_tensor(image), {"boxes": torch.from_numpy(own[:, :4]), "labels": torch.from_numpy(own[:, 4]).long() + 1})
        for image, own in images
    ]


def as_coco(images, ids=(1, 2, 3), names=NAMES):
    rows = [(place, *each) for place, (_, own) in enumerate(images) for each in own.tolist()]
    return {
        "images": [
            {"id": place, "file_name": f"{place:04}.png", "width": image.width, "height": image.height}
            for place, (image, _) in enumerate(images)
        ],
        "annotations": [
            annotation(number, place, ids[int(kind)], [x, y, right - x, bottom - y])
            for number, (place, x, y, right, bottom, kind) in enumerate(rows, 1)
        ],
        "categories": [{"id": number, "name": name} for number, name in zip(ids, names, strict=True)],
    }


def as_results(found, ids):
    """From each image's corners, scores and classes. `ids` has the category of each class that has one."""
    return [
        {"image_id": place, "category_id": ids[kind], "bbox": [x, y, right - x, bottom - y], "score": score}
        for place, own in enumerate(found)
        for (x, y, right, bottom), score, kind in zip(*(each.tolist() for each in own), strict=True)
        if kind in ids
    ]


def save_images(folder, images):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for place, (image, _) in enumerate(images):
        image.save(Path(folder, f"{place:04}.png"))


def save_coco(ids=(1, 2, 3), names=NAMES, **splits):
    for split, images in splits.items():
        save_images(split, images)
        Path(f"{split}.json").write_text(json.dumps(as_coco(images, ids, names)))
    Path("spec.yaml").write_text("\n".join(f"{each}: {{images: {each}, boxes: {each}.json}}" for each in splits))
    return "spec.yaml"


def save_yolo(**splits):
    """An image with no object gets no label file."""
    for split, images in splits.items():
        save_images(f"images/{split}", images)
        Path("labels", split).mkdir(parents=True)
        for place, (image, own) in enumerate(images):
            boxes = np.hstack([(own[:, :2] + own[:, 2:4]) / 2, own[:, 2:4] - own[:, :2]]) / (image.size * 2)
            if lines := [" ".join(map(str, [int(kind), *box])) for kind, box in zip(own[:, 4], boxes, strict=True)]:
                Path("labels", split, f"{place:04}.txt").write_text("\n".join(lines))
    lines = ["path: .", *(f"{each}: images/{each}" for each in splits), f"names: [{', '.join(NAMES)}]"]
    Path("data.yaml").write_text("\n".join(lines))
    return "data.yaml"
