"""An image's detections, each matched with an object or with none."""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ic_tool.backends.detector import Candidates, Detector
from ic_tool.core.boxes import CLASS, MOST_DETECTIONS, Boxes
from ic_tool.core.errors import InputError
from ic_tool.core.features import Features
from ic_tool.core.head import Head
from ic_tool.core.predictions import Predictions
from ic_tool.data.rows import Rows
from ic_tool.matching.box_pictures import WorstImages
from ic_tool.matching.growing import Growing
from ic_tool.matching.matcher import Block, Matcher, Measuring, Request
from ic_tool.metrics.findings import Tally, judged
from ic_tool.metrics.values import WorstRow
from ic_tool.tasks.detection import USUAL_CAUSES

_MOST_LOGITS = 2**22  # that a fit sees


class _Shelf:
    """Each image's candidates, in a file with no name, so that memory does not grow with the images."""

    def __init__(self) -> None:
        self._file, self._count = tempfile.TemporaryFile(), 0  # noqa: SIM115 (it lives as long as this does)
        weakref.finalize(self, self._file.close)

    def add(self, candidates: Candidates) -> None:
        pickle.dump((candidates.logits.numpy(), candidates.geometry.numpy(), candidates.sizes), self._file)
        self._count += 1

    def __iter__(self) -> Iterator[Candidates]:
        self._file.seek(0)
        for logits, geometry, sizes in (pickle.load(self._file) for _ in range(self._count)):
            yield Candidates(torch.from_numpy(logits), torch.from_numpy(geometry), sizes)


@dataclass(frozen=True, eq=False)
class _Captured:
    shelf: _Shelf
    by_head: dict[Head | None, Predictions]


@dataclass(frozen=True, eq=False, kw_only=True)
class BoxMatcher(Matcher):
    """A block is one image: its outputs are detections, and its targets objects. Both are Boxes."""

    categories: tuple[str, ...]
    places: NDArray[np.int64]  # among those, of each of the model's classes; -1 for one that was not labelled
    _captured: "WeakKeyDictionary[Rows, _Captured]" = field(default_factory=WeakKeyDictionary, init=False, repr=False)

    @property
    def detector(self) -> Detector:
        assert isinstance(self.capturer.backend, Detector)
        return self.capturer.backend

    def capture(self, rows: Rows, description: str, *, sharded: bool) -> Features:
        """Of the detections that the model gives as it is. With very many logits, of evenly spaced images."""
        shelf, tally, kept = _Shelf(), Tally(), Growing()
        step = 1 + len(rows) * MOST_DETECTIONS * self.detector.scoring.width // _MOST_LOGITS
        classes = {place: number for number, place in enumerate(self.places.tolist())}
        for image, (given, objects) in enumerate(self._images(rows, description)):
            candidates = self._run(self.detector, given, rows, image)
            found = self.detector.finish(candidates, None)
            shelf.add(candidates := self.detector.pruned(candidates, found))
            matches = tally.add(self._labelled(found), objects)
            if image % step:
                continue
            own = matches.detections[counted := judged(matches)]
            own[:, CLASS] = [classes[place] for place in own[:, CLASS].tolist()]
            hits = torch.from_numpy(matches.hits[counted, :1]).double()
            kept.add(image, {"features": self.detector.features_of(candidates, own), "hits": hits})
        if step > 1:
            self.capturer.messages.note(f"The fit takes one image in {step}, which is plenty for so few numbers.")
        self._captured[rows] = _Captured(shelf, {None: self._decisions(tally, rows, None)})
        features, hits, owners = (kept.columns()[name] for name in ("features", "hits", "owners"))
        groups = owners if rows.groups is None else rows.groups[owners]
        return replace(Features.of(features, hits), labels=hits, owners=owners, groups=groups)

    def predictions(self, features: Features, head: Head) -> Predictions:
        """After the post-processing, which another head may lead to other boxes."""
        rows = next(each for each, own in self._kept.items() if own is features)
        is_own = torch.equal(head.weight, self.detector.head.weight) and not (head.bias is not None and head.bias.any())
        key, captured = None if is_own else head, self._captured[rows]
        if key not in captured.by_head:
            tally = Tally()
            for candidates, (_, objects) in zip(captured.shelf, rows.label_maps(), strict=True):
                tally.add(self._labelled(self.detector.finish(candidates, key)), objects)
            captured.by_head[key] = self._decisions(tally, rows, None)
        return captured.by_head[key]

    def blocks(self, rows: Rows, requests: Sequence[Request], description: str, *, keep: bool) -> Iterator[Block]:
        rounded = {each: self.detector.rounded(each.head) for each in requests if each.head and each.as_stored}
        for image, (given, objects) in enumerate(self._images(rows, description)):
            run = partial(self._run, given=given, rows=rows, image=image)
            candidates = run(self.detector)
            found = (
                own.finish(run(own), None)
                if (own := rounded.get(each))
                else self.detector.finish(candidates, each.head)
                for each in requests
            )
            yield Block([torch.from_numpy(self._labelled(each)) for each in found], torch.from_numpy(objects))

    def collect(
        self, rows: Rows, blocks: Iterable[Block], measuring: Measuring
    ) -> tuple[list[Predictions], tuple[WorstRow, ...]]:
        tallies, worst = [Tally() for _ in measuring.thresholds], WorstImages(measuring.examples)
        for image, block in enumerate(blocks):
            for tally, found in zip(tallies, block.outputs, strict=True):
                matches = tally.add(found.numpy(), block.targets.numpy())
            worst.add(image, matches, block.targets.numpy())
        decisions = [self._decisions(tally, rows, at) for tally, at in zip(tallies, measuring.thresholds, strict=True)]
        return decisions, worst.drawn(rows, self.categories, measuring.thresholds[-1])

    def _images(self, rows: Rows, description: str) -> Iterator[tuple[Tensor, Boxes]]:
        with self.capturer.progress(description, len(rows)) as advance:
            for batch, (_, objects) in zip(self.capturer.batches(rows), rows.label_maps(), strict=True):
                assert isinstance(batch, Tensor)
                yield batch[0], objects
                advance(1)

    def _run(self, detector: Detector, given: Tensor, rows: Rows, image: int) -> Candidates:
        try:
            candidates = detector.run(given)
        except InputError as error:
            raise InputError(f"{rows.place(image)}: {error}") from error
        if candidates.logits.sum().isnan() or candidates.geometry.sum().isnan():
            raise InputError(f"{rows.place(image)}: the output of {detector.name} is not a number. Check its weights.")
        return candidates

    def _labelled(self, found: Boxes) -> Boxes:
        """By the data's categories. Nothing says whether a detection of another class is right."""
        places = self.places[found[:, CLASS].astype(np.int64)]
        if (places < 0).any():
            self.capturer.messages.note(
                f"{self.detector.name}: its detections of classes that the data does not list are left out."
            )
        found = found[places >= 0]
        found[:, CLASS] = places[places >= 0]
        return found

    def _decisions(self, tally: Tally, rows: Rows, threshold: float | None) -> Predictions:
        findings, source = tally.findings(self.categories, rows.groups), rows.sources[0].name
        if not len(findings.object_classes):
            raise InputError(f"{source}: these {len(rows):,} images hold no object, so there is no AP. Give more.")
        if not findings.is_judged.any():
            raise InputError(
                f"{self.detector.name}: has no detection in {len(rows):,} images of {source}. {USUAL_CAUSES}"
            )
        return findings.decisions(threshold)
