"""Rows that summarise other rows, such as totals and means.

A word alone proves nothing: Total is a company, SD a state and Max a name. So a row is skipped only when its
numbers or its place bear the word out. One that is doubtful at the end of a table is refused.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from mhdsl.data.columns import Cells, Flags, Floats, Integers, Origin, Wanted, is_empty, quote
from mhdsl.data.numerals import is_number, parse_number
from mhdsl.errors import DataError

ROWS_TRIED = 12  # of those that share a word
# Among fewer rows than this, one may be the sum of the others by chance, as in 1, 2, 3, 6.
FEWEST_SUMMED = 5

Statistic = Callable[[Floats], Any]
_sd = partial(np.std, ddof=1)


class Kind(NamedTuple):
    words: str
    statistics: Sequence[Statistic]
    is_plain: bool = False  # its words are seldom the label of an observation


KINDS = [
    Kind(r"(?:grand |sub-? ?)?total[se]?|sum(?:me)?|gesamt|somme|totaal|合[计計]|итого", [np.sum], True),
    Kind(r"mean|avg|mittelwert|moyenne|promedio", [np.mean], True),
    Kind(r"st(?:andar)?d?[. ]*dev(?:iation)?", [_sd, np.std], True),
    Kind(r"(?:total|sum|mean|average) .+|.+ (?:(?:sub)?total|mean|average)|all|overall", [np.sum, np.mean]),
    Kind(r"average|media", [np.mean]),
    Kind(r"s\.?d|std", [_sd, np.std]),
    Kind(r"s\.?e|sem|st(?:andar)?d[. ]*err(?:or)?", [lambda values: _sd(values) / math.sqrt(len(values))]),
    Kind(r"var(?:iance)?", [partial(np.var, ddof=1), np.var]),
    Kind(r"n|count", [len]),
    Kind(r"median", [np.median]),
    Kind(r"min(?:imum)?", [np.min]),
    Kind(r"max(?:imum)?", [np.max]),
    Kind(r"range|iqr|cv|[257][05]%", []),
]
UNNAMED = Kind("", [np.sum, np.mean, _sd])  # what people put below a column with no word beside it
WORD = re.compile(rf"\s*(?:{'|'.join(f'({kind.words})' for kind in KINDS)})[\s.:]*", re.IGNORECASE)


class Fit(IntEnum):
    """How a row's numbers compare with a statistic of other rows."""

    DIFFERS = 0
    AGREES = 1  # but an observation could have had the same numbers
    PROVES = 2


