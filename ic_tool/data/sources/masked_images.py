"""A folder of images and a folder of their masks, paired by name."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.errors import InputError, listing
from ic_tool.core.hashing import Hashes
from ic_tool.core.messages import Messages
from ic_tool.data.source import Positions
from ic_tool.data.sources.image_files import ImageFiles
from ic_tool.data.sources.image_folder import ImageFolder, entries, files_below, is_image
from ic_tool.data.sources.mask_names import MASK_ENDING, pairing_names
from ic_tool.data.sources.masks import Masks
from ic_tool.tasks.labels import Labels

_IMAGES, _MASKS = ("images", "image", "imgs", "img"), ("masks", "mask", "labels", "label", "annotations")


class MaskedImages(ImageFolder):
    def __init__(self, images: Path, masks: Path, messages: Messages) -> None:
        super().__init__(images, messages)
        self._mask_folder = masks

    @property
    def paths(self) -> Sequence[str]:
        return self._pairs[0]

    @property
    def has_label_maps(self) -> bool:
        return True

    @cached_property
    def labels(self) -> Labels:
        return Labels.of_digests(self.label_hashes(np.arange(len(self))))

    def label_hashes(self, positions: Positions) -> Hashes:
        return self.masks.files.hashes(positions)

    def label_place(self, position: int) -> str:
        return self._pairs[1][position]

    def label_map(self, position: int) -> NDArray[Any]:
        return self.masks.read(position)

    @property
    def exif(self) -> str | None:
        return self.masks.exif

    @cached_property
    def masks(self) -> Masks:
        files = ImageFiles(str(self._mask_folder), self._pairs[1], self.label_place, self._messages)
        return Masks(self._files, files, self._messages)

    @cached_property
    def _pairs(self) -> tuple[list[str], list[str]]:
        image_paths, mask_paths = self._by_stem(Path(self.name)), self._by_stem(self._mask_folder)
        if self._mask_folder.samefile(self.name):
            image_paths, mask_paths = self._told_apart(image_paths)
        images, masks = (
            {name: paths[stem] for name, stem in names.items()}
            for names, paths in zip(
                pairing_names([*image_paths], [*mask_paths]), (image_paths, mask_paths), strict=True
            )
        )
        for own, others, fault in (
            (masks, images, f"is a mask with no image in {self.name}"),
            (images, masks, f"has no mask in {self._mask_folder}"),
        ):
            if lone := [path for name, path in own.items() if name not in others]:
                more = f" Nor have {len(lone) - 1:,} others." * (len(lone) > 1)
                raise InputError(
                    f"{lone[0]}: {fault}.{more} An image and its mask need one name, whatever their file extensions; "
                    "all masks may add an ending such as _mask."
                )
        pairs = list(images.values()), [masks[name] for name in images]
        if image_paths.keys() != mask_paths.keys():
            self._messages.note(f"Images are paired with masks as {pairs[0][0]} is with {pairs[1][0]}.")
        return pairs

    def _told_apart(self, paths: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
        masks = {stem: path for stem, path in paths.items() if MASK_ENDING.search(stem)}
        if not 0 < len(masks) < len(paths):
            raise InputError(
                f"{self.name}: is given for both the images and the masks, and their names do not tell which is which. "
                "End each mask's name in _mask, or move the masks to a folder of their own."
            )
        return {stem: path for stem, path in paths.items() if stem not in masks}, masks

    def _by_stem(self, folder: Path) -> dict[str, str]:
        found: dict[str, str] = {}
        paths = files_below(str(folder))
        for path in filter(is_image, paths):
            stem = Path(path).relative_to(folder).with_suffix("").as_posix().casefold()
            if found.setdefault(stem, path) != path:
                raise InputError(f"{path}: has the same name as {found[stem]}, so it cannot be paired. Rename one.")
        if not found:
            raise InputError(f"{folder}: holds no images. Check the path; volumes go in an .npz file or a Dataset.")
        if others := [path for path in paths if not is_image(path) and Path(path).name != "metadata.csv"]:
            self._messages.note(f"{folder}: left out, as not images: {listing(others, 3)}.")
        return found


def masked_folders(folder: Path) -> tuple[Path, Path] | None:
    """The images/ and masks/ of a folder that holds just those."""
    inner = {entry.name.lower(): Path(entry.path) for entry in entries(str(folder)) if entry.is_dir()}
    images, masks = ([inner[name] for name in names if name in inner] for names in (_IMAGES, _MASKS))
    return (images[0], masks[0]) if len(inner) == 2 and images and masks else None
