"""Reading a column of times, which are only ever compared."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

import numpy as np
from dateutil import parser
from numpy.typing import NDArray

from ic_tool.core.errors import InputError
from ic_tool.data.row_columns import Place

_ISO = "Write dates as 2024-03-31, or 2024-03-31 14:05."
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d{2})(?![\d:])")
_DAYS_FIRST = re.compile(r"[0-3]?\d[0-3]\d(19|20)\d\d"), re.compile(r"[0-3]\d\.(0[1-9]|1[0-2])")
_YEAR_FIRST = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d")
_MONTH_AND_YEAR = re.compile(r"(0?[1-9]|1[0-2])[./-]((?:19|20)\d\d)")


def time_order(name: str, columns: Sequence[NDArray[Any]], place: Place) -> NDArray[np.int64]:
    """Each row's rank, shared by equal times. The columns are read together, so one can settle another's spelling."""
    kinds = {"f" if each.dtype.kind in "fiub" else each.dtype.kind for each in columns}
    cells = np.concatenate(columns if len(kinds) == 1 else [each.astype(str) for each in columns])
    distinct, codes = np.unique(cells, return_inverse=True)

    def place_of(index: int) -> str:
        return f'{place(int((codes == index).argmax()))}: the time "{str(distinct[index])[:60]}" in "{name}"'

    if distinct.dtype.kind not in "fiubMm":
        return _ranks(_read([str(each).strip() for each in distinct], place_of))[codes]
    if not np.isfinite(distinct).all():
        raise InputError(f'{place(int((~np.isfinite(cells)).argmax()))}: the time "{name}" is missing. Fill it in.')
    return np.asarray(codes, dtype=np.int64)


def _read(texts: Sequence[str], place: Place) -> NDArray[Any]:
    if all(months := [_MONTH_AND_YEAR.fullmatch(text) for text in texts]):
        return np.array([12 * int(each[2]) + int(each[1]) for each in months if each])
    _refuse_dates_as_numbers(texts, place)
    for dtype in (np.int64, np.float64):
        with suppress(ValueError, OverflowError):
            if np.isfinite(numbers := np.array(texts).astype(dtype)).all():
                return numbers

    pairs = [_DAY_AND_MONTH.search(text) for text in texts]
    day_first, month_first = ([at for at, each in enumerate(pairs) if each and int(each[part]) > 12] for part in (1, 2))
    if day_first and month_first:
        raise InputError(f'{place(month_first[0])} has the month first, but "{texts[day_first[0]]}" the day. {_ISO}')
    if short := [at for at in day_first if (each := pairs[at]) and len(each[3]) == 2 and "-" in each[0]]:
        raise InputError(f"{place(short[0])} could start with the day or with the year. {_ISO}")
    seconds = _seconds(texts, [bool(each and day_first) for each in pairs], place)
    if any(pairs) and not day_first and not month_first:
        otherwise = _seconds(texts, list(map(bool, pairs)), place)
        if (differs := (_ranks(seconds) != _ranks(otherwise)) & (seconds != otherwise)).any():
            raise InputError(f"{place(int(differs.argmax()))} could have the day or the month first. {_ISO}")
    return seconds


def _refuse_dates_as_numbers(texts: Sequence[str], place: Place) -> None:
    """As numbers, they would be in the order of their days."""
    if "" in texts:
        raise InputError(f"{place(texts.index(''))} is missing. Fill it in.")
    if any(all(map(pattern.fullmatch, texts)) for pattern in _DAYS_FIRST) and not all(
        map(_YEAR_FIRST.fullmatch, texts)
    ):
        raise InputError(f"{place(0)} looks like a date that does not start with its year. {_ISO}")


def _seconds(texts: Sequence[str], day_first: Sequence[bool], place: Place) -> NDArray[np.float64]:
    moments = []
    for index, (text, is_day_first) in enumerate(zip(texts, day_first, strict=True)):
        try:
            moments.append(_moment(text, is_day_first))
        except (ValueError, OverflowError, parser.UnknownTimezoneWarning):
            raise InputError(f"{place(index)} is no number, and no date with a year. {_ISO}") from None
        if (moments[-1].tzinfo is None) != (moments[0].tzinfo is None):
            raise InputError(f'{place(index)} and "{texts[0]}" cannot be compared. Give every time a zone, or none.')
    return np.array([each.replace(tzinfo=each.tzinfo or timezone.utc).timestamp() for each in moments])


def _moment(text: str, day_first: bool) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    with warnings.catch_warnings():
        warnings.simplefilter("error", parser.UnknownTimezoneWarning)
        one, other = (parser.parse(text, dayfirst=day_first, default=datetime(year, 1, 1)) for year in (2000, 2004))
    if one != other:
        raise ValueError("it names no year")
    return one


def _ranks(values: NDArray[Any]) -> NDArray[np.int64]:
    return np.asarray(np.unique(values, return_inverse=True)[1], dtype=np.int64)
