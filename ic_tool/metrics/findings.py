"""What a detector found in some images, matched with their objects."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ic_tool.core.boxes import CLASS, CROWD, MOST_DETECTIONS, SCORE, Boxes, margins_of
from ic_tool.core.choices import Task
from ic_tool.core.predictions import Predictions
from ic_tool.metrics.average_precision import Ranked, average_precisions, jackknife
from ic_tool.metrics.box_matching import OVERLAPS, Matches, match, overlaps
from ic_tool.metrics.outcomes import Flags, Floats, Integers

_FLAGS = f"{len(OVERLAPS)}?"
_FIELDS = {"images": "i8", "scores": "f8", "classes": "i8", "hits": _FLAGS, "ignored": _FLAGS, "is_judged": "?"}
_DETECTION = np.dtype(list(_FIELDS.items()))


def judged(matches: Matches) -> Flags:
    """The detections that count as decisions: an image's highest, but for those on a crowd."""
    return (np.arange(len(matches.hits)) < MOST_DETECTIONS) & ~matches.ignored[:, 0]


class Tally:
    """Takes one image at a time, and keeps no box. Small arrays that outlive their images would waste much memory."""

    def __init__(self) -> None:
        self._images, self._detections, self._objects = 0, bytearray(), bytearray()
        self._called = Counter[tuple[int, int]]()

    def add(self, detections: Boxes, objects: Boxes) -> Matches:
        matches, single = match(detections, objects), objects[objects[:, CROWD] == 0]
        classes, own = (each[:, CLASS].astype(np.int64) for each in (matches.detections, single))
        values = self._images, matches.detections[:, SCORE], classes, matches.hits, matches.ignored, judged(matches)
        rows = np.empty(len(classes), _DETECTION)
        for name, each in zip(_FIELDS, values, strict=True):
            rows[name] = each
        self._detections += rows.tobytes()
        self._objects += np.column_stack([np.full_like(own, self._images), own]).tobytes()
        self._images += 1
        if len(classes):
            is_on = overlaps(matches.detections, single) >= OVERLAPS[0]
            seen = is_on.any(0)
            self._called.update(zip(own[seen].tolist(), classes[is_on.argmax(0)[seen]].tolist(), strict=True))
        return matches

    def findings(self, names: Sequence[str], groups: Tensor | None) -> "Findings":
        rows, objects = np.frombuffer(self._detections, _DETECTION), np.frombuffer(self._objects, np.int64)
        return Findings(
            tuple(names),
            np.arange(self._images) if groups is None else np.unique(groups.numpy(), return_inverse=True)[1],
            **{name: rows[name].copy() for name in _FIELDS},
            object_images=objects[::2].copy(),
            object_classes=objects[1::2].copy(),
            called=self._called,
        )


@dataclass(frozen=True, eq=False)
class Findings:
    names: tuple[str, ...]  # of the classes
    groups: Integers  # (images,), numbered from 0
    # For each detection.
    images: Integers
    scores: Floats
    classes: Integers
    hits: Flags  # as in Matches, and the next too
    ignored: Flags
    is_judged: Flags
    # For each object, but for crowds.
    object_images: Integers
    object_classes: Integers
    called: Counter[tuple[int, int]]  # objects, by their class and that of the surest detection on them

    @property
    def group_count(self) -> int:
        return int(self.groups.max()) + 1

    @cached_property
    def precisions(self) -> Floats:
        """AP, (classes, overlaps)."""
        return average_precisions(self._ranked)

    @property
    def ap(self) -> dict[str, float]:
        if not len(self.object_classes):
            return {"ap": np.nan, "ap50": np.nan}
        return {"ap": float(np.nanmean(self.precisions)), "ap50": float(np.nanmean(self.precisions[:, 0]))}

    @cached_property
    def ap_influence(self) -> dict[str, Floats]:
        values = jackknife(self._ranked, self.group_count)
        return {"ap": values.mean(1), "ap50": values[:, 0]}

    def decisions(self, threshold: float | None) -> "Detected":
        images = self.images[self.is_judged]
        return Detected(
            Task.DETECTION,
            margins_of(torch.from_numpy(self.scores[self.is_judged]))[:, None],
            torch.from_numpy(self.hits[self.is_judged, :1]).double(),
            groups=torch.from_numpy(self.groups[images]),
            owners=torch.from_numpy(images),
            threshold=threshold,
            findings=self,
        )

    def of_images(self, images: Integers) -> "Findings":
        """Their numbers are rising."""
        own = self._keeping(np.isin(self.images, images), np.isin(self.object_images, images))
        return replace(
            own,
            groups=np.unique(self.groups[images], return_inverse=True)[1],
            images=np.searchsorted(images, own.images),
            object_images=np.searchsorted(images, own.object_images),
        )

    def of_class(self, place: int) -> "Findings":
        own = self._keeping(self.classes == place, self.object_classes == place)
        return replace(own, names=(self.names[place],), classes=0 * own.classes, object_classes=0 * own.object_classes)

    def _keeping(self, detections: Flags, objects: Flags) -> "Findings":
        return replace(
            self,
            **{name: getattr(self, name)[detections] for name in _FIELDS},
            object_images=self.object_images[objects],
            object_classes=self.object_classes[objects],
            called=Counter(),
        )

    @property
    def _ranked(self) -> list[Ranked]:
        order = np.lexsort((-self.scores, self.classes))  # ties stay in the images' order
        parts = np.split(order, np.searchsorted(self.classes[order], np.arange(1, len(self.names))))
        return [
            Ranked(
                self.scores[own],
                self.hits[own],
                self.ignored[own],
                self.groups[self.images[own]],
                self.groups[self.object_images[self.object_classes == place]],
            )
            for place, own in enumerate(parts)
        ]


@dataclass(frozen=True, eq=False, kw_only=True)
class Detected(Predictions):
    """Each detection is a decision between two classes: it matches an object, or it does not."""

    findings: Findings  # of all the images, even once some decisions are taken


def findings_of(predictions: Predictions) -> Findings:
    assert isinstance(predictions, Detected)
    return predictions.findings
