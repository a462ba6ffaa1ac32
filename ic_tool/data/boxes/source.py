"""What every source of images with boxes provides."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ic_tool.core.boxes import CLASS, Boxes
from ic_tool.core.choices import Exif
from ic_tool.core.preprocessing import ImagePreprocessing, Preprocessing
from ic_tool.data.pixels import to_pixels
from ic_tool.data.source import Kind, Positions, Source
from ic_tool.data.sources.image_files import ImageFiles
from ic_tool.tasks.labels import Labels

GIVE_BOXES = (
    "Give Ultralytics' data.yaml, a Dataset as file.py:callable, or a spec with `validation: {images: val/, boxes: "
    'val.json}`. With --scores detections, it has "detections: results.json" in place of the images.'
)


class BoxSource(Source):
    """A row's input is its picture, or the detections that were saved for it. Its label map is its objects."""

    has_detections = False
    numbers_are_ids = True  # as COCO's are; YOLO's count from 0
    # Whoever opens a source sets these, before anything is read.
    places: Mapping[int, int] = {}  # of its categories' numbers among those of all splits
    turns: str | None = None  # an Exif, where the user has stated one

    @property
    @abstractmethod
    def categories(self) -> Mapping[int, str] | None:
        """Their names, by their numbers. None where the labels are the model's own numbers."""

    @property
    @abstractmethod
    def first_objects(self) -> Mapping[int, str]:
        """For each category that has objects, the place of its first."""

    @abstractmethod
    def objects(self, position: int) -> Boxes:
        """With its own numbers for the categories."""

    @abstractmethod
    def picture(self, position: int) -> Tensor | None:
        """(3, height, width): bytes, or a Dataset's floats. The boxes are in its frame."""

    def detections(self, position: int) -> Boxes:
        raise TypeError("this source has no saved detections")

    @property
    def kind(self) -> Kind:
        return "images"

    @property
    def has_label_maps(self) -> bool:
        return True

    @cached_property
    def labels(self) -> Labels:
        return Labels.of_digests(self.input_hashes(np.arange(len(self))))

    def label_map(self, position: int) -> Boxes:
        return self._renumbered(self.objects(position))

    def read(self, positions: Positions, preprocessing: Preprocessing) -> Tensor:
        (position,) = positions.tolist()
        found = (
            torch.from_numpy(self._renumbered(self.detections(position)))
            if self.has_detections
            else self.picture(position)
        )
        assert found is not None
        return found[None]

    def _renumbered(self, boxes: Boxes) -> Boxes:
        boxes = boxes.copy()
        boxes[:, CLASS] = [self.places[number] for number in boxes[:, CLASS].astype(np.int64).tolist()]
        return boxes


def pixels_of(files: ImageFiles, position: int, *, upright: bool) -> Tensor:
    steps = ImagePreprocessing((0.0,) * 3, (1.0,) * 3, exif=Exif.TURN if upright else Exif.IGNORE)
    with files.opened(position) as image:
        return torch.from_numpy(to_pixels(image, steps).copy()).permute(2, 0, 1)
