"""The order of a column of times. One that could be read in two orders is refused."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ic_tool.core.errors import InputError
from ic_tool.data.dates import Day, are_evenly_spaced, days_in, full_year, is_day, moment, named_months, periods
from ic_tool.data.row_columns import Place, distinct_cells
from ic_tool.tasks.labels import NO_WORD

Ranks = NDArray[np.int64]

_ISO = "Write dates as 2024-03-31, or 2024-03-31 14:05."
_Y, _YY, _M, _D = r"(?P<y>(19|20)\d\d)", r"(?P<y>\d\d)", r"(?P<m>0[1-9]|1[0-2])", r"(?P<d>[0-3]\d)"
_CLOCK = r"(?P<t>(\d{4}|\d{6})?)"
_YEAR_FIRST = re.compile(rf"{_Y}{_M}({_D}\d*)?")
# Dates that pass for numbers, and as those would be out of order.
_WITH_YEARS = (
    *(f"{start}{year}" for start in (_D + _M, _M + _D) for year in (_YY, _Y + _CLOCK)),
    _M + _Y,
    _YY + _M + _D,
)
_SHORT = (_M + _YY, _D + _M, rf"{_D}\.{_M}")
_YEAR_AND_PART = re.compile(r"((?:19|20)\d\d)\.([1-9]|[1-4]\d|5[0-3])")  # a month or a week, or else a fraction
_MONTH_DOT_YEAR = re.compile(r"(\d\d?)\.((?:19|20)\d\d?)")  # as a number, 3.2020 has lost its last zero
_MOST_YEARS = 40  # beyond that, two digits at the end are a counter's
_NUMBERS_SAMPLED = 200
_EPOCH, _TICK = datetime(1970, 1, 1, tzinfo=timezone.utc), timedelta(microseconds=1)


def time_order(name: str, columns: Sequence[NDArray[Any]], place: Place) -> Ranks:
    """Each row's rank, shared by equal times. The columns are read together, so one can settle another's spelling."""
    kinds = {"f" if each.dtype.kind in "fiub" else each.dtype.kind for each in columns}
    cells = np.concatenate(columns if len(kinds) == 1 else [_as_text(each) for each in columns])
    distinct, codes = distinct_cells(cells)

    def place_of(index: int) -> str:
        return f'{place(int((codes == index).argmax()))}: the time "{str(distinct[index])[:60]}" in "{name}"'

    if distinct.dtype.kind not in "fiubMm":
        return _read([str(each).strip() for each in distinct], place_of)[codes]
    if not np.isfinite(distinct).all():
        raise InputError(f'{place(int((~np.isfinite(cells)).argmax()))}: the time "{name}" is missing. Fill it in.')
    if distinct.dtype.kind in "fiu":
        sample = _as_text(distinct[:: 1 + len(distinct) // _NUMBERS_SAMPLED]).tolist()
        if _packed_dates(sample) or any(all(map(each.fullmatch, sample)) for each in (_YEAR_AND_PART, _MONTH_DOT_YEAR)):
            return _read(_as_text(distinct).tolist(), place_of)[codes]
    return np.asarray(codes, dtype=np.int64)


def _as_text(cells: NDArray[Any]) -> NDArray[Any]:
    texts = map(str, cells)
    return np.array([each.removesuffix(".0") for each in texts] if cells.dtype.kind == "f" else [*texts], dtype=object)


def _read(texts: Sequence[str], place: Place) -> Ranks:
    for zone in (None, "UTC"):  # ISO 8601, with a zone in all cells or in none, needs no loop over the cells
        with suppress(pa.ArrowException, UnicodeError):
            return _ranks(pa.array(texts, pa.string()).cast(pa.timestamp("ns", zone)).to_numpy())
    if missing := [index for index, text in enumerate(texts) if text.lower() in (*NO_WORD, "nat", "none")]:
        raise InputError(f"{place(missing[0])} is missing. Fill it in.")
    if all(months := [_MONTH_DOT_YEAR.fullmatch(text) for text in texts]):
        texts = [f"{each[1]}.{each[2]:0<4}" for each in months if each]
    if found := periods(texts):
        return _ranks(found)
    if readings := named_months(texts):
        orders = {meaning: _ranks([_as_number(day) for day in days]) for meaning, days in readings.items()}
        if (index := _first_difference(orders)) is not None and _even_reading(readings) != "year":
            raise InputError(f"{place(index)} could be a month of a year, or a day of a month. {_ISO}")
        return orders["year"]
    numbers = _of_numbers(texts, place)
    return _of_dates(texts, place) if numbers is None else numbers


def _of_numbers(texts: Sequence[str], place: Place) -> Ranks | None:
    if any(re.fullmatch(r"-?\d+,(\d{1,2}|\d{4,})", text) for text in texts):  # so it is no thousands mark
        texts = [text.replace(",", ".") for text in texts]
    order = None
    for kind, dtype in ((float, np.float64), (int, np.int64)):
        with suppress(ValueError, OverflowError):
            if np.isfinite(numbers := np.array([*map(kind, texts)], dtype=dtype)).all():
                order = _ranks(numbers)
    if order is None:
        return None
    if all(parts := [_YEAR_AND_PART.fullmatch(text) for text in texts]):
        by_part = _ranks([100 * int(each[1]) + int(each[2]) for each in parts if each])
        if {len(text) for text in texts} == {6, 7} and any(text.endswith("0") for text in texts):
            return by_part  # no fraction is written as .10 beside .9
        if (index := _first_difference({"fraction": order, "part": by_part})) is not None:
            raise InputError(f"{place(index)} could be a year with its month or week, or with a fraction. {_ISO}")
    for by_date in _packed_dates(texts):
        if (index := _first_difference({"number": order, "date": _ranks(by_date)})) is not None:
            raise InputError(
                f"{place(index)} looks like a date that does not start with its year in full, so the order is unclear. "
                f"{_ISO} If these are plain numbers, count them from 0."
            )
    return order


def _packed_dates(texts: Sequence[str]) -> list[list[int]]:
    """For each way in which all are dates, numbers in their order."""
    if all(map(_YEAR_FIRST.fullmatch, texts)):
        return []
    readings, is_padded = [], any(text.startswith("0") or "." in text for text in texts)
    for pattern in map(re.compile, (*_WITH_YEARS, *(_SHORT if is_padded else ()))):
        days, clocks = [], []
        for text in texts:
            lost_zero = f"0{text}".zfill(6) if pattern.pattern in _WITH_YEARS else text  # as a number does
            match = pattern.fullmatch(text) or pattern.fullmatch(lost_zero)
            parts = match.groupdict() if match else {}
            day = full_year(parts.get("y", "00")), int(parts.get("m", 0)), int(parts.get("d", 1))
            if not is_day(day):
                break
            days.append(day)
            clocks.append(int(parts.get("t") or 0))
        else:
            if max(days)[0] - min(days)[0] <= _MOST_YEARS or _Y in pattern.pattern:
                readings.append([10**6 * _as_number(day) + clock for day, clock in zip(days, clocks, strict=True)])
    return readings


def _of_dates(texts: Sequence[str], place: Place) -> Ranks:
    found = [days_in(text) for text in texts]
    moments = _moments(texts, [each[1] if each else text for text, each in zip(texts, found, strict=True)], place)
    unclear = {index: each[0] for index, each in enumerate(found) if each}
    firsts = _common_readings(unclear, texts, place)
    readings = {first: [days[first] for days in unclear.values()] for first in firsts}
    orders = {}
    for first in firsts:
        dated = (each.replace(*unclear[at][first]) if at in unclear else each for at, each in enumerate(moments))
        orders[first] = _ranks([(each - _EPOCH) // _TICK for each in dated])
    if even := _even_reading(readings):
        return orders[even]
    if (index := _first_difference(orders, [*unclear])) is not None:
        raise InputError(f"{place(index)} could have the {' or the '.join(firsts)} first. {_ISO}")
    return orders[firsts[0]]


def _common_readings(unclear: Mapping[int, Mapping[str, Day]], texts: Sequence[str], place: Place) -> list[str]:
    """What can come first in all of these dates."""
    firsts, witness = ["day", "month", "year"], 0
    for index, days in unclear.items():
        if not days:
            raise InputError(f"{place(index)} is no day of the calendar. {_ISO}")
        if not (left := [first for first in firsts if first in days]):
            raise InputError(
                f'{place(index)} has the {" or the ".join(days)} first, but "{texts[witness]}" the '
                f"{' or the '.join(firsts)}. {_ISO}"
            )
        firsts, witness = left, witness if left == firsts else index
    return firsts if unclear else firsts[:1]


def _moments(texts: Sequence[str], plain: Sequence[str], place: Place) -> list[datetime]:
    moments, first_clock = [], None
    for index, text in enumerate(plain):
        try:
            time, clock = moment(text)
        except (ValueError, OverflowError):
            raise InputError(f"{place(index)} is no number, and no date with a year. {_ISO}") from None
        if clock != (first_clock := clock if first_clock is None else first_clock):
            raise InputError(
                f'{place(index)} and "{texts[0]}" cannot be compared. Give every time its zone as an offset, such as '
                "+01:00, or give none a zone."
            )
        moments.append(time)
    return moments


def _even_reading(readings: Mapping[str, Sequence[Day]]) -> str | None:
    even = [name for name, days in readings.items() if are_evenly_spaced(days)]
    return even[0] if len(even) == 1 else None


def _first_difference(orders: Mapping[str, Ranks], among: Sequence[int] = ()) -> int | None:
    first, *others = orders.values()
    differs = np.any([first != each for each in others] or [np.zeros(len(first), dtype=bool)], axis=0)
    if not differs.any():
        return None
    return next((index for index in among if differs[index]), int(differs.argmax()))


def _as_number(day: Day) -> int:
    return 10_000 * day[0] + 100 * day[1] + day[2]


def _ranks(values: Sequence[int] | NDArray[Any]) -> Ranks:
    return np.asarray(np.unique(values, return_inverse=True)[1], dtype=np.int64)
