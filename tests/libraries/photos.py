"""Small photos and masks, and models that tell which way up they are."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torchvision.transforms.functional import to_tensor

from tests.reference import draw_labels, figures

PLAIN = "--normalize", "none", "--json"


def noise(height=8, width=12):
    return Image.fromarray(torch.randint(256, (height, width, 3), dtype=torch.uint8).numpy())


def save(image, path, turn=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if turn:
        options["exif"] = Image.Exif()
        options["exif"][274] = turn
    image.save(path, **options)
    return str(path)


def save_classifier():
    network = nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(48, 2)).requires_grad_(False)
    network[2].weight *= 8
    torch.jit.script(network).save("model.pt")
    return network


def figures_on(network, images):
    """The labels alternate."""
    return figures(
        torch.cat([network(to_tensor(each.convert("RGB"))[None]) for each in images]), torch.arange(len(images)) % 2
    )


def save_segmenter(classes=3):
    network = nn.Conv2d(3, classes, 3, padding=1).requires_grad_(False)
    network.weight *= 10
    torch.jit.script(network).save("model.pt")
    return network


def classes_of(network, image):
    logits = network(to_tensor(image)[None])[0]
    return draw_labels(logits.flatten(1).T / 4).view(logits.shape[1:]).byte().numpy()


def mask_loss(network, images, masks):
    pairs = zip(images, masks, strict=True)
    logits, labels = zip(*((network(to_tensor(x)[None])[0].flatten(1).T, np.ravel(y)) for x, y in pairs), strict=True)
    return pytest.approx(F.cross_entropy(torch.cat(logits), torch.tensor(np.concatenate(labels)).long()).item(), 1e-5)
