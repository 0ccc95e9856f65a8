"""Columns to numbers: missing values, truth values, decimal commas and thousands separators."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from numbers import Integral, Real

import numpy as np

from mhdsl.data.columns import LARGEST_EXACT_INTEGER, Column, Floats, has_vast, quote
from mhdsl.errors import DataError

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "."})
WORDS: dict[str, float] = {
    **dict.fromkeys(MISSING, math.nan),
    **dict.fromkeys(("inf", "+inf", "infinity", "+infinity"), math.inf),
    **dict.fromkeys(("-inf", "-infinity"), -math.inf),
    "true": 1,
    "false": 0,
}
PLAIN_CHARACTERS = str.maketrans("−－＋．，０１２３４５６７８９", "--+.,0123456789")
MAX_DIGITS = 308
OTHER_MARK = {".": ",", ",": "."}
NUMERALS = {
    mark: re.compile(
        rf"(?P<sign>[+-]?)(?=[{mark}]?[0-9])"
        r"(?P<whole>[0-9]*|[1-9][0-9]{0,2}"
        rf"(?P<gap>[{other} '’\xa0\u202f])[0-9]{{3}}(?:(?P=gap)[0-9]{{3}})*)"
        rf"(?P<rest>(?:[{mark}][0-9]*)?(?:e[+-]?[0-9]+)?)"
    )
    for mark, other in OTHER_MARK.items()
}


def parse_number(value: object, mark: str = ".") -> float | None:
    """The number, NaN if it is missing, or None if it is no number. Integers stay exact."""
    if not isinstance(value, str):
        return _typed_number(value)
    text = value.strip().lower().translate(PLAIN_CHARACTERS)
    if text in WORDS:
        return WORDS[text]
    found = NUMERALS[mark].fullmatch(text)
    if found is None or len(found["whole"]) > MAX_DIGITS:
        return None
    whole = found["sign"] + found["whole"].replace(found["gap"] or " ", "")
    number = float(whole + found["rest"].replace(",", ".")) if found["rest"] else int(whole)
    return number if math.isfinite(number) else None


def _typed_number(value: object) -> float | None:
    if value is None:
        return math.nan
    if isinstance(value, np.timedelta64):  # which NumPy registers as an integer
        return None
    if isinstance(value, Integral | np.bool_):
        return int(value) if abs(int(value)) < 10**MAX_DIGITS else None
    return float(value) if isinstance(value, Real | Decimal) else None


def is_number(value: object) -> bool:
    numbers = (parse_number(value, mark) for mark in ".,")
    return any(number is not None and not math.isnan(number) for number in numbers)


def possible_marks(value: object) -> list[str]:
    """The decimal marks with which it reads as a number or as missing."""
    return [mark for mark in ".," if parse_number(value, mark) is not None]


def _marks_shown(texts: Iterable[str]) -> set[str]:
    """The decimal marks that some value can only be read with: 4.5 and 1,234,567 both show the point."""
    return {marks[0] for marks in map(possible_marks, set(texts)) if len(marks) == 1}


def decimal_mark_of(texts: Iterable[str], default: str | None) -> str | None:
    """The mark that a file's cells agree on: None if they conflict, `default` if none tells."""
    shown = _marks_shown(texts)
    if not shown:
        return default
    return shown.pop() if len(shown) == 1 else None


def parse_all(name: str, column: Column, values: Sequence[object], notes: list[str]) -> list[float]:
    """A number for each of a column's distinct values, all read with one decimal mark."""
    marked = [value for value in values if isinstance(value, str) and ("," in value or "." in value)]
    has_commas = any("," in value for value in marked)
    mark = "."
    if has_commas or column.origin.decimal_mark != "." or any(value.count(".") > 1 for value in marked):
        mark = _choose_mark(name, column, marked)
    numbers = []
    for code, value in enumerate(values):
        number = parse_number(value, mark)
        if number is None:
            raise _not_a_number(name, column.first_place(name, code), value, mark, code == 0)
        numbers.append(number)
    if has_commas and mark != column.origin.decimal_mark:
        meaning = "decimal marks" if mark == "," else "thousands separators"
        notes.append(f"read the commas in `{name}` as {meaning}")
    return numbers


def _choose_mark(name: str, column: Column, marked: list[str]) -> str:
    for value in marked:
        if shown := _marks_shown([value]):
            return shown.pop()
    for value in marked:
        point, comma = parse_number(value), parse_number(value, ",")
        if point is None or comma is None or math.isnan(point):
            continue
        written = "," if "," in value else "."
        if written != column.origin.decimal_mark:
            assert column.cells.distinct is not None
            place = column.first_place(name, list(column.cells.distinct).index(value))
            raise DataError(
                f"{place} is {quote(value)}, which is ambiguous: the `{written}` may be a decimal mark "
                f"or a thousands separator ({' or '.join(map(quote, sorted((point, comma), key=abs)))})",
                hint=f"save the column without thousands separators; for a decimal, write {value.strip()}0",
            )
    return column.origin.decimal_mark or "."


def _not_a_number(name: str, place: str, value: object, mark: str, is_first: bool) -> DataError:
    problem = "which is not a number"
    hint = f"for labels, declare `{name}[N] in J`; for a missing value, leave the cell empty or write NA"
    if parse_number(value, OTHER_MARK[mark]) is not None:
        problem, hint = f"but other values have the decimal mark `{mark}`", "use one decimal mark throughout"
    elif re.fullmatch(r"[+-]?([0-9]{309,}|[0-9.]+[eE]\+?[0-9]+)", str(value)):
        problem, hint = "which is too large", "rescale the column"
    elif re.match(r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]|[0-9]+:[0-9]", str(value)):
        hint = "a column holds dates or numbers, not both; write a duration or a time of day as a number"
    elif re.search(r"^[<>$€£¥]|[0-9]\s*[%€]$|^[0-9.,]+ ?[a-z]+$", str(value)):
        hint = "remove units and signs such as %, $ and <"
    elif re.fullmatch(r"\([0-9.,]+\)|[0-9.,]+-", str(value)):
        hint = "write a negative number with its minus sign first"
    elif re.fullmatch(r"#[A-Z/0]+[!?]", str(value)):
        hint = "this is a spreadsheet's error: correct its formula, or leave the cell empty"
    elif is_first:
        hint += "; delete any row of units below the header"
    return DataError(f"{place} is {quote(value)}, {problem}", hint=hint)


def numbers_of(name: str, column: Column, notes: list[str]) -> Floats:
    """The column as a new float array, with NaN for missing values."""
    cells = column.cells
    if cells.array.dtype.kind == "M":
        raise DataError(f"{column.place(name, 0)} is a date")
    if cells.distinct is None:
        result = cells.array.astype(np.float64, order="C")
        rounded = cells.array.dtype.kind in "iu" and has_vast(result)
    else:
        used = np.bincount(cells.array.ravel(), minlength=len(cells.distinct)) > 0
        values = [value if occurs else None for value, occurs in zip(cells.distinct, used, strict=True)]
        numbers = parse_all(name, column, values, notes)
        result = np.asarray(np.array(numbers, dtype=np.float64)[cells.array])
        rounded = any(isinstance(number, int) and abs(number) >= LARGEST_EXACT_INTEGER for number in numbers)
    if rounded:
        notes.append(
            f"`{name}` has integers of 2^53 or more, which keep about 16 digits; declare ids with `in`"
        )
    return result
