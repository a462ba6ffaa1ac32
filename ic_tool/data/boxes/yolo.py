"""Ultralytics' data.yaml, and its label files: one for each image, with a line for each object."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import BaseModel
from torch import Tensor

from ic_tool.core.boxes import CLASS, Boxes
from ic_tool.core.choices import Exif, Split
from ic_tool.core.errors import InputError
from ic_tool.core.hashing import Hashes
from ic_tool.core.messages import Messages
from ic_tool.data import image_tags
from ic_tool.data.boxes.bounds import check_bounds
from ic_tool.data.boxes.source import BoxSource, pixels_of
from ic_tool.data.source import Positions
from ic_tool.data.sources.image_files import ImageFiles
from ic_tool.data.sources.image_folder import files_below, is_image
from ic_tool.data.spec import OneOrMore, Word
from ic_tool.data.text_file import read_text_file
from ic_tool.data.yaml_file import read_yaml

_FORM = "`class x y width height`: its centre and its size, as fractions of the image"
_LIMIT = (2**26, "64 MiB. Check that this is the right file")


class _DataFile(BaseModel):
    names: dict[int, Word] | tuple[Word, ...]
    path: Word | None = None
    train: OneOrMore[Word] | None = None
    val: OneOrMore[Word] | None = None
    test: OneOrMore[Word] | None = None
    kpt_shape: object = None


def is_data_yaml(path: Path) -> bool:
    """No spec has the key "names"."""
    return path.is_file() and re.search(r"^names\s*:", read_text_file(path, _LIMIT).text, re.MULTILINE) is not None


def yolo_sources(path: Path, messages: Messages) -> dict[Split, "YoloImages"]:
    """The training images only show whether held-out ones are copies of them, so they may be missing."""
    file, sources = read_yaml(path, _DataFile, messages=messages), {}
    if file.kpt_shape:
        raise InputError(f"{path}: describes keypoints, which ictool does not read. Give labels of boxes alone.")
    names = dict(sorted(file.names.items()) if isinstance(file.names, dict) else enumerate(file.names))
    if not names or [*names] != list(range(len(names))):
        raise InputError(f'{path}: "names" should number the classes from 0, with no gap.')
    root = Path(file.path or "").expanduser()
    roots = [path.parent / root, *([root, Path("datasets", root)] if file.path else []), path.parent]
    for split, key, references in zip(Split, ("train", "val", "test"), (file.train, file.val, file.test), strict=True):
        found = {each: _find(each, roots) for each in references or ()}
        absent = next((each for each, own in found.items() if own is None), None)
        fault = absent and f'{path}: "{key}" names {roots[0] / absent}, which does not exist'
        if fault and split is Split.VALIDATION:
            raise InputError(f'{fault}. Check it, and "path", which is relative to that file.')
        source = YoloImages(f"{path} ({key})", [each for each in found.values() if each], names, messages)
        if fault:
            messages.note(f"{fault}, so that split is not used.")
        elif found and split is Split.TEST and not any(each.is_file() for each in source.label_files):
            messages.note(f"{source.name}: has no label files, so it is not used.")
        elif found:
            sources[split] = source
    if not sources.keys() - {Split.TRAIN}:
        raise InputError(f'{path}: names no held-out images. Add "val".')
    return sources


def _find(reference: str, roots: Sequence[Path]) -> Path | None:
    """Roboflow writes ../valid/images for a folder beside the file, and Ultralytics takes that."""
    spellings = dict.fromkeys([written := reference.replace("\\", "/"), written.removeprefix("../")])
    return next((root / each for root in roots for each in spellings if (root / each).exists()), None)


class YoloImages(BoxSource):
    numbers_are_ids = False

    def __init__(self, name: str, places: Sequence[Path], names: Mapping[int, str], messages: Messages) -> None:
        """`places` are folders of images, or files that list some."""
        self.name, self.read_from, self._names, self._messages = name, places, names, messages

    def __len__(self) -> int:
        return len(self._paths)

    @property
    def categories(self) -> Mapping[int, str]:
        return self._names

    @property
    def first_objects(self) -> Mapping[int, str]:
        return self._labels[1]

    def place(self, position: int) -> str:
        return self._paths[position]

    def input_hashes(self, positions: Positions) -> Hashes:
        return self._files.hashes(positions)

    def picture(self, position: int) -> Tensor:
        return pixels_of(self._files, position, upright=self.turns != Exif.IGNORE)

    def objects(self, position: int) -> Boxes:
        with self._files.opened(position) as image:
            is_swapped = self.turns != Exif.IGNORE and image_tags.swaps_sides(image_tags.orientation(image))
            size = image.size[::-1] if is_swapped else image.size
        return np.asarray(self._labels[0][position] * [*size, *size, 1, 1])

    @cached_property
    def label_files(self) -> list[Path]:
        def beside(image: Path) -> Path:
            parts = list(image.parts)
            if "images" in parts[:-1]:
                parts[len(parts) - 2 - parts[-2::-1].index("images")] = "labels"
            return Path(*parts).with_suffix(".txt")

        return [beside(Path(each)) for each in self._paths]

    @cached_property
    def _paths(self) -> list[str]:
        paths = [
            path
            for each in self.read_from
            for path in (filter(is_image, files_below(str(each))) if each.is_dir() else _listed(each))
        ]
        if not paths:
            raise InputError(f"{self.name}: {self.read_from[0]} holds no images. Check the path.")
        return paths

    @cached_property
    def _files(self) -> ImageFiles:
        return ImageFiles(self.name, self._paths, self.place, self._messages, one_size=False)

    @cached_property
    def _labels(self) -> tuple[list[Boxes], dict[int, str]]:
        """In fractions of each image; and where each category first occurs."""
        files = [each if each.is_file() else None for each in self.label_files]
        self._check_pairs([image for image, file in zip(self._paths, files, strict=True) if file is None])
        lines = [list(self._lines(each)) if each else [] for each in files]
        places, boxes = [place for own in lines for place, _ in own], [box for own in lines for _, box in own]
        joined = np.array(boxes, dtype=np.float64).reshape(-1, 6)
        check_bounds(joined, np.ones((len(joined), 2)), places.__getitem__, _FORM, self._messages)
        firsts = {int(box[CLASS]): place for place, box in zip(places[::-1], boxes[::-1], strict=True)}
        return np.split(joined, np.cumsum([len(own) for own in lines])[:-1]), firsts

    def _check_pairs(self, bare: Sequence[str]) -> None:
        if len(bare) == len(self):
            raise InputError(
                f"{self.name}: no image has a label file. That of {bare[0]} would be {self.label_files[0]}."
            )
        if bare:
            self._messages.note(
                f"{self.name}: {len(bare):,} images have no label file, such as {bare[0]}, and count as holding no "
                "object."
            )
        known = set(self.label_files)
        folders = {each.parent for each in known} if all(each.is_dir() for each in self.read_from) else set()
        lone = sorted(each for folder in folders for each in folder.glob("[!.]*.txt") if each not in known)
        if lone := [each for each in lone if each.name != "classes.txt"]:
            self._messages.note(
                f"{self.name}: {len(lone):,} label files have no image, such as {lone[0]}, and are not used."
            )

    def _lines(self, file: Path) -> Iterator[tuple[str, list[float]]]:
        for number, line in enumerate(read_text_file(file, _LIMIT).text.split("\n"), 1):
            if not (words := line.split()):
                continue
            place = f"{file}, line {number}"
            try:
                label, *values = map(float, words)
            except ValueError:
                label, values = 0.0, []
            if len(values) < 4 or len(values) % 2 or not np.isfinite(values).all():
                raise InputError(f'{place}: "{line.strip():.60}" is no box. Give it as {_FORM}.')
            if label not in self._names:
                raise InputError(
                    f'{place}: class {label:g} is not in "names", which end at {len(self._names) - 1}. Add it.'
                )
            if len(values) > 4:  # an outline
                points = np.reshape(values, (-1, 2))
                yield place, [*points.min(0), *np.ptp(points, axis=0), label, 0]
            else:
                yield place, [values[0] - values[2] / 2, values[1] - values[3] / 2, *values[2:], label, 0]


def _listed(file: Path) -> Iterator[str]:
    for number, line in enumerate(read_text_file(file, _LIMIT).text.split("\n"), 1):
        if not (name := line.strip().replace("\\", "/")):
            continue
        if (path := next(filter(Path.is_file, (file.parent / name, Path(name))), None)) is None:
            raise InputError(f"{file}, line {number}: {name:.200} does not exist. Fix or remove the line.")
        yield str(path)
