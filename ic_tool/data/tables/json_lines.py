"""JSON Lines: one object on each line."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from ic_tool.core.errors import InputError, first_line
from ic_tool.data.tables.table import DataTable, check_size

_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")


def read_json_lines(path: Path, text: str) -> DataTable:
    decoder, records, lines = json.JSONDecoder(object_pairs_hook=_each_key_once), [], []
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            records.append(_record(decoder, f"{path}, line {number}", line))
            lines.append(number)
    names = tuple(dict.fromkeys(name for record in records for name in record))
    check_size(path, len(records), len(names))
    columns, faults = [], {}
    for place, name in enumerate(names):
        values = [record.get(name) for record in records]
        if (column := _typed(values)) is None:
            # As text, so that a bad cell is refused by its line, and only if it is used.
            cells = [None if value is None else str(value).encode(errors="backslashreplace") for value in values]
            column = pa.array(cells, pa.string())
            if found := next(((row, fault) for row, value in enumerate(values) if (fault := _fault(value))), None):
                faults[place] = found
        columns.append(pa.chunked_array([column]))
    return DataTable(str(path), names, columns, np.array(lines), faults=faults)


def _record(decoder: json.JSONDecoder, place: str, line: str) -> dict[str, object]:
    try:
        record = decoder.decode(line)
    except KeyError as error:
        raise InputError(f'{place}: has the key "{error.args[0]}" twice. Keep one.') from error
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", None) or first_line(error)
        raise InputError(f"{place}: is not valid JSON ({cause}). Write one whole object on each line.") from error
    if not isinstance(record, dict):
        raise InputError(f'{place}: is not a JSON object. Write one on each line, such as {{"x": 1.5, "label": 0}}.')
    return record


def _each_key_once(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(record := dict(pairs)) < len(pairs):
        raise KeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return record


def _typed(values: Sequence[object]) -> pa.Array | None:
    """None where the types are mixed. Objects would take a column for each of their keys."""
    if not any(map(_holds_objects, values)):
        with suppress(pa.ArrowException, OverflowError, ValueError):
            return pa.array(values)
    return None


def _holds_objects(value: object) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and bool(value) and isinstance(value[0], dict))


def _fault(value: object) -> str | None:
    if isinstance(value, dict | list):
        kind = "an object" if isinstance(value, dict) else "a list"
        return f"is {kind}, not one number or text. Give each value a key of its own."
    if isinstance(value, str) and (half := _HALF_A_CHARACTER.search(value)):
        return f"holds \\u{ord(half[0]):x}, which is half of a character. Remove that, or add the other half."
    return None
