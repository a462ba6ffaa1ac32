"""A report as it is stored. Files get passed on, so they name no folder of the machine that made them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any, cast

from ic_tool.core.choices import StrEnum
from ic_tool.report.record import Record


def with_base_names(report: Record) -> Record:
    """An output keeps a relative path, by which a pipeline finds it."""
    outputs = report.calibration.outputs if report.calibration else ()
    shorten = base_namer(report.paths, kept=[each for each in outputs if not Path(each).is_absolute()])
    return cast(Record, _in_each_text(shorten, report))


def base_namer(paths: Iterable[Path], kept: Iterable[str] = ()) -> Callable[[str], str]:
    """Paths of one name keep as many folders as tell them apart."""
    distinct = {each for each in paths if each.name}
    short: dict[str, str] = {}
    for depth in range(max((len(each.parts) for each in distinct), default=0), 0, -1):
        ends = Counter(end for end, _ in {(each.parts[-depth:], each.absolute()) for each in distinct})
        short |= {str(each): str(Path(*each.parts[-depth:])) for each in distinct if ends[each.parts[-depth:]] == 1}
    short |= {each: each for each in kept}
    if not short:
        return str
    pattern = re.compile(rf"(?<![\w/\\.-])(?:{'|'.join(map(re.escape, sorted(short, key=len, reverse=True)))})")
    return lambda text: pattern.sub(lambda found: short[found[0]], text)


def _in_each_text(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, str) and not isinstance(value, StrEnum):
        return change(value)
    if isinstance(value, Mapping):
        return {_in_each_text(change, key): _in_each_text(change, each) for key, each in value.items()}
    if type(value) is tuple:
        return tuple(_in_each_text(change, each) for each in value)
    if is_dataclass(value) and not isinstance(value, type):
        own = {each.name: getattr(value, each.name) for each in fields(value) if each.compare}
        return replace(value, **{name: _in_each_text(change, each) for name, each in own.items()})
    return value
