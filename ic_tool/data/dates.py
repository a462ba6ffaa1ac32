"""Dates and times of day, as people write them. Where a column has several readings, each is given."""

import calendar
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, timedelta, timezone
from functools import lru_cache
from itertools import pairwise

from dateutil import parser

_DATES = (
    re.compile(r"(?<![\d:./+-])(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d{2})(?![\d:])"),
    re.compile(r"^(\d{1,2}) (\d{1,2}) (\d{4}|\d{2})(?![\d:])"),
    re.compile(r"^(\d\d)(\d\d)(\d\d)(?!\d)"),
)
_ORDERS = {"day": (2, 1, 0), "month": (2, 0, 1), "year": (0, 1, 2)}  # by what is first: where year, month and day are
_PERIODS = (
    re.compile(r"(?P<year>\d{4}|\d\d)[ /-]?(?P<unit>[QHMW])(?P<part>\d{1,2})(-(?P<day>[1-7]))?", re.IGNORECASE),
    re.compile(r"(?P<unit>[QHMW])(?P<part>\d{1,2})[ /'-]+(?P<year>\d{4}|\d\d)", re.IGNORECASE),
    re.compile(r"(?P<part>\d)(?P<unit>[QH])[ /'-]?(?P<year>\d{4}|\d\d)", re.IGNORECASE),
    re.compile(r"(?P<part>0?[1-9]|1[0-2])(?P<unit>)[./-](?P<year>(19|20)\d\d)"),
)
_PERIODS_A_YEAR = {"H": 2, "Q": 4, "M": 12, "": 12, "W": 53}
_MONTH_AND_NUMBER = re.compile(r"([^\W\d]+)\.?[ /'-]*(\d\d)|(\d\d)[ /-]*([^\W\d]+)")
_PLACE = re.compile(r"[ \[]([A-Z][a-z]+/[\w/+-]+)\]?$")  # Europe/Paris
_SUMMER_TIMES = {
    **{f"{zone}DT": f"{zone}ST" for zone in ("A", "E", "C", "M", "P", "AK", "AE", "AC", "NZ")},
    **{"BST": "GMT", "WEST": "WET", "CEST": "CET", "EEST": "EET", "MESZ": "MEZ"},
}
_FEWEST_STEPS = 3

Day = tuple[int, int, int]  # year, month, day


def full_year(digits: str) -> int:
    """Two digits are a year from 1950 to 2049."""
    return int(digits) + (0 if len(digits) > 2 else 2000 if int(digits) < 50 else 1900)


def is_day(day: Day) -> bool:
    return 1 <= day[1] <= 12 and 1 <= day[0] <= 9999 and 1 <= day[2] <= calendar.monthrange(day[0], day[1])[1]


def periods(texts: Sequence[str]) -> list[int] | None:
    """Numbers in the order of 2023Q1, H2 2023, 2023-W05 or 03/2023, if all are periods of one length."""
    found, units = [], set()
    for text in texts:
        if not (match := next(filter(None, (pattern.fullmatch(text) for pattern in _PERIODS)), None)):
            return None
        units.add(count := _PERIODS_A_YEAR[match["unit"].upper()])
        if len(units) > 1 or not 0 <= int(match["part"]) <= count:
            return None
        found.append(1000 * full_year(match["year"]) + 10 * int(match["part"]) + int(match.groupdict().get("day") or 0))
    return found


def named_months(texts: Sequence[str]) -> dict[str, list[Day]] | None:
    """Mar-23 by what its number is, a "year" or a "day", if all are written so."""
    months, pairs = parser.parserinfo(), []
    for text in texts:
        match = _MONTH_AND_NUMBER.fullmatch(text)
        if not match or not (month := months.month(match[1] or match[4])):
            return None
        pairs.append((month, match[2] or match[3]))
    days = [(2000, month, int(number)) for month, number in pairs]
    years = {"year": [(full_year(number), month, 1) for month, number in pairs]}
    return years | {"day": days} if all(map(is_day, days)) else years


def days_in(text: str) -> tuple[Mapping[str, Day], str] | None:
    """What a date such as 01/02/03 can be, by what comes first in it; and the text with another date in its place."""
    if not (match := next(filter(None, (pattern.search(text) for pattern in _DATES)), None)):
        return None
    return _days(match.groups()), f"{text[: match.start()]}2000-01-01{text[match.end() :]}"


@lru_cache(maxsize=2**16)
def _days(parts: Sequence[str]) -> Mapping[str, Day]:
    days = {
        first: (full_year(parts[year]), int(parts[month]), int(parts[day]))
        for first, (year, month, day) in _ORDERS.items()
        if len(parts[year]) > 1
    }
    return {first: day for first, day in days.items() if is_day(day)}


def are_evenly_spaced(days: Sequence[Day]) -> bool:
    """As days, weeks, working days or months with none left out. Dates that are misread are scattered."""
    dates = [date(*day) for day in sorted({*days})]
    steps: Sequence[Callable[[date, date], object]] = (
        lambda one, other: other - one,
        lambda one, other: (other - one).days - 2 * (one.weekday() == 4 and other.weekday() == 0),
        lambda one, other: (12 * (other.year - one.year) + other.month - one.month, _day_of(other) - _day_of(one)),
    )
    return len(dates) > _FEWEST_STEPS and any(len({step(*pair) for pair in pairwise(dates)}) == 1 for step in steps)


def _day_of(day: date) -> int:
    """0 for the last of a month."""
    return day.day % calendar.monthrange(day.year, day.month)[1]


@lru_cache(maxsize=2**16)
def moment(text: str) -> tuple[datetime, str]:
    """A time, and the clock that it is on: "" for none, "UTC", or a zone's name. Raises ValueError.

    A name such as CST means several zones, so it compares only with itself and with its own summer time.
    """
    clock = place[1] if (place := _PLACE.search(text)) else ""

    def zone(name: str | None, offset: int | None) -> timezone:
        nonlocal clock
        clock = "UTC" if offset is not None else _SUMMER_TIMES.get(name or "", name or clock).replace("GMT", "UTC")
        return timezone(timedelta(seconds=3600 * (name in _SUMMER_TIMES) if offset is None else offset))

    # People and JavaScript mean GMT+1 as an hour ahead. dateutil, like POSIX, would take it as an hour behind.
    plain = re.sub(r"(?:GMT|UTC) ?(?=[-+]\d)|(?<=\d) ?\([^()]*\)$", "", _PLACE.sub("", text))
    one, other = (parser.parse(plain, default=datetime(year, 1, 1), tzinfos=zone) for year in (2000, 2004))
    if one != other:
        raise ValueError("it names no year")
    return one.replace(tzinfo=one.tzinfo or timezone.utc), clock
