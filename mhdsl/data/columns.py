"""What every reader produces: named columns, read only when a declaration asks for them."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.data.dataset import element_name

Floats = NDArray[np.float64]
Integers = NDArray[np.intp]
# The case-folded headers that a model asks for, each with whether it holds labels.
Wanted = Mapping[str, bool]

LARGEST_EXACT_INTEGER = 2**53


@dataclass(frozen=True, eq=False)
class Origin:
    """A file, sheet, frame or mapping, and how its values are written."""

    name: str = ""  # empty for values given in Python
    is_table: bool = False
    lines: Integers | None = None  # each row's number in the file
    line_word: str = "line"
    typed: bool = True  # false if numbers and missing values may be written as text
    decimal_mark: str | None = "."  # None if the file does not settle it

    def __str__(self) -> str:
        return self.name or ("the data frame" if self.is_table else "the mapping")

    def cite(self, row: int) -> str:
        """` (survey.csv, line 6)`, to follow an element's name."""
        if self.lines is not None:
            return f" ({self.name}, {self.line_word} {self.lines[row]})"
        return f" ({self.name})" if self.name else ""


@dataclass(frozen=True, eq=False)
class Cells:
    """An array of numbers or, if `distinct` is given, of indices into it. None is missing."""

    array: NDArray[Any]
    distinct: Sequence[object] | None = None
    categorical: bool = False  # `distinct` is in the order of the categories
    ordered: bool = False


@dataclass(eq=False)
class Column:
    header: str
    origin: Origin
    read: Callable[[], Cells]
    # The same numbers as `read` would lead to, sooner; it returns None if there is any doubt.
    shortcut: Callable[[], Floats | None] | None = None
    parts: Sequence[Column] | None = None  # the columns of a frame that was given as one value
    key: Column | None = None  # the labels of a value that carries its own

    @cached_property
    def cells(self) -> Cells:
        return self.read()

    def place(self, name: str, flat_index: int) -> str:
        index = tuple(map(int, np.unravel_index(flat_index, self.cells.array.shape)))
        return element_name(name, index) + self.origin.cite(index[0] if index else 0)

    def first_place(self, name: str, code: int) -> str:
        """Where `distinct[code]` first occurs."""
        return self.place(name, int(np.argmax(self.cells.array == code)))


@dataclass(eq=False)
class Supply:
    origin: Origin
    columns: list[Column]
    notes: list[str] = field(default_factory=list)


def encode(values: Iterable[object]) -> tuple[Integers, list[object]]:
    """An index for each value, and the distinct values in order of appearance."""
    seen: dict[object, int] = {}
    codes = np.array([seen.setdefault(value, len(seen)) for value in values], dtype=np.intp)
    return codes, list(seen)


def tidy(header: object) -> str:
    """A header without stray spaces, in the Unicode form that names in a model have."""
    return unicodedata.normalize("NFC", " ".join(str(header).split()))


def quote(value: object) -> str:
    """A value as messages show it."""
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    text = str(value)
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:60]) + "…" * (len(text) > 60)
    return f'"{shown}"' if isinstance(value, str) else shown


def some(items: Sequence[object], limit: int = 8) -> str:
    """The first few of a list, for a message."""
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(quote, items[:limit])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
