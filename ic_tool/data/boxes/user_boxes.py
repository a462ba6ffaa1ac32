"""A Dataset as torchvision's detectors are trained on: each item is an image, and its boxes with their labels."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from ic_tool.core.boxes import CLASS, Boxes, from_corners
from ic_tool.core.errors import InputError
from ic_tool.core.hashing import Hashes, hash_bytes
from ic_tool.core.messages import Messages
from ic_tool.core.preprocessing import ImagePreprocessing
from ic_tool.core.user_code import blaming
from ic_tool.data.boxes.bounds import check_bounds
from ic_tool.data.boxes.source import BoxSource
from ic_tool.data.pixels import to_pixels
from ic_tool.data.source import Positions

_FORM = "x1, y1, x2, y2, in pixels"
_ITEM = f'Each item should be an image and a dict with "boxes" ({_FORM}) and "labels", or as CocoDetection gives it.'


class UserBoxes(BoxSource):
    """Its labels are the model's own numbers, as in training."""

    thread_safe = False

    def __init__(self, name: str, make: Callable[[], object], messages: Messages) -> None:
        self.name, self._make, self._messages = name, make, messages
        self._seen: dict[int, tuple[int, Boxes, tuple[int, int]]] = {}  # a hash, the objects, the width and height

    def __len__(self) -> int:
        return len(self._dataset)

    @property
    def categories(self) -> None:
        return None

    @cached_property
    def first_objects(self) -> Mapping[int, str]:
        rows = [self._row(position) for position in range(len(self))]
        places = [f"{self.place(at)}, box {box}" for at, row in enumerate(rows) for box in range(len(row[1]))]
        boxes = np.concatenate([objects for _, objects, _ in rows])
        sizes = np.repeat([size for *_, size in rows], [len(objects) for _, objects, _ in rows], axis=0)
        check_bounds(boxes, 1.0 * sizes, places.__getitem__, _FORM, self._messages)
        return {
            int(number): places[at] for number, at in zip(*np.unique(boxes[:, CLASS], return_index=True), strict=True)
        }

    def objects(self, position: int) -> Boxes:
        return self._row(position)[1]

    def input_hashes(self, positions: Positions) -> Hashes:
        return np.array([self._row(each)[0] for each in positions.tolist()], dtype=np.uint64)

    def picture(self, position: int) -> Tensor:
        with blaming(self.place(position), _ITEM):
            image, target = self._dataset[position]
            picture, objects = _as_picture(image), _as_objects(target)
        row = hash_bytes(picture.contiguous().numpy().tobytes()), objects, (picture.shape[2], picture.shape[1])
        if self._seen.setdefault(position, row)[0] != row[0]:
            raise InputError(
                f"{self.place(position)}: differs each time it is read. Turn random augmentation off: a calibration is "
                "only right for the images that production sees."
            )
        return picture

    def _row(self, position: int) -> tuple[int, Boxes, tuple[int, int]]:
        if position not in self._seen:
            self.picture(position)
        return self._seen[position]

    @cached_property
    def _dataset(self) -> Any:
        with blaming(self.name, _ITEM):
            made: Any = self._make()
            if (
                isinstance(made, DataLoader | IterableDataset | Mapping)
                or not hasattr(made, "__getitem__")
                or not len(made)
            ):
                raise InputError(
                    f"{self.name}: is a {type(made).__name__}, with no images to read by their places. For a detector, "
                    f"give the Dataset itself. {_ITEM}"
                )
            return made


def _as_picture(image: object) -> Tensor:
    if isinstance(image, Image.Image):
        return torch.from_numpy(to_pixels(image, ImagePreprocessing((0.0,) * 3, (1.0,) * 3)).copy()).permute(2, 0, 1)
    picture = torch.as_tensor(image).detach().cpu().as_subclass(Tensor)
    if picture.ndim != 3 or len(picture) > 4 or not (picture.is_floating_point() or picture.dtype == torch.uint8):
        raise ValueError(f"the image is {list(picture.shape)}, and not (channels, height, width) of bytes or floats")
    return picture.float() if picture.is_floating_point() else picture


def _as_objects(target: Any) -> Boxes:
    if isinstance(target, Sequence):
        rows = [[*each["bbox"], each["category_id"], each.get("iscrowd", 0)] for each in target]
        boxes = np.array(rows, dtype=np.float64).reshape(len(rows), 6)
    elif "boxes" not in target and set(target) <= {"image_id"}:  # torchvision's wrapper, for an image with no object
        boxes = np.zeros((0, 6))
    else:
        corners, labels = target["boxes"], torch.as_tensor(target["labels"]).reshape(-1)
        if hasattr(corners, "format"):
            from torchvision.transforms.v2.functional import convert_bounding_box_format

            corners = convert_bounding_box_format(corners, new_format=type(corners.format).XYXY)
        crowds = torch.as_tensor(target.get("iscrowd", torch.zeros(len(labels))))
        boxes = from_corners(torch.as_tensor(corners).as_subclass(Tensor).reshape(len(labels), 4), labels, crowds)
    if not np.isfinite(boxes).all() or (boxes[:, CLASS] % 1).any():
        raise ValueError("a box is not finite, or a label is no whole number")
    return boxes
