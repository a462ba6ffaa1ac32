"""From a table's cells to a model's input: filling gaps, encoding categories and standardising."""

import json
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.errors import InputError, listing
from ic_tool.core.hashing import Hashes, hash_numbers, hash_texts, hash_words
from ic_tool.data.spec import Scale
from ic_tool.data.tables.cells import Cells, describe_gap
from ic_tool.tasks.labels import fold, spell

NO_CATEGORY, _UNKNOWN_CATEGORY = -1.0, -2.0  # one-hot: all zeros


@dataclass(frozen=True)
class Feature:
    name: str
    categories: tuple[str, ...] = ()  # none for a number
    fill: float | None = None  # what a missing cell becomes: a number, or a place among the categories
    allows_unknown: bool = False
    one_hot: bool = False  # else a category goes in as its place

    @property
    def width(self) -> int:
        return len(self.categories) if self.one_hot else 1

    def parse(self, cells: Cells) -> NDArray[np.float64]:
        """Numbers, or places among the categories; NaN where a cell is missing."""
        if not self.categories:
            return cells.numbers(self.name, 'Fix the cell, or list the column under "categories" in the spec.')
        words = cells.words(self.name, self.categories)
        places = {category_key(word): float(place) for place, word in enumerate(self.categories)} | {"": np.nan}
        unknown = _UNKNOWN_CATEGORY if self.allows_unknown else np.inf
        found = np.array([places.get(category_key(word), unknown) for word in words.distinct])[words.codes]
        if np.isinf(found).any():
            row = int(np.isinf(found).argmax())
            raise InputError(
                f'{cells.table.place(row)}: "{words.distinct[words.codes[row]][:60]}" is not among the categories of '
                f'"{self.name}" ({listing(self.categories)}). Fix the cell, or set "categories" in the spec. '
                'If the model gets a one-hot row of zeros for such a value, set `unknown: zeros` under "table".'
            )
        return found

    def hashes(self, parsed: NDArray[np.float64]) -> Hashes:
        if not self.categories:
            return hash_numbers(parsed)
        texts = [*map(category_key, self.categories), "\0", ""]  # the last two: unknown, and missing
        return hash_texts(texts)[np.nan_to_num(parsed, nan=-1).astype(np.int64)]


@dataclass(frozen=True)
class Encoder:
    features: tuple[Feature, ...]
    scale: Scale | None = None  # of each of the model's inputs

    @property
    def is_number(self) -> list[bool]:
        """For each of the model's inputs."""
        return [not each.categories for each in self.features for _ in range(each.width)]

    def parse(self, cells: Cells) -> NDArray[np.float64]:
        """(rows, features), with a gap only where `encode` can fill it."""
        parsed = np.empty((len(cells.table), len(self.features)))
        for place, feature in enumerate(self.features):
            parsed[:, place] = column = feature.parse(cells)
            if feature.fill is None and (gaps := np.isnan(column)).any():
                example = json.dumps(feature.categories[0]) if feature.categories else 0
                row = int(gaps.argmax())
                gap = describe_gap(cells.table, feature.name, row)
                raise InputError(
                    f'{cells.table.place(row)}: "{feature.name}" {gap}, as in {gaps.sum():,} of {len(gaps):,} rows. '
                    'Say under "table" in the spec what the model was given there: '
                    f"`missing: median`, or `missing: {{{feature.name}: {example}}}`."
                    + (
                        ' If it is a category, list it under "categories".'
                        if feature.categories and gap != "is empty"
                        else ""
                    )
                )
        return parsed

    def hashes(self, parsed: NDArray[np.float64]) -> Hashes:
        columns = [feature.hashes(column) for feature, column in zip(self.features, parsed.T, strict=True)]
        return hash_words(np.stack(columns, axis=1))

    def encode(self, parsed: NDArray[np.float64]) -> NDArray[np.float64]:
        """(rows, features) to (rows, inputs)."""
        inputs = np.where(np.isnan(parsed), [feature.fill or 0.0 for feature in self.features], parsed)
        if any(feature.one_hot for feature in self.features):
            parts = [
                column[:, None] == np.arange(feature.width) if feature.one_hot else column[:, None]
                for feature, column in zip(self.features, inputs.T, strict=True)
            ]
            inputs = np.concatenate(parts, axis=1, dtype=np.float64)
        return inputs if self.scale is None else (inputs - np.array(self.scale.mean)) / np.array(self.scale.std)

    def describe(self) -> dict[str, str]:
        return {key: json.dumps(value, ensure_ascii=False) for key, value in self.settings().items()}

    def settings(self) -> dict[str, object]:
        """Spec keys, with values that repeat this encoding without the training split."""
        fills = {each.name: _shown_fill(each) for each in self.features if each.fill is not None}
        categories = {each.name: each.categories for each in self.features if each.categories}
        settings = {
            "features": [each.name for each in self.features],
            "categories": categories,
            "encoding": "ordinal" if categories and not any(each.one_hot for each in self.features) else None,
            "unknown": "zeros" if any(each.allows_unknown for each in self.features) else None,
            "missing": fills,
            "standardize": self.scale and self.scale.model_dump(),
        }
        return {key: value for key, value in settings.items() if value}

    def span(self, name: str) -> range:
        """The places among the model's inputs that a feature fills."""
        return self._spans[name]

    @cached_property
    def _spans(self) -> dict[str, range]:
        ends = accumulate(each.width for each in self.features)
        return {each.name: range(end - each.width, end) for each, end in zip(self.features, ends, strict=True)}


def category_key(word: str) -> str:
    try:
        return spell(float(word)) if np.isfinite(float(word)) else fold(word)
    except ValueError:
        return fold(word)


def _shown_fill(feature: Feature) -> object:
    if not feature.categories or feature.fill is None:
        return feature.fill
    return None if feature.fill == NO_CATEGORY else feature.categories[int(feature.fill)]
