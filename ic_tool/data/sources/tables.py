"""A table whose rows hold features, a text, or the path of an image."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from ic_tool.core.choices import Split
from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import Inputs, Preprocessing
from ic_tool.data.hashing import Hashes, combine, hash_texts, salt_repeats
from ic_tool.data.labels import Labels, distinct, fold
from ic_tool.data.pixels import image_steps
from ic_tool.data.source import ImageShape, Kind, Positions, Source
from ic_tool.data.sources.image_files import ImageFiles
from ic_tool.data.tables.cells import Cells, texts
from ic_tool.data.tables.table_set import TableSet
from ic_tool.data.tables.target_columns import read_labels


class TableSource(Source):
    def __init__(self, tables: TableSet, split: Split) -> None:
        self.name = str(tables.paths[split])
        self._tables = tables
        self._split = split

    @property
    def kind(self) -> Kind:
        return self._tables.roles.kind

    @cached_property
    def labels(self) -> Labels:
        return read_labels(self._cells, self._tables.roles.targets, self._tables.spec)

    @property
    def reading(self) -> str:
        return repr(self._tables.encoder) if self.kind == "tensors" else ""

    def describe(self) -> dict[str, str]:
        roles = self._tables.roles
        inputs = self._tables.encoder.describe() if self.kind == "tensors" else {str(self.kind): roles.inputs[0]}
        return {"target": ", ".join(roles.targets), **inputs}

    def __len__(self) -> int:
        return len(self._cells.table)

    def read(self, positions: Positions, preprocessing: Preprocessing) -> Inputs:
        if self.kind == "tensors":
            return torch.from_numpy(self._tables.encoder.encode(self._features[positions]))
        if self.kind == "images":
            return self._images.read(positions, image_steps(self.name, preprocessing))
        if preprocessing.tokenizer is None:
            raise InputError(
                f"{self.name}: holds text, but the model has no tokenizer. Give a Hugging Face model folder with its "
                "tokenizer files, or save the token ids as an .npz file."
            )
        return preprocessing.tokenizer.encode([self._texts[position] for position in positions.tolist()])

    def ids(self, positions: Positions) -> Hashes:
        return self._images.hashes(positions) if self.kind == "images" else self._ids[positions]

    def place(self, position: int) -> str:
        return self._cells.table.place(position)

    def column(self, name: str, positions: Positions) -> Sequence[str]:
        words = self._cells.words(name).rows()
        spellings = {fold(word): word for word in distinct(words)}
        return [spellings[fold(words[position])] for position in positions.tolist()]

    def image_shape(self, positions: Positions) -> ImageShape | None:
        return self._images.shape(positions) if self.kind == "images" else None

    @property
    def _cells(self) -> Cells:
        return self._tables.cells(self._split)

    @cached_property
    def _ids(self) -> Hashes:
        inputs = hash_texts(self._texts) if self.kind == "text" else self._tables.encoder.hashes(self._features)
        return salt_repeats(combine(inputs, self.labels.hashes()))

    @cached_property
    def _features(self) -> NDArray[np.float64]:
        return self._tables.encoder.parse(self._cells)

    @cached_property
    def _texts(self) -> list[str]:
        (name,) = self._tables.roles.inputs
        cells: list[str] = texts(self._cells.table, name).to_pylist()
        for position, cell in enumerate(cells):
            if not cell.strip():
                raise InputError(f'{self.place(position)}: "{name}" is empty. Fill it in, or remove the row.')
        return cells

    @cached_property
    def _images(self) -> ImageFiles:
        folder = Path(self.name).parent
        paths = [str(folder / cell.strip().replace("\\", "/")) for cell in self._texts]
        return ImageFiles(paths, lambda position: f"{self.place(position)}: {paths[position]}")
