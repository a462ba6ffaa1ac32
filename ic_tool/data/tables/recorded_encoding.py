"""A table is read as the model's calibration read its own, in whatever the spec and the flags leave open."""

import json
from collections.abc import Callable
from typing import Any

from ic_tool.core.errors import listing
from ic_tool.core.messages import Doubt
from ic_tool.data.spec import Spec, TableSpec, TextSpec
from ic_tool.data.tables.table_set import TableSet
from ic_tool.tasks.labels import name_key

_BY_COLUMN = ("categories", "missing")
_STEPS = (*_BY_COLUMN, "standardize")


def as_recorded(spec: Spec, encoding: str, opened: Callable[[Spec], TableSet]) -> TableSet:
    """`encoding` is as in Source."""
    stored = json.loads(encoding)
    own, texts = TableSpec.model_validate(stored["table"]), tuple(stored["texts"])
    keys: dict[str, Any] = {name: getattr(own, name) for name in own.model_fields_set}
    recorded, stated = own.features or own.input_columns, spec.table.features or spec.table.input_columns
    if spec.text and spec.text.column and not stated:
        keys, recorded, stated = {"target": own.target}, (), ()
    if stated and len(stated) == len(recorded):  # they may be the same columns under other names
        names = dict(zip(recorded, stated, strict=True))
        keys |= {key: {names[old]: each for old, each in keys[key].items()} for key in _BY_COLUMN if key in keys}
    for key in (key for key in _BY_COLUMN if key in keys and isinstance(getattr(spec.table, key), dict)):
        given = getattr(spec.table, key)
        kept = {name: each for name, each in keys[key].items() if name_key(name) not in map(name_key, given)}
        spec = spec.model_copy(update={"table": spec.table.model_copy(update={key: kept | given})})
    keys = {key: each for key, each in keys.items() if not _is_stated(spec, key)}
    has_texts = texts and not spec.table.features and not (spec.text and spec.text.column)
    text = (spec.text or TextSpec()).model_copy(update={"column": texts}) if has_texts else spec.text

    def with_keys(keys: dict[str, Any]) -> TableSet:
        return opened(spec.model_copy(update={"table": spec.table.model_copy(update=keys), "text": text}))

    tables = with_keys(keys)
    if "target" in keys and tables.is_labelled and not tables.has_all(keys["target"]):
        tables = with_keys(keys := {key: each for key, each in keys.items() if key != "target"})
    say, has_steps = tables.messages, any(key in keys for key in _STEPS)
    is_needed = not (tables.is_labelled or tables.model.scores)
    if (stated and len(stated) != len(recorded)) or not (stated or is_needed or tables.has_all((*recorded, *texts))):
        if has_steps or is_needed:
            say.doubt(
                Doubt.COLUMNS,
                f"{tables.place}: its inputs are not those that the model was calibrated with "
                f"({listing([*recorded, *texts])}), so they are not encoded as those were. Give it those columns.",
            )
        return opened(spec)
    old, new = ([*map(name_key, each)] for each in (recorded, stated))
    if any(name in old and old[place] != name for place, name in enumerate(new)):
        say.doubt(
            Doubt.COLUMNS,
            f"{tables.place}: the features are given as {listing(stated)}, but the model was calibrated with "
            f"{listing(recorded)}, in that order. Leave them out, and it gets those.",
        )
    if has_steps or (recorded and not stated):
        say.note(f"{tables.place}: its columns are chosen and encoded as in the model's calibration.")
    return tables


def _is_stated(spec: Spec, key: str) -> bool:
    if key in ("features", "inputs"):
        return bool(spec.table.features or spec.table.inputs)
    if key == "target":
        return bool(spec.table.target or (spec.text and spec.text.target))
    return key in spec.table.model_fields_set
