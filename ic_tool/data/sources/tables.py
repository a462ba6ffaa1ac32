"""A table whose rows hold features, texts, or paths of images."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ic_tool.core.errors import InputError, listing
from ic_tool.core.hashing import Hashes, combine_inputs, hash_texts
from ic_tool.core.messages import Doubt
from ic_tool.core.preprocessing import Inputs, Key, Preprocessing, Texts
from ic_tool.data.pixels import image_steps
from ic_tool.data.source import ImageShape, Kind, Positions, Source
from ic_tool.data.sources.image_files import ImageFiles
from ic_tool.data.sources.masks import Masks
from ic_tool.data.sources.table_images import TableImages
from ic_tool.data.tables.cells import Cells, texts
from ic_tool.data.tables.roles import USUAL_TEXTS, holds_images, holds_prose, is_index
from ic_tool.data.tables.table import holds_lists
from ic_tool.data.tables.table_set import TableSet
from ic_tool.data.tables.target_columns import read_labels
from ic_tool.data.tables.word_lists import USUAL_WORDS, Tags, read_words
from ic_tool.tasks.labels import Labels, distinct, fold, name_key

_MOST_CATEGORIES = 200  # of a column, that are looked at one by one


class TableSource(Source):
    def __init__(self, tables: TableSet, path: Path) -> None:
        self.name = str(path)
        self._tables = tables
        self._path = path

    @property
    def kind(self) -> Kind:
        return self._tables.roles.kind

    @cached_property
    def labels(self) -> Labels:
        if not self.is_labelled:
            return Labels.blank(len(self))
        if self.masks:
            return Labels.of_digests(self.masks.files.hashes(np.arange(len(self))))
        if self.has_label_maps:
            return self._tags.digests()
        return read_labels(self._cells, self._tables.roles.targets, self._tables.spec, self._tables.model.classes)

    @cached_property
    def has_label_maps(self) -> bool:
        table, roles = self._cells.table, self._tables.roles
        if not self.is_labelled or len(roles.texts) != 1:
            return self.masks is not None
        is_named = name_key(roles.texts[0]) in USUAL_WORDS and holds_lists(table.cells(roles.targets[0]))
        return is_named or holds_lists(table.cells(roles.texts[0]))

    def label_map(self, position: int) -> NDArray[Any]:
        if self.masks:
            return self.masks.read(position)
        return self._tags.of_row(position) if self.has_label_maps else super().label_map(position)

    @cached_property
    def tags(self) -> Labels | None:
        if not self.has_label_maps or self.masks:
            return None
        return self._tags.named(ordered=bool(self._cells.table.named_classes(self._tables.roles.targets[0])))

    @cached_property
    def _words(self) -> list[list[str]]:
        return read_words(self._cells.table, self._tables.roles.texts[0])

    @cached_property
    def _tags(self) -> Tags:
        return Tags.read(self._cells.table, self._tables.roles.targets[0], self._words, self.ignored)

    @property
    def reading(self) -> str:
        roles = self._tables.roles
        depths = [files.reading for files in self._images.values()]
        return repr((roles.features and self._tables.encoder, roles.arguments, depths))

    def describe(self) -> dict[str, str]:
        roles = self._tables.roles
        facts = {"target": roles.targets, "text": roles.texts, "images": roles.images}
        described = {key: ", ".join(names) for key, names in facts.items() if names}
        described |= self._tables.encoder.describe() if roles.features else {}
        if roles.arguments:
            described.pop("features", None)
            described["inputs"] = json.dumps(roles.arguments, ensure_ascii=False)
        return described

    def __len__(self) -> int:
        return len(self._cells.table)

    def read(self, positions: Positions, preprocessing: Preprocessing) -> Inputs:
        roles = self._tables.roles
        images = {
            name: each.read(positions, image_steps(self.name, preprocessing)) for name, each in self._images.items()
        }
        features = self._tables.encoder.encode(self._features[positions]) if roles.features else np.empty(0)
        if not roles.arguments and not roles.texts:
            return images[roles.images[0]] if images else self._argument(features, roles.features, ids=False)
        batch: dict[Key, Tensor] = {}
        if roles.texts:
            assert preprocessing.tokenizer is not None
            batch |= preprocessing.tokenizer.encode(self.texts(positions))
        for argument, columns in roles.arguments.items():
            batch[argument] = (
                images[columns]
                if isinstance(columns, str) and columns in images
                else self._argument(features, columns, ids=True)
            )
        return batch

    def input_names(self, argument: Key) -> Sequence[str]:
        roles, features = self._tables.roles, {each.name: each for each in self._tables.encoder.features}
        columns = roles.arguments[str(argument)] if roles.arguments else roles.features
        return [
            name
            for each in map(features.__getitem__, (columns,) if isinstance(columns, str) else columns)
            for name in ([f"{each.name} = {value}" for value in each.categories] if each.one_hot else [each.name])
        ]

    def input_columns(self, positions: Positions) -> Mapping[str, NDArray[np.float64]]:
        if not self._tables.roles.features:
            return {}
        found: dict[str, NDArray[np.float64]] = {}
        for feature, values in zip(self._tables.encoder.features, self._features[positions].T, strict=True):
            name, categories = feature.name, enumerate(feature.categories[:_MOST_CATEGORIES])
            found |= {f"{name} = {word}": 1.0 * (values == at) for at, word in categories} or {name: values}
            found |= {f"{name} is missing": 1.0 * np.isnan(values)} if feature.fill is not None else {}
        return found

    def other_columns(self) -> Sequence[tuple[str, Any]]:
        table, roles = self._cells.table, self._tables.roles
        used = {table.index(name) for name in (*roles.features, *roles.texts)}
        columns = enumerate(zip(table.names, table.columns, strict=True))
        return [(name.strip(), each) for place, (name, each) in columns if place not in used and not holds_images(each)]

    @property
    def encoding(self) -> str:
        roles, features = self._tables.roles, self._tables.encoder.features if self._tables.roles.features else ()
        table = (self._tables.encoder.settings() if features else {}) | {"target": roles.targets}
        table |= (
            {"features": None, "inputs": roles.arguments}
            if roles.arguments
            else {"features": roles.images or roles.features}
        )
        if any(each.one_hot for each in features) and all(each.one_hot for each in features if each.categories):
            table["encoding"] = "onehot"
        return json.dumps({"table": {key: each for key, each in table.items() if each}, "texts": roles.texts})

    def texts(self, positions: Positions) -> Texts:
        if self.has_label_maps and not self.masks:
            return [[self._words[row] for row in positions.tolist()]]
        return [[self._texts[name][row] for row in positions.tolist()] for name in self._tables.roles.texts]

    def input_hashes(self, positions: Positions) -> Hashes:
        images = [files.hashes(positions) for files in self._images.values()]
        return combine_inputs([*(hashes[positions] for hashes in self._hashes.values()), *images])

    def unused(self) -> Mapping[str, bool]:
        table, roles = self._cells.table, self._tables.roles
        used = {table.index(name) for name in (*roles.inputs, *filter(table.has, roles.targets))}
        is_guess = bool(roles.texts) and not (self._tables.spec.text and self._tables.spec.text.column)
        return {
            name.strip(): is_guess and holds_prose(table.columns[place])
            for place, name in enumerate(table.names)
            if place not in used and not is_index(table, name)
        }

    def place(self, position: int) -> str:
        return self._cells.table.place(position)

    def column_names(self) -> Sequence[str]:
        return self._tables.table(self._path).names

    def has_column(self, name: str) -> bool:
        return self._tables.table(self._path).has(name)

    def cells(self, name: str) -> NDArray[Any]:
        return self._cells.as_written(name)

    def numbers(self, name: str) -> NDArray[np.float64]:
        return self._cells.numbers(name, "Fix the cell.")

    def column(self, name: str, positions: Positions) -> Sequence[str]:
        names = {str(number): word for number, word in enumerate(self._cells.table.named_classes(name))}
        words = [names.get(word, word) for word in self._cells.words(name).rows()]
        spellings = {fold(word): word for word in distinct(words)}
        return [spellings[fold(words[position])] for position in positions.tolist()]

    def image_shape(self, positions: Positions) -> ImageShape | None:
        return next((files.shape(positions) for files in self._images.values()), None)

    @property
    def _cells(self) -> Cells:
        return self._tables.cells(self._path)

    def _argument(self, features: NDArray[np.float64], columns: str | tuple[str, ...], *, ids: bool) -> Tensor:
        """Whole numbers stay whole for an embedding if they number categories, or with `ids` whatever they are."""
        if not self._tables.roles.arguments:
            values, names = features, self._tables.roles.features
        else:
            names = (columns,) if isinstance(columns, str) else columns
            values = features[:, [place for name in names for place in self._tables.encoder.span(name)]]
        is_whole = (self._whole_numbers if ids else self._numbered_categories).issuperset(names)
        tensor = torch.from_numpy(values.astype(np.int64) if is_whole else values)
        return tensor[:, 0] if isinstance(columns, str) and values.shape[1] == 1 else tensor

    @cached_property
    def _numbered_categories(self) -> frozenset[str]:
        features = self._tables.encoder.features
        categorical = frozenset(each.name for each in features if each.categories)
        return categorical and categorical & self._whole_numbers

    @cached_property
    def _whole_numbers(self) -> frozenset[str]:
        """The features that reach the model as one whole number in every row."""
        encoder = self._tables.encoder
        blocks = (encoder.encode(block) for block in np.array_split(self._features, 1 + len(self) // 4096))
        is_whole = np.all([((block == block.round()) & (abs(block) < 2**53)).all(axis=0) for block in blocks], axis=0)
        ends = np.cumsum([each.width for each in encoder.features]) - 1
        return frozenset(
            each.name for each, end in zip(encoder.features, ends, strict=True) if not each.one_hot and is_whole[end]
        )

    @cached_property
    def main_hashes(self) -> Hashes | None:
        """Of a sentence pair, from the column named as a lone text would be, if there is one."""
        if self.kind == "images":
            return None
        usual = [name for name in self._tables.roles.texts if name_key(name) in USUAL_TEXTS]
        return self._hashes[usual[0]] if usual else combine_inputs([*self._hashes.values()])

    @cached_property
    def _hashes(self) -> dict[str, Hashes]:
        """Of each column of text, and of the features together."""
        hashes = {name: hash_texts(self._texts[name]) for name in self._tables.roles.texts}
        return hashes | {"": self._tables.encoder.hashes(self._features)} if self._tables.roles.features else hashes

    @cached_property
    def _features(self) -> NDArray[np.float64]:
        parsed = self._tables.encoder.parse(self._cells)
        gaps = zip(self._tables.encoder.features, np.isnan(parsed).sum(axis=0).tolist(), strict=True)
        if filled := [(feature, count) for feature, count in gaps if count]:
            counts = listing([f'{count:,} in "{feature.name}"' for feature, count in filled], 5)
            self._tables.messages.note(f"{self.name}: missing cells were filled as the spec says: {counts}.")
        if not self._tables.is_labelled and (lines := self._cells.table.empty_rows):
            text = f"{self.name}: left out {len(lines):,} rows whose cells are all empty, as on line {lines[0]}."
            if all(each.fill is not None for each in self._tables.encoder.features):
                self._tables.messages.doubt(Doubt.ROWS, f"{text} If they are rows to predict, give every row an id.")
            else:
                self._tables.messages.note(text)
        for feature, _ in filled:
            self._check_code_taken_as_missing(feature.name, feature.categories)
        return parsed

    def _check_code_taken_as_missing(self, name: str, categories: Sequence[str]) -> None:
        """Among codes such as EU and AS, NA is likely to be one too."""
        are_codes = categories and all(each.isupper() and 2 <= len(each) <= 5 and each != "NA" for each in categories)
        if are_codes and "NA" in texts(self._cells.table, name).unique().to_pylist():
            self._tables.messages.doubt(
                Doubt.COLUMNS,
                f'{self.name}: "NA" in column "{name}" is read as missing, as pandas reads it. If it is a category '
                'of the model\'s, list it under "categories"; if not, leave those cells empty.',
            )

    @cached_property
    def _texts(self) -> dict[str, list[str]]:
        roles = self._tables.roles
        if self.has_label_maps and not self.masks:
            return {roles.texts[0]: ["\t".join(words) for words in self._words]}
        columns = {name: texts(self._cells.table, name).to_pylist() for name in roles.texts}
        for name, cells in columns.items():
            for position, cell in enumerate(cells):
                if not cell.strip():
                    raise InputError(f'{self.place(position)}: "{name}" is empty. Fill it in, or remove the row.')
        return columns

    @property
    def masks(self) -> Masks | None:
        return self._pictures.masks

    @property
    def exif(self) -> str | None:
        return self._pictures.exif

    @property
    def _images(self) -> dict[str, ImageFiles]:
        return self._pictures.columns

    @cached_property
    def _pictures(self) -> TableImages:
        return TableImages.of(self._cells.table, self._tables.roles, self.is_labelled, self._tables.messages)
