"""Telling torchvision's classifiers apart by keys and shapes, without importing torchvision.

`python -m benchmarks.generate_torchvision_table` writes the table.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

Shapes = Mapping[str, tuple[int, ...]]
AUXILIARY_HEADS = ("aux1.", "aux2.", "AuxLogits.")  # they run only in training
POSITIONS = "encoder.pos_embedding"  # its length follows a ViT's image size


@dataclass(frozen=True)
class Classifier:
    head: str  # the last layer
    slot: str  # the largest module that holds the head and no other weights: what fine-tuning replaces
    fingerprint: str  # of everything else
    image_size: int


@cache
def classifiers() -> Mapping[str, Classifier]:
    table = json.loads(files(__package__).joinpath("torchvision_table.json").read_text("utf-8"))
    return {name: Classifier(**entry) for name, entry in table.items()}


def recognise_classifier(shapes: Shapes) -> str | None:
    """The classifier whose body has these keys and shapes, whatever its head."""
    fingerprints = {slot: fingerprint(shapes, slot) for slot in {each.slot for each in classifiers().values()}}
    return next((name for name, each in classifiers().items() if each.fingerprint == fingerprints[each.slot]), None)


def fingerprint(shapes: Shapes, slot: str) -> str:
    body = sorted(
        (modern_name(key), shape[-1:] if key == POSITIONS else shape)
        for key, shape in shapes.items()
        if not key.startswith((f"{slot}.", *AUXILIARY_HEADS)) and not key.endswith("num_batches_tracked")
    )
    return hashlib.sha256(json.dumps(body).encode()).hexdigest()[:16]


def modern_name(key: str) -> str:
    """torchvision's published DenseNet and ViT weights have the keys of earlier versions."""
    key = re.sub(r"(denselayer\d+\.(?:norm|conv))\.([12])\.", r"\1\2.", key)
    return key.replace(".mlp.linear_1.", ".mlp.0.").replace(".mlp.linear_2.", ".mlp.3.")
