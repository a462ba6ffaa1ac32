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
        return self._masks.hashes(positions)

    def label_place(self, position: int) -> str:
        return self._pairs[1][position]

    def label_map(self, position: int) -> NDArray[Any]:
        """A palette's places are the classes, whatever its colours."""
        with self._masks.opened(position) as mask:
            values, size = np.asarray(mask), mask.size
        with self._files.opened(position) as image:
            own = image.size
        if size != own:
            raise InputError(
                f"{self.label_place(position)}: is {size[0]} × {size[1]}, but its image is {own[0]} × {own[1]}. "
                "Give each mask the size of its image."
            )
        return grey_mask(self.label_place(position), values)

    @cached_property
    def _masks(self) -> ImageFiles:
        return ImageFiles(str(self._mask_folder), self._pairs[1], self.label_place, self._messages)

    @cached_property
    def _pairs(self) -> tuple[list[str], list[str]]:
        images, masks = self._by_stem(Path(self.name)), self._by_stem(self._mask_folder)
        for own, others, fault in (
            (masks, images, f"is a mask with no image in {self.name}"),
            (images, masks, f"has no mask in {self._mask_folder}"),
        ):
            if lone := [path for stem, path in own.items() if stem not in others]:
                more = f" Nor have {len(lone) - 1:,} others." * (len(lone) > 1)
                raise InputError(
                    f"{lone[0]}: {fault}.{more} An image and its mask need one name, whatever their file extensions."
                )
        return list(images.values()), [masks[stem] for stem in images]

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


def grey_mask(place: str, pixels: NDArray[Any]) -> NDArray[Any]:
    """(height, width), from a picture that may have been saved with equal channels."""
    if pixels.ndim == 2:
        return pixels
    colours = pixels[..., : 1 if pixels.shape[2] == 2 else 3]
    if (coloured := (colours != colours[..., :1]).any(axis=2)).any():
        raise InputError(
            f"{place}: has colours for classes, such as {tuple(colours[coloured][0].tolist())}. Save each class's "
            "number, as a grey or palette PNG."
        )
    return pixels[..., 0]


def masked_folders(folder: Path) -> tuple[Path, Path] | None:
    """The images/ and masks/ of a folder that holds just those."""
    inner = {entry.name.lower(): Path(entry.path) for entry in entries(str(folder)) if entry.is_dir()}
    images, masks = ([inner[name] for name in names if name in inner] for names in (_IMAGES, _MASKS))
    return (images[0], masks[0]) if len(inner) == 2 and images and masks else None
