"""Dates and times. As a number, a date counts days from 1970-01-01; as a label, it is ISO text."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from mhdsl.data.columns import Column, Floats, quote
from mhdsl.data.numerals import parse_number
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
    rf"{YEAR}[-/.年] ?(?P<month>\d\d?|{'|'.join(MONTHS)})[-/.月] ?{DAY}日?",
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
SPELLINGS = [*(WEEKDAY + day + TIME for day in DAYS), *PERIODS]


class Date(NamedTuple):
    days: float
    label: str  # a month, quarter or week stands for its first day, and keeps its spelling


def _parts(value: object) -> dict[str, str] | None:
    """The dates of Python, NumPy and pandas all print in one of the spellings."""
    text = " ".join(str(value).lower().split())
    if len(text) < 6 or not re.search(r"\d\d", text):
        return None
    found = next(filter(None, (re.fullmatch(spelling, text) for spelling in SPELLINGS)), None)
    return None if found is None else {name: part for name, part in found.groupdict().items() if part}


def _date(value: object, parts: dict[str, str] | None, day_first: bool) -> Date | None:
    if parts is None:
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
    except ValueError:
        return None
    moment += timedelta(seconds=float(parts.get("seconds", 0)))
    label = str(moment).removesuffix(" 00:00:00") if day else str(value).strip()
    return Date((moment - EPOCH) / timedelta(days=1), label)


def readings_of(value: object) -> set[Date]:
    """None, one, or two if the day and the month could be either way round."""
    parts = _parts(value)
    return {date for day_first in (True, False) if (date := _date(value, parts, day_first))}


def days_of(labels: Sequence[object]) -> list[float] | None:
    """The labels as numbers of days, if each is plainly a date."""
    days = []
    for label in labels:
        readings = readings_of(label)
        if len(readings) != 1:
            return None
        days.append(readings.pop().days)
    return days


def _is_missing(value: object) -> bool:
    number = parse_number(value)
    return str(value) == "NaT" if number is None else math.isnan(number)


class Calendar:
    """Reads columns of dates, and remembers which of them had the day before the month."""

    def __init__(self, day_first: dict[str, bool], notes: list[str]) -> None:
        self.day_first, self.notes = dict(day_first), notes

    def days(self, name: str, column: Column) -> Floats | None:
        """A column as numbers of days, if it starts with a date."""
        cells = column.cells
        if cells.array.dtype.kind == "M":
            days = (cells.array - np.datetime64(EPOCH)) / np.timedelta64(1, "D")
        elif cells.distinct and (dates := self.dates(name, column, cells.distinct, required=True)):
            days = np.array([date.days if date else math.nan for date in dates])[cells.array]
        else:
            return None
        self.notes.append(f"`{name}` holds dates, which count the days from 1970-01-01")
        return np.asarray(days)

    def dates(
        self, name: str, column: Column, values: Sequence[object], required: bool = False
    ) -> list[Date | None] | None:
        """A date for each distinct value, if all are dates. If `required`, the first commits the others."""
        parts: dict[int, dict[str, str] | None] = {}
        for code, value in enumerate(values):
            if not _is_missing(value):
                parts[code] = _parts(value)
                if parts[code] is None and (len(parts) == 1 or not required):
                    return None
        orders = (True, False) if any(part and "first" in part for part in parts.values()) else (True,)
        readings = {
            order: {code: _date(values[code], parts[code], order) for code in parts} for order in orders
        }
        whole = {order: dates for order, dates in readings.items() if all(dates.values())}

        def cited(code: int) -> str:
            return f"{column.first_place(name, code)} is {quote(values[code])}"

        if not whole:
            wrong = sorted({next(code for code in parts if not dates[code]) for dates in readings.values()})
            if all(readings_of(values[code]) for code in wrong):
                message = f"{cited(wrong[0])} and {cited(wrong[1])}: one has the day first, and one the month"
                raise DataError(message, hint="write every date as year-month-day")
            if required:
                code = next(code for code in wrong if not readings_of(values[code]))
                raise DataError(f"{cited(code)}, which is not a date", hint="write it as year-month-day")
        if not (whole and parts):
            return None
        order = next(iter(whole))
        if len(whole) == 2 and whole[True] != whole[False]:
            if name not in self.day_first:
                code = next(code for code in parts if whole[True][code] != whole[False][code])
                either = " or ".join(sorted(date.label for date in readings_of(values[code])))
                raise DataError(
                    f"{cited(code)}, which may be {either}: no date in the column shows "
                    "whether the day or the month comes first",
                    hint="write the dates as year-month-day, or with the month's name",
                )
            order = self.day_first[name]
            self.notes.append(
                f"the dates of `{name}` are read {'day' if order else 'month'} first, as before"
            )
        elif len(whole) < len(orders):
            self.day_first[name] = order
        if any(part and len(part["year"]) == 2 for part in parts.values()):
            self.notes.append(
                f"the last two digits of each date of `{name}` are read as a year in 1969 to 2068"
            )
        return [whole[order].get(code) for code in range(len(values))]
