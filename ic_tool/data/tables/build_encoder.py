"""Making an encoder. Every statistic comes from the spec or the training split, never from the rows being scored."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.errors import InputError, listing, suggestion
from ic_tool.core.messages import Messages
from ic_tool.data.scales import measure_scale, without_training
from ic_tool.data.spec import Scale, TableSpec
from ic_tool.data.tables.cells import Cells
from ic_tool.data.tables.encoder import NO_CATEGORY, Encoder, Feature, category_key
from ic_tool.tasks.labels import as_number, distinct, fold, name_key

Value = TypeVar("Value")

MOST_CATEGORIES = 10_000
_STATISTICS: Mapping[str, Callable[[NDArray[np.float64]], np.floating]] = {"median": np.median, "mean": np.mean}


@dataclass(frozen=True)
class EncoderBuilder:
    place: str
    spec: TableSpec
    training: Callable[[], Cells] | None
    scored: Callable[[], Cells]  # only to tell numbers from words where there is no training split
    messages: Messages

    def build(self, names: Sequence[str]) -> Encoder:
        categories = self._by_feature("categories", self.spec.categories, names)
        fills: Mapping[str, str | None] = (
            dict.fromkeys(names, self.spec.missing)
            if isinstance(self.spec.missing, str)
            else self._by_feature("missing", self.spec.missing or {}, names)
        )
        lenient = self.spec.unknown == "zeros"
        features = [Feature(name, categories.get(name) or self._categories(name), None, lenient) for name in names]
        numbered = self._numbered(features)
        if lenient and numbered:
            raise InputError(f"{self.place}: `unknown: zeros` needs `encoding: onehot`. Set that, or remove this.")
        features = [replace(each, one_hot=bool(each.categories) and each.name not in numbered) for each in features]
        features = [
            replace(each, fill=self._fill(each, fills[each.name])) if each.name in fills else each for each in features
        ]
        encoder = Encoder(tuple(features))
        return replace(encoder, scale=self._scale(encoder))

    def _numbered(self, features: Sequence[Feature]) -> set[str]:
        """Those whose categories go in as their places. An argument made of categories alone is for an embedding."""
        if "encoding" in self.spec.model_fields_set:
            return {each.name for each in features if self.spec.encoding == "ordinal"}
        categorical, numbered = {each.name for each in features if each.categories}, set()
        for argument, columns in (self.spec.inputs or {}).items():
            if (names := {columns} if isinstance(columns, str) else set(columns)) <= categorical:
                numbered |= names
                self.messages.note(
                    f'"{argument}" gets each category\'s number. For one-hot rows, set `encoding: onehot`.'
                )
        return numbered

    def _by_feature(self, key: str, settings: Mapping[str, Value], names: Sequence[str]) -> dict[str, Value]:
        by_key = {name_key(name): name for name in names}
        for name in settings:
            if name_key(name) not in by_key:
                raise InputError(f'{self.place}: "{name}" under "{key}" is not a feature. {suggestion(name, names)}')
        return {by_key[name_key(name)]: value for name, value in settings.items()}

    def _categories(self, name: str) -> tuple[str, ...]:
        cells = (self.training or self.scored)()
        if stored := cells.table.stored_categories(name):
            return stored
        if cells.is_numeric(name):
            return ()
        rows = cells.words(name).rows()
        words = distinct([word for word in rows if word])
        if len(words) > min(MOST_CATEGORIES, max(50, len(cells.table) // 2)):
            raise InputError(
                f'{cells.table.name}: column "{name}" has {len(words):,} different values, too many for categories. '
                "List the model's inputs with --features; for a text model, pass --text."
            )
        keys = set(map(fold, words))
        for word in words:
            if word[-1] in ".,;" and fold(word[:-1]) in keys:
                raise InputError(
                    f'{cells.table.place([*map(fold, rows)].index(fold(word)))}: "{word}" in column "{name}" looks '
                    f'like a slip for "{word[:-1]}". Fix it, or list both under "categories" in the spec.'
                )
        if self.training is None:
            example = json.dumps(words if len(words) <= 12 else [*words[:3], "..."], ensure_ascii=False)
            error = without_training(
                self.place, f'the categories of "{name}"', f"categories: {{{name}: {example}}}", "in the model's order"
            )
            is_named = self.spec.features or self.spec.inputs
            raise error if is_named else InputError(f'{error}. If "{name}" is no input, name those with --features.')
        return words

    def _fill(self, feature: Feature, setting: str | None) -> float | None:
        if setting in _STATISTICS and setting not in feature.categories:
            return self._usual_value(feature, str(setting))
        if feature.categories:
            keys = [category_key(word) for word in feature.categories]
            if setting is None and feature.one_hot:
                return NO_CATEGORY
            if setting is not None and category_key(setting) in keys:
                return float(keys.index(category_key(setting)))
        elif setting is not None and np.isfinite(number := as_number(setting)):
            return number
        expected = f"one of its categories ({listing(feature.categories)})" if feature.categories else "a number"
        raise InputError(
            f'{self.place}: "missing" gives "{feature.name}" the value {setting}. Give {expected}, or median.'
        )

    def _usual_value(self, feature: Feature, statistic: str) -> float | None:
        """For categories, which have no median, the commonest."""
        if self.training is None:
            if np.isnan(feature.parse(self.scored())).any():
                raise without_training(
                    self.place, f'the {statistic} of "{feature.name}"', f"missing: {{{feature.name}: VALUE}}"
                )
            return None
        values = feature.parse(self.training())
        values = values[values >= 0 if feature.categories else ~np.isnan(values)]
        if not len(values):
            raise InputError(
                f'{self.training().table.name}: column "{feature.name}" is empty. Remove it from "features".'
            )
        return float(
            np.bincount(values.astype(np.int64)).argmax() if feature.categories else _STATISTICS[statistic](values)
        )

    def _scale(self, encoder: Encoder) -> Scale | None:
        setting, is_number = self.spec.standardize, np.array(encoder.is_number)
        if setting is False or (setting is True and not is_number.any()):
            return None
        if setting is True:
            if self.training is None:
                raise without_training(
                    self.place, "the mean and std to standardize by", "standardize: {mean: [...], std: [...]}"
                )
            numbers = Encoder(tuple(each for each in encoder.features if not each.categories))
            setting = measure_scale(self.place, numbers.encode(numbers.parse(self.training())))
        if len(setting.mean) == len(is_number):
            return setting
        if len(setting.mean) != is_number.sum():
            raise InputError(
                f'{self.place}: "standardize" has {len(setting.mean)} values. Give one for each of the '
                f"{is_number.sum()} numeric features, or for each of the model's {len(is_number)} inputs."
            )
        mean, std = np.zeros(len(is_number)), np.ones(len(is_number))
        mean[is_number], std[is_number] = setting.mean, setting.std
        return Scale(mean=tuple(mean.tolist()), std=tuple(std.tolist()))