class Summaries:
    def __init__(
        self, origin: Origin, headers: list[str], columns: Mapping[int, Cells], wanted: Wanted
    ) -> None:
        self.origin, self.columns, self.wanted = origin, list(columns.values()), wanted
        numeric = wanted.headers - wanted.labels
        self.measured = [columns[at] for at, header in enumerate(headers) if header.casefold() in numeric]
        self.is_data: Flags = np.ones(len(columns[0].array), dtype=bool)
        self.kinds = np.zeros(len(self.is_data), dtype=np.intp)  # a place in KINDS, from 1; -1 if unnamed
        self.notes: list[str] = []

    def find(self, below_blank: Flags, has_formula: Flags) -> list[int]:
        """The summary rows, given which rows follow a blank one and which have a formula over a column."""
        self._mark(below_blank, has_formula)
        if self.kinds.all():  # a table of statistics
            return []
        end = len(self.kinds)  # from here on, each row is of a kind of its own
        while (kind := self.kinds[end - 1]) and not (kind in self.kinds[end:] and _kind(kind).statistics):
            end -= 1
        for kind in dict.fromkeys(self.kinds[:end][self.kinds[:end] != 0].tolist()):
            self._judge_within(_kind(kind), np.flatnonzero(self.kinds == kind))
        ordinary = self.kinds[:end][self.is_data[:end]]
        for row in range(end, len(self.kinds)):
            if self.kinds[row] > 0 and (below_blank[end : row + 1].any() or not self.is_data[end:row].all()):
                self.is_data[row] = False
            elif self.is_data[row]:
                self._judge_last(_kind(self.kinds[row]), row, self.kinds[row] in ordinary)
        rows = np.flatnonzero(self.is_data)
        if len(rows) > FEWEST_SUMMED and self._fit(rows[-1], rows[:-1], [np.sum]) == Fit.PROVES:
            raise self._doubt(rows[-1], "it is the sum of the rows above", "move it up a row")
        return np.flatnonzero(~self.is_data).tolist()

    def _mark(self, below_blank: Flags, has_formula: Flags) -> None:
        """A row with no word is suspect if it differs from most: by a formula, a gap or a blank row above."""
        label = next(filter(_holds_labels, self.columns), None)
        last_block = np.cumsum(below_blank) == below_blank.sum()
        for sign in has_formula, last_block if label is None else label.are_empty():
            if sign.mean() < 0.5:
                self.kinds[sign] = -1
        for cells in reversed(self.columns):
            kinds = [self._place(value) for value in cells.distinct or ()]
            if any(kinds):
                found = np.array(kinds)[cells.array]
                self.kinds = np.where(found, found, self.kinds)

    def _place(self, cell: object) -> int:
        word = WORD.fullmatch(cell) if isinstance(cell, str) else None
        return word.lastindex or 0 if word and not self.wanted.states(cell) else 0

    def _judge_within(self, kind: Kind, rows: Integers) -> None:
        """The rows of one kind, some of them above other rows: subtotals, or observations all."""
        fits = [self._best_fit(row, kind, shortest=1 if len(rows) > 1 else 2) for row in rows[:ROWS_TRIED]]
        follows_summaries = not self.is_data[rows - 1].any()
        if _most(fits) and (Fit.PROVES in fits or follows_summaries or (kind.is_plain and len(rows) == 1)):
            self.is_data[rows] = False
        elif len(rows) > 1 and all(fits):
            raise self._doubt(rows[0], f"it has {self._word(rows[0])}, and fits the rows beside it")
        elif kind.is_plain or _most(fits):
            place = self.origin.at(rows[0])
            self.notes.append(f"{place}, has {self._word(rows[0])}, but is read as an observation")

    def _judge_last(self, kind: Kind, row: int, is_also_a_label: bool) -> None:
        fit, is_plain = self._best_fit(row, kind, shortest=2), kind.is_plain and not is_also_a_label
        if (fit == Fit.PROVES and not is_also_a_label) or (fit and is_plain):
            self.is_data[row] = False
        elif is_plain or fit == Fit.PROVES or (fit and not is_also_a_label):
            raise self._doubt(row, f"it has {self._word(row)}, and its numbers do not settle it")

    def _best_fit(self, row: int, kind: Kind, shortest: int) -> Fit:
        blocks = (block for block in self._blocks(row) if len(block) >= shortest)
        return max((self._fit(row, block, kind.statistics) for block in blocks), default=Fit.DIFFERS)

    def _blocks(self, row: int) -> Iterator[Integers]:
        """What a row might summarise: all the rows to one side of it, or those up to the next word."""
        rows = np.flatnonzero(self.is_data)
        for side in rows[rows < row][::-1], rows[rows > row]:
            yield side
            has_word = self.kinds[side] != 0
            words_passed = np.cumsum(has_word)[~has_word]
            yield side[~has_word][words_passed == words_passed[:1]]

    @cached_property
    def _numbers(self) -> list[Floats]:
        """The columns that the model reads as numbers, with NaN for whatever else they hold."""
        mark = self.origin.decimal_mark or "."
        return [
            np.array([parse_number(value, mark) for value in cells.distinct], dtype=float)[cells.array]
            if cells.distinct
            else cells.array
            for cells in self.measured
            if cells.array.dtype.kind != "M"
        ]

    def _fit(self, row: int, block: Integers, statistics: Sequence[Statistic]) -> Fit:
        """Most of the row's numbers must agree, as a total may stand beside a rate."""
        verdicts = [_agrees(float(column[row]), column[block], statistics) for column in self._numbers]
        if not _most([agrees for agrees in verdicts if agrees is not None]):
            return Fit.DIFFERS
        others = self.is_data & (self.kinds == 0)
        others[row] = False
        agreeing = itertools.compress(self._numbers, verdicts)
        is_telling = any(
            _stands_out(float(column[row]), column[block], column[others]) for column in agreeing
        )
        # A count tells nothing, as a row's own number is one.
        return Fit.PROVES if is_telling and len not in statistics else Fit.AGREES

    def _word(self, row: int) -> str:
        cells = (cells.distinct[cells.array[row]] for cells in self.columns if cells.distinct)
        return next(map(quote, filter(self._place, cells)), "no label")

    def _doubt(self, row: int, cause: str, cure: str = "give it another label") -> DataError:
        message = f"{self.origin.at(row)}, looks like a row of totals or another summary: {cause}"
        return DataError(message, hint=f"delete it or, if it is an observation, {cure}")


def _kind(place: int) -> Kind:
    return KINDS[place - 1] if place > 0 else UNNAMED


def _most(fits: Sequence[Fit | bool]) -> bool:
    return 2 * sum(map(bool, fits)) > len(fits)


def _holds_labels(cells: Cells) -> bool:
    if cells.distinct is None:
        return cells.array.dtype.kind == "M"
    first = cells.distinct[cells.array[0]]
    return not (is_number(first) or is_empty(first))


def _decimals(value: float) -> int:
    return len(np.format_float_positional(value).partition(".")[2])


def _agrees(value: float, block: Floats, statistics: Sequence[Statistic]) -> bool | None:
    """To the digits that the value shows. None if there is no telling, as with the year beside a subtotal."""
    block = block[np.isfinite(block)]
    if not math.isfinite(value) or len(block) == 0 or (len(block) > 1 and (block == value).all()):
        return None
    if len(block) == 1:
        return bool(value == block[0])
    rounding = 0.501 * 10.0 ** -_decimals(value) if _decimals(value) else 0
    with np.errstate(all="ignore"):
        return any(math.isclose(value, statistic(block), abs_tol=rounding) for statistic in statistics)


def _stands_out(value: float, block: Floats, observed: Floats) -> bool:
    """Whether a value exceeds all that it summarises, or has more decimals than any observation."""
    observed = observed[np.isfinite(observed)]
    is_finer = _decimals(value) > 0 and np.array_equal(observed.round(_decimals(value) - 1), observed)
    return is_finer or not (np.abs(block) >= abs(value)).any()
