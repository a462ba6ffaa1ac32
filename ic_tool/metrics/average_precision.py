"""COCO's AP, from pycocotools, and how much it would vary with other images."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import NamedTuple

import numpy as np

from ic_tool.core.user_code import import_extra
from ic_tool.metrics.box_matching import OVERLAPS
from ic_tool.metrics.outcomes import Flags, Floats, Integers

_BLOCKS = 20


class Ranked(NamedTuple):
    """One class's detections, the highest score first, and its objects but for crowds."""

    scores: Floats
    hits: Flags  # as in Matches, and the next too
    ignored: Flags
    groups: Integers  # of each detection's image, numbered from 0
    object_groups: Integers


def require_pycocotools() -> None:
    import_extra("pycocotools.cocoeval", "A detector's AP")


def average_precisions(classes: Sequence[Ranked]) -> Floats:
    """(classes, overlaps). NaN for a class with no object."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with redirect_stdout(io.StringIO()):
        nothing = COCO()
        nothing.dataset = {"images": [], "annotations": [], "categories": []}
        evaluation = COCOeval(nothing, nothing, "bbox")
        wanted = evaluation.params
        # All images go in as one, since they are matched already.
        wanted.imgIds, wanted.catIds, wanted.areaRng = [0], list(range(len(classes))), wanted.areaRng[:1]
        wanted.maxDets = [max(len(each.scores) for each in classes)]
        evaluation.evaluate()
        evaluation.evalImgs = [
            {
                "dtScores": each.scores,
                "dtMatches": each.hits.T,
                "dtIgnore": each.ignored.T,
                "gtIgnore": np.zeros(len(each.object_groups)),
            }
            for each in classes
        ]
        evaluation.accumulate()
    found = evaluation.eval["precision"][..., 0, 0].mean(1).T
    return np.where(found < 0, np.nan, found)


def jackknife(classes: Sequence[Ranked], groups: int) -> Floats:
    """(blocks of images, overlaps): the mean AP varies as the mean of these does. Only their spread counts."""
    blocks = min(groups, _BLOCKS)
    areas = np.array([_without_each_block(each, blocks) for each in classes if len(each.object_groups)])
    areas = areas.reshape(-1, blocks, len(OVERLAPS))
    present = np.isfinite(areas).sum(0)
    return np.asarray((1 - blocks) * np.nansum(areas, 0) / np.where(present, present, np.nan))


def _without_each_block(ranked: Ranked, blocks: int) -> Floats:
    """The area under the curve of precision against recall."""
    areas = np.zeros((blocks, len(OVERLAPS)))
    for level in range(len(OVERLAPS)):
        counted = ~ranked.ignored[:, level]
        hits, block = ranked.hits[counted, level], ranked.groups[counted] % blocks
        if not (found := int(hits.sum())):
            continue
        stretch = hits.cumsum() - hits  # each ends in a hit
        called = (
            np.bincount(stretch * blocks + block, minlength=(found + 1) * blocks).reshape(-1, blocks)[:-1].cumsum(0)
        )
        stays = block[hits, None] != np.arange(blocks)
        precision = stays * stays.cumsum(0) / np.maximum(called.sum(1, keepdims=True) - called, 1)
        areas[:, level] = (stays * np.maximum.accumulate(precision[::-1])[::-1]).sum(0)
    objects = len(ranked.object_groups) - np.bincount(ranked.object_groups % blocks, minlength=blocks)
    return np.asarray(areas / np.where(objects, objects, np.nan)[:, None])
