"""A folder that holds one folder of images for each class, in the order of torchvision's ImageFolder."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from ic_tool.core.choices import Split
from ic_tool.core.errors import InputError, listing
from ic_tool.core.messages import Doubt, Message, doubt, note
from ic_tool.data.source import DATASET_STATE
from ic_tool.data.sources.image_folder import ImageFolder, entries, files_below, is_image
from ic_tool.tasks.labels import Labels

SPLIT_NAMES = {
    "train": Split.TRAIN,
    "training": Split.TRAIN,
    "val": Split.VALIDATION,
    "valid": Split.VALIDATION,
    "validation": Split.VALIDATION,
    "test": Split.TEST,
    "testing": Split.TEST,
}
_NOT_ROWS = (".txt", ".md", ".csv", ".json", ".xml", ".yaml", ".yml", ".log", "license", "readme")


class ClassFolders(ImageFolder):
    @property
    def paths(self) -> Sequence[str]:
        return self._listing[0]

    @property
    def labels(self) -> Labels:
        return self._listing[1]

    @cached_property
    def _listing(self) -> tuple[list[str], Labels]:
        if not self.is_labelled:
            if not (images := [path for path in files_below(self.name) if is_image(path)]):
                raise InputError(f"{self.name}: holds no images. Check the path.")
            return images, Labels.blank(len(images))
        found = entries(self.name)
        classes = [entry for entry in found if entry.is_dir()]
        left_out = [entry.path for entry in found if not entry.is_dir() and is_image(entry.name)]
        paths: list[str] = []
        counts = []
        for folder in classes:
            before = len(paths)
            for path in files_below(folder.path):
                (paths if is_image(path) else left_out).append(path)
            counts.append(len(paths) - before)
        if not paths:
            raise InputError(
                f"{self.name}: has no images in class folders. Lay them out as {Path(self.name, 'cat', '1.jpg')}, or "
                "list their paths and labels in a table."
            )
        if left_out:
            self._messages.add(_left_out(self.name, left_out))
        codes = np.repeat(np.arange(len(classes)), counts)
        return paths, Labels(codes[:, None], tuple(folder.name for folder in classes))


def split_folders(folder: Path) -> dict[Split, Path]:
    """The train/, val/ and test/ of a folder that is laid out so. A class that is named "train" holds no folders."""
    found: dict[Split, Path] = {}
    folders = [entry for entry in entries(str(folder)) if entry.is_dir()]
    for entry in folders:
        split = SPLIT_NAMES.get(entry.name.lower())
        if split is None or not any(each.is_dir() or each.name == DATASET_STATE for each in entries(entry.path)):
            continue
        if split in found:
            raise InputError(
                f"{folder}: both {found[split].name}/ and {entry.name}/ could be the {split} split. "
                "Name each split's folder in a spec."
            )
        found[split] = Path(entry.path)
    return found


def _left_out(folder: str, paths: list[str]) -> Message:
    text = f"{folder}: left out, as not images or in no class folder: {listing(paths, 3)}."
    if all(path.lower().endswith(_NOT_ROWS) for path in paths):
        return note(text)
    return doubt(
        Doubt.ROWS, f"{text} If they are rows, save them as PNG or JPEG in a class's folder; if not, move them away."
    )
