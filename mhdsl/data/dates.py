"""Dates and times. As a number, a date counts days from 1970-01-01; as a label, it is ISO text."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mhdsl.data.columns import Column, Floats, quote
from mhdsl.data.numerals import parse_number, possible_marks
from mhdsl.errors import DataError

EPOCH = datetime(1970, 1, 1)
NAMES = "january february march april may june july august september october november december"
MONTHS = {name[:end]: number for number, name in enumerate(NAMES.split(), 1) for end in (3, 4, None)}

YEAR, SHORT_YEAR = r"(?P<year>[12]\d{3})", r"(?P<year>[12]\d{3}|\d\d)"
DAY, NAME = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", rf"(?P<month>{'|'.join(MONTHS)})\.?"
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<seconds>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
TIME = rf"(?:(?:t|:|,? (?:at )?){CLOCK} ?(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?)?"
DAYS = [
    rf"(?P<year>[1-9]\d\d\d)[-/.年] ?(?P<month>\d\d?|{'|'.join(MONTHS)})[-/.月] ?{DAY}日?",
    rf"(?P<first>\d\d?)(?P<gap>[-/.]) ?(?P<second>\d\d?)(?P=gap) ?{YEAR}",
    r"(?P<first>\d\d?)/(?P<second>\d\d?)/(?P<year>\d\d)",
    r"(?P<first>\d\d)(?P<gap>[-.])(?P<second>\d\d)(?P=gap)(?P<year>\d\d)",  # but 1.2.10 is a version
    rf"{DAY}(?:[-/. ]*| of ){NAME}[-/, ]*{SHORT_YEAR}",
    rf"{NAME}[-/ ]{DAY}[-/, ]+{SHORT_YEAR}",
]
PERIODS = [
    rf"{YEAR}(?:[-/]|m(?=\d))(?P<month>\d\d?)",
    rf"(?P<month>\d\d?)[-/]{YEAR}",
    rf"{NAME}[-/, ]*{YEAR}",
    rf"{YEAR}[-/ ]?{NAME}",
    rf"{YEAR}[-/ ]?q(?P<quarter>[1-4])",
    rf"q(?P<quarter>[1-4])[-/ ]{YEAR}",
    rf"{YEAR}-?w(?P<week>\d\d?)",
]
SPELLINGS = [*(WEEKDAY + day + TIME for day in DAYS), *PERIODS, rf"{WEEKDAY}{NAME} {DAY}{TIME} {YEAR}"]

Parts = dict[str, str]  # the groups of a spelling


class Date(NamedTuple):
    days: float
    label: str  # a month, quarter or week stands for its first day, and keeps its spelling


Reading = dict[int, Date | None]  # of a column's distinct values, by their codes


def _parts(value: object) -> Parts:
    """Empty if it is no date. The dates of Python, NumPy and pandas all print in one of the spellings."""
    text = " ".join(str(value).lower().split())
    if not re.search(r"\d{4}|\d\D+\d\d", text):  # spares most columns the time to compile the spellings
        return {}
    found = next(filter(None, (re.fullmatch(spelling, text) for spelling in SPELLINGS)), None)
    return {} if found is None else {name: part for name, part in found.groupdict().items() if part}


def _date(value: object, parts: Parts, day_first: bool) -> Date | None:
    if not parts:
        return None
    day, month = parts.get("day"), parts.get("month", "1")
    if "first" in parts:
        day, month = (parts["first"], parts["second"]) if day_first else (parts["second"], parts["first"])
    year, hour = int(parts["year"]), int(parts.get("hour", 0))
    if year < 100:
        year += 1900 if year >= 69 else 2000  # as POSIX has it
    if "half" in parts:
        hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
    number = 3 * int(parts["quarter"]) - 2 if "quarter" in parts else MONTHS.get(month) or int(month)
    try:
        moment = datetime(year, number, int(day or 1), hour, int(parts.get("minute", 0)))
        if "week" in parts:
            moment = datetime.fromisocalendar(year, int(parts["week"]), 1)
        if parts.get("zone", "z")[0] in "+-":
            moment -= datetime.fromisoformat(f"2000-01-01 00:00{parts['zone']}").utcoffset() or timedelta()
        moment += timedelta(seconds=float(parts.get("seconds", 0)))
    except (ValueError, OverflowError):
        return None
    label = str(moment).removesuffix(" 00:00:00") if day else str(value).strip()
    return Date((moment - EPOCH) / timedelta(days=1), label)


def readings_of(value: object) -> set[Date]:
    """None, one, or two if the day and the month could be either way round."""
    parts = _parts(value)
    orders = (True, False) if "first" in parts else (True,)
    return {date for day_first in orders if (date := _date(value, parts, day_first))}


def days_of(labels: Sequence[object]) -> list[float] | None:
    """The labels as numbers of days, if each is plainly a date."""
    days = []
    for label in labels:
        readings = readings_of(label)
        if len(readings) != 1:
            return None
        days.append(readings.pop().days)
    return days


def as_dates(days: Floats) -> NDArray[np.datetime64]:
    """To the day if all are whole days, and otherwise to the second."""
    unit, each = ("s", 86_400) if np.any(days % 1 > 0) else ("D", 1)
    return np.round(days * each).astype(f"datetime64[{unit}]")


def is_value(cell: object) -> bool:
    """Whether a cell could be in a column of numbers."""
    return bool(possible_marks(cell) or readings_of(cell))


def _is_missing(value: object) -> bool:
    number = parse_number(value)
    return str(value) == "NaT" if number is None else math.isnan(number)


class Calendar:
    """Reads columns of dates, and remembers which of them had the day before the month."""

    def __init__(self, day_first: dict[str, bool], notes: list[str]) -> None:
        self.day_first, self.notes = dict(day_first), notes
        self.dated: set[str] = set()

    def days(self, name: str, column: Column) -> Floats | None:
        """A column as numbers of days, if it starts with a date."""
        cells = column.cells
        if cells.array.dtype.kind == "M":
            days = (cells.array - np.datetime64(EPOCH)) / np.timedelta64(1, "D")
        elif cells.distinct and (dates := self.dates(name, column, cells.distinct, required=True)):
            days = np.array([date.days if date else math.nan for date in dates])[cells.array]
        else:
            return None
        self.dated.add(name)
        self.notes.append(f"`{name}` holds dates, which count the days from 1970-01-01")
        return np.asarray(days)

    def dates(
        self, name: str, column: Column, values: Sequence[object], required: bool = False
    ) -> list[Date | None] | None:
        """A date for each distinct value, if all are dates. If `required`, the first commits the others."""
        spelt: dict[int, Parts] = {}
        for code, value in enumerate(values):
            if not _is_missing(value):
                spelt[code] = _parts(value)
                if not spelt[code] and (len(spelt) == 1 or not required):
                    return None
        orders = (True, False) if any("first" in parts for parts in spelt.values()) else (True,)
        readings = {first: {at: _date(values[at], spelt[at], first) for at in spelt} for first in orders}
        wrong = [code for code in spelt if not any(dates[code] for dates in readings.values())]
        if not spelt or (wrong and not required):
            return None
        try:
            if wrong:
                raise _Doubt(wrong[0], "which is not a date")
            dates = readings[self._is_day_first(name, readings, values)]
            _check_plain(spelt, values)
        except _Doubt as doubt:
            code, problem = doubt.args
            message = f"{column.first_place(name, code)} is {quote(values[code])}, {problem}"
            raise DataError(message, hint="write each date in full as year-month-day: 2026-01-31") from None
        if any(len(parts["year"]) == 2 for parts in spelt.values()):
            self.notes.append(f"the years of two digits in `{name}` are read as 1969 to 2068")
        return [dates.get(code) for code in range(len(values))]

    def _is_day_first(self, name: str, readings: dict[bool, Reading], values: Sequence[object]) -> bool:
        if readings[True] == readings.get(False, readings[True]):
            return True
        misfits = {first: [at for at in dates if not dates[at]] for first, dates in readings.items()}
        if all(misfits.values()):
            earlier, later = sorted(codes[0] for codes in misfits.values())
            raise _Doubt(later, f"but {quote(values[earlier])} has the day and the month the other way round")
        if any(misfits.values()):
            self.day_first[name] = not misfits[True]
        elif name in self.day_first:
            first = "day" if self.day_first[name] else "month"
            self.notes.append(f"the dates of `{name}` are read {first} first, as before")
        else:
            code = next(code for code, date in readings[True].items() if date != readings[False][code])
            raise _Doubt(code, "and no date in the column shows whether the day or the month is first")
        return self.day_first[name]


class _Doubt(Exception):
    """The code of a value that cannot be read with confidence, and the reason."""


def _check_plain(spelt: dict[int, Parts], values: Sequence[object]) -> None:
    """A column of valid dates may still be misread."""
    numeric = [code for code, parts in spelt.items() if "first" in parts]
    typed = [parts for code, parts in spelt.items() if not isinstance(values[code], str)]
    if numeric and typed and all(int(parts.get("day", 1)) <= 12 for parts in typed):
        raise _Doubt(numeric[0], "which is text among dates whose days and months may have been swapped")
    short = [spelt[code] for code in numeric if len(spelt[code]["year"]) == 2]
    if short and all(int(parts["second"]) <= 12 and 1 <= int(parts["year"]) <= 31 for parts in short):
        firsts, lasts = ([int(parts[end]) for parts in short] for end in ("first", "year"))
        if np.ptp(firsts) < np.ptp(lasts):
            raise _Doubt(numeric[0], "which may start with its year")
    timed = [code for code, parts in spelt.items() if "hour" in parts]
    local = [code for code in timed if "zone" not in spelt[code]]
    if 0 < len(local) < len(timed):
        raise _Doubt(local[0], "which has no time zone, though other times have")
