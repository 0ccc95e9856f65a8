"""What every reader produces: named columns, read only when a declaration asks for them."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mhdsl.data.dataset import element_name

Floats = NDArray[np.float64]
Integers = NDArray[np.intp]
Flags = NDArray[np.bool_]

LARGEST_EXACT_INTEGER = 2**53
LONGEST_QUOTE = 60  # characters


class Wanted(NamedTuple):
    """What a model asks of a table. Headers are case-folded."""

    headers: Set[str]
    labels: Set[str]  # the headers of columns that hold labels
    stated: Set[str]  # the labels that the model lists

    def states(self, cell: object) -> bool:
        return str(cell).strip() in self.stated


class Row(NamedTuple):
    line: int
    cells: list[Any]

    def filled(self) -> list[Any]:
        return [cell for cell in self.cells if not is_empty(cell)]


@dataclass(frozen=True, eq=False)
class Origin:
    """A file, sheet, frame or mapping, and how its values are written."""

    name: str = ""  # empty for values given in Python
    is_table: bool = False
    lines: Integers | None = None  # each row's number in the file
    line_word: str = "line"
    typed: bool = True  # false if numbers and missing values may be written as text
    decimal_mark: str | None = "."  # None if the file does not settle it
    address: str = ""  # how to ask for this one of a file's several tables

    def __str__(self) -> str:
        return self.name or ("the data frame" if self.is_table else "the mapping")

    def at(self, row: int | None) -> str:
        if row is None or self.lines is None:
            return self.name
        return f"{self.name}, {self.line_word} {self.lines[row]}"

    def cite(self, row: int | None = None) -> str:
        """` (survey.csv, line 6)`, to follow an element's name."""
        return f" ({self.at(row)})" if self.name else ""


@dataclass(frozen=True, eq=False)
class Cells:
    """An array of numbers or dates or, if `distinct` is given, of indices into it. None is missing."""

    array: NDArray[Any]
    distinct: Sequence[object] | None = None
    categorical: bool = False  # `distinct` is in the order of the categories
    ordered: bool = False

    def tolist(self) -> list[Any]:
        values: list[Any] = self.array.ravel().tolist()
        return values if self.distinct is None else [self.distinct[code] for code in values]

    def where(self, test: Callable[[str], object]) -> Flags:
        """Which cells hold text that passes a test."""
        passes = [isinstance(value, str) and bool(test(value)) for value in self.distinct or ()]
        return np.array(passes)[self.array] if any(passes) else np.zeros(self.array.shape, dtype=bool)

    def are_empty(self) -> Flags:
        if self.distinct is None:
            return np.asarray(np.isnan(self.array))
        return np.array(list(map(is_empty, self.distinct)), dtype=bool).take(self.array)


@dataclass(eq=False)
class Column:
    header: str
    origin: Origin
    read: Callable[[], Cells]
    parts: Sequence[Column] | None = None  # the columns of a frame that was given as one value
    keys: Sequence[Column] = ()  # the labels that a value carries; a mapping's have no header

    @cached_property
    def cells(self) -> Cells:
        return self.read()

    def place(self, name: str, flat_index: int) -> str:
        index = index_at(flat_index, self.cells.array.shape)
        return element_name(name, index) + self.origin.cite(index[0] if index else 0)

    def first_place(self, name: str, code: int) -> str:
        """Where `distinct[code]` first occurs."""
        return self.place(name, int(np.argmax(self.cells.array == code)))


@dataclass(eq=False)
class Supply:
    origin: Origin
    columns: list[Column]
    notes: list[str] = field(default_factory=list)


def index_at(flat_index: int | np.intp, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flat_index, shape)))


def encode(values: Iterable[object]) -> tuple[Integers, list[object]]:
    """An index for each value, and the distinct values in order of appearance."""
    seen: dict[object, int] = {}
    codes = np.array([seen.setdefault(value, len(seen)) for value in values], dtype=np.intp)
    return codes, list(seen)


def has_vast(numbers: NDArray[Any]) -> bool:
    """Whether any is so large that a double may have rounded it from an integer."""
    return bool((numbers >= LARGEST_EXACT_INTEGER).any() or (numbers <= -LARGEST_EXACT_INTEGER).any())


def is_empty(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def tidy(header: object) -> str:
    """A header without stray spaces, in the Unicode form that names in a model have."""
    return unicodedata.normalize("NFC", " ".join(str(header).split()))


def quote(value: object) -> str:
    """A value as messages show it."""
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    text = str(value)
    if len(text) > LONGEST_QUOTE:
        text = text[:LONGEST_QUOTE] + "…"
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    return f'"{shown}"' if isinstance(value, str) else shown


def some(items: Sequence[object], limit: int = 8) -> str:
    """The first few of a list, for a message."""
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(quote, items[:limit])) + more
