"""The lists in COCO's JSON files, as arrays, with errors that name the entry."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.errors import InputError, first_line

FORM = "[x, y, width, height], in pixels from the top left corner"
_UNUSED = ("segmentation", "keypoints")  # most of a file's size


def read_json(path: Path, *, whole: bool = False) -> Any:
    def slim(entry: dict[str, Any]) -> dict[str, Any]:
        for key in _UNUSED:
            entry.pop(key, None)
        return entry

    try:
        return json.loads(path.read_bytes(), object_hook=None if whole else slim)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not JSON ({first_line(error)}). Give a file in COCO's format.") from error


@dataclass(frozen=True)
class Entries:
    path: Path
    key: str  # of the list in its file; empty if it is the whole file
    entries: Sequence[Any]

    def __len__(self) -> int:
        return len(self.entries)

    def place(self, index: int) -> str:
        return f"{self.path}, {self.key}[{index}]" if self.key else f"{self.path}, entry {index}"

    def values(self, key: str, kinds: tuple[type, ...], what: str, default: object = None) -> list[Any]:
        values = [each.get(key, default) if isinstance(each, dict) else None for each in self.entries]
        if not {*map(type, values)} <= {*kinds}:
            self._refuse(key, values, lambda value: type(value) in kinds, what)
        return values

    def numbers(self, key: str, what: str, bounds: tuple[float, float], default: object = None) -> NDArray[np.float64]:
        values = self.values(key, (int, float, bool), what, default)
        self._refuse(key, values, lambda value: bounds[0] <= value <= bounds[1], what)
        return np.array(values, dtype=np.float64)

    def boxes(self) -> NDArray[np.float64]:
        def is_box(value: list[Any]) -> bool:
            return len(value) == 4 and all(type(each) in (int, float) and abs(each) < 1e9 for each in value)

        values = self.values("bbox", (list,), FORM)
        self._refuse("bbox", values, is_box, FORM)
        return np.array(values, dtype=np.float64).reshape(-1, 4)

    def ids(self, kinds: tuple[type, ...], what: str) -> list[Any]:
        seen = dict[object, int]()
        for index, value in enumerate(values := self.values("id", kinds, what)):
            if seen.setdefault(value, index) != index:
                raise InputError(f"{self.place(index)}: has the id of {self.key}[{seen[value]}]. Give each its own.")
        return values

    def places(self, key: str, known: Mapping[Any, int]) -> NDArray[np.int64]:
        """Where each entry's id stands among the known ones, or -1."""
        values = self.values(key, (int, float, str), "an id")
        return np.array([known.get(each, -1) for each in values], dtype=np.int64)

    def quoted(self, index: int, key: str) -> str:
        return f'{self.place(index)}: its "{key}" is {json.dumps(self.entries[index][key], ensure_ascii=False):.60}'

    def _refuse(self, key: str, values: Sequence[Any], is_sound: Callable[[Any], bool], what: str) -> None:
        if (index := next((at for at, each in enumerate(values) if not is_sound(each)), None)) is not None:
            fault = f'{self.place(index)}: has no "{key}"' if values[index] is None else self.quoted(index, key)
            raise InputError(f"{fault}. It should be {what}.")
