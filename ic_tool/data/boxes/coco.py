"""COCO's JSON of objects, with the images that it lists or a detector's results on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ic_tool.core.boxes import CLASS, SCORE, Boxes
from ic_tool.core.choices import Exif
from ic_tool.core.errors import InputError, listing
from ic_tool.core.hashing import Hashes, hash_bytes, hash_rows
from ic_tool.core.messages import Doubt, Messages
from ic_tool.data import image_tags
from ic_tool.data.boxes.bounds import check_bounds, check_detections
from ic_tool.data.boxes.coco_entries import FORM, Entries, read_json
from ic_tool.data.boxes.source import BoxSource, pixels_of
from ic_tool.data.source import Positions
from ic_tool.data.sources.image_files import ImageFiles
from ic_tool.data.sources.image_folder import files_below, is_image
from ic_tool.tasks.labels import name_key

_LISTS = ("images", "annotations", "categories")
_SIDES = (1, 2**20)
_FEW_UNKNOWN = 0.01  # of the detections: a model has a few for the ids that COCO skips


@dataclass(frozen=True)
class _Content:
    """With the images in the order of their ids, by which pycocotools breaks ties."""

    images: Sequence[Mapping[str, Any]]
    indices: Sequence[int]  # of those, in the file
    sizes: NDArray[np.float64]  # (images, 2): width and height
    categories: Mapping[int, str]
    objects: Sequence[Boxes]
    first_objects: Mapping[int, str]


class CocoImages(BoxSource):
    def __init__(self, boxes: Path, images: Path | None, detections: Path | None, messages: Messages) -> None:
        self.name, self.has_detections = str(boxes), detections is not None
        self._path, self._folder, self._results, self._messages = boxes, images, detections, messages

    def __len__(self) -> int:
        return len(self._content.images)

    @property
    def categories(self) -> Mapping[int, str]:
        return self._content.categories

    @property
    def first_objects(self) -> Mapping[int, str]:
        return self._content.first_objects

    def objects(self, position: int) -> Boxes:
        return self._content.objects[position]

    def detections(self, position: int) -> Boxes:
        return self._detections[position]

    def place(self, position: int) -> str:
        image = self._content.images[position]
        if self._folder:
            return str(self._folder / image["file_name"].replace("\\", "/"))
        return f"{self.name}, image {image.get('file_name', image['id'])}"

    def input_hashes(self, positions: Positions) -> Hashes:
        return self._saved_hashes[positions] if self.has_detections else self._files.hashes(positions)

    def column_names(self) -> Sequence[str]:
        return list(dict.fromkeys(key for image in self._content.images for key in image))

    def cells(self, name: str) -> NDArray[Any]:
        if (key := {name_key(each): each for each in self.column_names()}.get(name_key(name))) is None:
            raise InputError(f'{self.name}: its images have no "{name}", only {listing(self.column_names())}.')
        values = [image.get(key, "") for image in self._content.images]
        return np.array(values if all(type(each) in (int, float) for each in values) else [*map(str, values)])

    def picture(self, position: int) -> Tensor | None:
        if self._folder is None:
            return None
        with self._files.opened(position) as image:
            stored, tag = image.size, image_tags.orientation(image)
        upright, stated = stored[::-1] if image_tags.swaps_sides(tag) else stored, tuple(self._content.sizes[position])
        is_turned = self.turns == Exif.TURN if self.turns else stored != stated
        if (size := upright if is_turned else stored) != stated:
            raise InputError(
                f"{self.place(position)}: is {size[0]} × {size[1]}, but {self.name} says {stated[0]:g} × "
                f"{stated[1]:g}, "
                f"so its boxes are not for these pixels. {'Check --exif' if upright != stored else 'Fix either'}."
            )
        if tag != image_tags.UPRIGHT and upright == stored and not self.turns:
            self._messages.doubt(
                Doubt.PREPROCESSING,
                f"{self.place(position)}: has an EXIF tag that turns it, and its size does not tell whether its boxes "
                "were drawn after the turn. Pass --exif turn if they were, or --exif ignore.",
            )
        return pixels_of(self._files, position, upright=is_turned)

    @cached_property
    def _files(self) -> ImageFiles:
        paths = [self.place(position) for position in range(len(self))]
        if missing := [position for position, path in enumerate(paths) if not _is_file(path)]:
            more = f" Nor do {len(missing) - 1:,} others." * (len(missing) > 1)
            raise InputError(
                f"{self.name}, images[{self._content.indices[missing[0]]}]: {paths[missing[0]]} does not exist.{more} "
                'Check "images" in the spec: each "file_name" is relative to that folder.'
            )
        if (others := sum(map(is_image, files_below(str(self._folder)))) - len(paths)) > 0:
            self._messages.note(f"{self._folder}: {others:,} of its images are not in {self.name}, and are not used.")
        return ImageFiles(self.name, paths, self.place, self._messages, one_size=False)

    @cached_property
    def _saved_hashes(self) -> Hashes:
        """With no pixels to go by. Splits often reuse ids and names, and scores change with a calibration."""
        whole, contents = str(hash_bytes(np.concatenate(self._content.objects).tobytes())).encode(), []
        for image, objects, found in zip(self._content.images, self._content.objects, self._detections, strict=True):
            boxes = objects.tobytes() + np.sort(found[:, :CLASS], 0).tobytes()
            contents.append(ascii(image.get("file_name", image["id"])).encode() + (boxes if len(found) else whole))
        return np.fromiter(map(hash_bytes, contents), np.uint64)

    @cached_property
    def _content(self) -> _Content:
        whole = read_json(self._path)
        if missing := [key for key in _LISTS if not isinstance(whole, dict) or not isinstance(whole.get(key), list)]:
            raise InputError(
                f'{self.name}: has no list of "{missing[0]}". As "boxes", give COCO\'s JSON of {listing(_LISTS)}.'
            )
        images, objects, categories = (Entries(self._path, key, whole[key]) for key in _LISTS)
        if not len(images):
            raise InputError(f"{self.name}: lists no images. Add some.")
        ids = images.ids((int, str), "a whole number, or text")
        order = sorted(range(len(ids)), key=lambda index: (isinstance(ids[index], str), ids[index]))
        if self._folder:
            images.values("file_name", (str,), "the image's path")
        sizes = np.stack([images.numbers(key, "its size in pixels", _SIDES) for key in ("width", "height")], 1)[order]
        numbers = categories.ids((int,), "a whole number")
        categories.numbers("id", "a whole number, from 0", (0, 2**31))
        names = dict(zip(numbers, map(str, categories.values("name", (str, int), "text")), strict=True))

        owners = self._owners(objects, [ids[index] for index in order], "Remove it, or list its image")
        classes = objects.places("category_id", {each: each for each in numbers})
        if (classes < 0).any():
            raise InputError(
                f'{objects.quoted(int(classes.argmin()), "category_id")}, which is not in "categories". Add it.'
            )
        boxes = np.column_stack([objects.boxes(), classes, objects.numbers("iscrowd", "0 or 1", (0, 1), 0)])
        check_bounds(boxes, sizes[owners], objects.place, FORM, self._messages, as_written=True)
        firsts = {
            int(number): objects.place(at) for number, at in zip(*np.unique(classes, return_index=True), strict=True)
        }
        entries = [images.entries[index] for index in order]
        return _Content(entries, order, sizes, dict(sorted(names.items())), _by_image(boxes, owners, len(ids)), firsts)

    @cached_property
    def _detections(self) -> Sequence[Boxes]:
        assert self._results is not None
        results = read_results(self._results)
        if not len(results):
            raise InputError(f"{self._results}: has no detection. Check that it was saved whole.")
        remedy = "Give the results for just that file's images"
        owners = self._owners(results, [each["id"] for each in self._content.images], remedy)
        classes = results.places("category_id", {each: each for each in self.categories})
        boxes = np.column_stack([results.boxes(), classes, scores_of(results)])
        if (negative := (boxes[:, 2:4] < 0).any(1)).any():
            raise InputError(f"{results.quoted(int(negative.argmax()), 'bbox')}. It should be {FORM}.")
        check_detections(boxes, self._content.sizes[owners], results.place, FORM, self._messages)
        if (twice := len(boxes) - len(np.unique(hash_rows(np.column_stack([boxes, owners]))))) > _FEW_UNKNOWN * len(
            boxes
        ):
            self._messages.doubt(
                Doubt.ROWS,
                f"{self._results}: {twice:,} of its {len(boxes):,} detections repeat another, and a repeat counts as "
                "wrong. List each once.",
            )
        if (unknown := classes < 0).any():
            fact = (
                f"{results.quoted(int(unknown.argmax()), 'category_id')}, which is no category of {self.name}. That "
                f"holds for {unknown.sum():,} of {len(unknown):,} detections"
            )
            if unknown.mean() > _FEW_UNKNOWN:
                raise InputError(
                    f"{fact}. Give that file's ids, and not the model's own numbers; and remove the detections of "
                    "categories that were not labelled."
                )
            self._messages.note(f"{fact}, which are left out, as by pycocotools.")
        if len(np.unique(boxes[:, SCORE])) == 1:
            raise InputError(f"{self._results}: all its scores are {boxes[0, SCORE]:g}. Give the detector's own.")
        return _by_image(boxes[~unknown], owners[~unknown], len(self))

    def _owners(self, entries: Entries, ids: Sequence[object], remedy: str) -> NDArray[np.int64]:
        owners = entries.places("image_id", {each: position for position, each in enumerate(ids)})
        if (owners < 0).any():
            raise InputError(
                f"{entries.quoted(int(owners.argmin()), 'image_id')}, which no image in {self.name} has. {remedy}."
            )
        return owners


def read_results(path: Path, *, whole: bool = False) -> Entries:
    if not isinstance(entries := read_json(path, whole=whole), list):
        raise InputError(
            f"{path}: is not in COCO's results format, a list whose entries have image_id, category_id, bbox and score."
        )
    return Entries(path, "", entries)


def scores_of(results: Entries) -> NDArray[np.float64]:
    return results.numbers("score", "a probability, from 0 to 1", (0, 1))


def _by_image(boxes: Boxes, owners: NDArray[np.int64], images: int) -> list[Boxes]:
    order = np.argsort(owners, kind="stable")
    return np.split(boxes[order], np.searchsorted(owners[order], np.arange(1, images)))


def _is_file(path: str) -> bool:
    try:
        return Path(path).is_file()
    except (OSError, ValueError):
        return False
