"""Which detections match an object, by COCO's rule."""

from typing import NamedTuple

import numpy as np

from ic_tool.core.boxes import CLASS, CROWD, MOST_DETECTIONS, SCORE, Boxes
from ic_tool.metrics.outcomes import Flags, Floats

OVERLAPS = np.linspace(0.5, 0.95, 10)  # at which AP is taken. A score is about the first


class Matches(NamedTuple):
    """One image's detections, the highest score first."""

    detections: Boxes
    hits: Flags  # (detections, overlaps)
    ignored: Flags  # (detections, overlaps): it matches no object, but lies on a crowd


def match(detections: Boxes, objects: Boxes) -> Matches:
    """In the order of their scores, each takes the free object of its class that it overlaps most."""
    detections = _best_of_each_class(detections[np.argsort(-detections[:, SCORE], kind="stable")])
    hits = np.zeros((len(detections), len(OVERLAPS)), dtype=bool)
    if not len(objects):
        return Matches(detections, hits, hits)
    objects = objects[::-1]  # of equal overlaps, pycocotools takes the last
    shares, is_crowd = (
        overlaps(detections, objects) * (detections[:, CLASS, None] == objects[:, CLASS]),
        objects[:, CROWD] > 0,
    )
    single, levels = shares[:, ~is_crowd], np.arange(len(OVERLAPS))
    free = np.ones((len(OVERLAPS), single.shape[1]), dtype=bool)
    for row in np.flatnonzero((single >= OVERLAPS[0]).any(1)):
        best = (offered := single[row] * free).argmax(1)
        hits[row] = offered[levels, best] >= OVERLAPS
        free[levels, best] &= ~hits[row]
    return Matches(detections, hits, ~hits & (shares[:, is_crowd].max(1, initial=0)[:, None] >= OVERLAPS))


def overlaps(detections: Boxes, objects: Boxes) -> Floats:
    """(detections, objects): IoU; with a crowd, the share of the detection that lies on it."""
    ours, theirs = detections[:, None], objects[None]
    ends = np.minimum(ours[..., :2] + ours[..., 2:4], theirs[..., :2] + theirs[..., 2:4])
    sides = np.maximum(ends - np.maximum(ours[..., :2], theirs[..., :2]), 0)
    shared, own = sides[..., 0] * sides[..., 1], ours[..., 2] * ours[..., 3]
    whole = np.where(theirs[..., CROWD] > 0, own, own + theirs[..., 2] * theirs[..., 3] - shared)
    return np.asarray(shared / np.where(shared > 0, whole, 1))


def _best_of_each_class(detections: Boxes) -> Boxes:
    if len(detections) <= MOST_DETECTIONS:
        return detections
    order = np.argsort(detections[:, CLASS], kind="stable")
    classes = detections[order, CLASS]
    ranks = np.arange(len(order)) - np.searchsorted(classes, classes)
    return np.asarray(detections[np.sort(order[ranks < MOST_DETECTIONS])])
