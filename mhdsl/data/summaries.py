"""Rows that summarise other rows, such as totals and means.

A word alone proves nothing: Total is a company, SD a state and Max a name. So a row is skipped only when its
numbers or its place bear the word out. One that is doubtful at the end of a table is refused.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from mhdsl.data.columns import Cells, Flags, Floats, Integers, Origin, Wanted, quote
from mhdsl.data.numerals import is_number, parse_number
from mhdsl.errors import DataError

ROWS_TRIED = 12  # of those that share a word, or that end the table
# Among fewer rows than this, one may be the sum of the others by chance, as in 1, 2, 3, 6.
FEWEST_SUMMED = 5

Statistic = Callable[[Floats], Any]
_sd = partial(np.std, ddof=1)


class Kind(NamedTuple):
    words: str
    statistics: Sequence[Statistic]
    is_plain: bool = False  # its words are seldom the label of an observation


KINDS = [
    Kind(
        r"(?:grand |sub-? ?)?total[se]?|sum(?:me)?|(?:ins)?gesamt|somme|totaal|合[计計]|итого", [np.sum], True
    ),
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
WORD = re.compile(rf"\s*(?:{'|'.join(f'({kind.words})' for kind in KINDS)})[\s.:]*", re.IGNORECASE)


class Fit(IntEnum):
    """How a row's numbers compare with a statistic of other rows."""

    DIFFERS = 0
    AGREES = 1  # but an observation could have had the same numbers
    PROVES = 2


class Summaries:
    def __init__(
        self,
        origin: Origin,
        headers: list[str],
        columns: Mapping[int, Cells],
        wanted: Wanted,
        notes: list[str],
    ) -> None:
        self.origin, self.columns, self.wanted, self.notes = origin, columns, wanted, notes
        numeric = wanted.headers - wanted.labels
        self.measured = [columns[at] for at, header in enumerate(headers) if header.casefold() in numeric]
        self.is_data: Flags = np.ones(len(columns[0].array), dtype=bool)
        self.kinds = np.zeros(len(self.is_data), dtype=np.intp)  # each row's place in KINDS, from 1
        for cells in reversed(list(columns.values())):
            kinds = [self._kind(value) for value in cells.distinct or ()]
            if any(kinds):
                found = np.array(kinds)[cells.array]
                self.kinds = np.where(found, found, self.kinds)

    def find(self, blanks: Collection[int], formulas: Collection[int]) -> list[int]:
        """The summary rows, given the lines that are blank and those that hold a formula over a column."""
        assert self.origin.lines is not None
        below_blank = np.isin(self.origin.lines - 1, list(blanks))
        end = int(np.max(np.flatnonzero(self.kinds == 0), initial=-1)) + 1  # from here, every row has a word
        for kind in dict.fromkeys(self.kinds[:end][self.kinds[:end] > 0].tolist()):
            self._judge_within(KINDS[kind - 1], np.flatnonzero(self.kinds == kind))
        ordinary = set(self.kinds[:end][self.is_data[:end]].tolist())
        for row in range(max(end, len(self.kinds) - ROWS_TRIED), len(self.kinds)) if end else ():
            is_apart = below_blank[end : row + 1].any() or not self.is_data[end : row + 1].all()
            if is_apart:
                self.is_data[row] = False
            else:
                self._judge_last(KINDS[self.kinds[row] - 1], row, self.kinds[row] in ordinary)
        self._judge_unnamed(below_blank, np.isin(self.origin.lines, list(formulas)))
        return np.flatnonzero(~self.is_data).tolist()

    def _kind(self, cell: object) -> int:
        word = WORD.fullmatch(cell) if isinstance(cell, str) else None
        return word.lastindex or 0 if word and not self.wanted.states(cell) else 0

    def _judge_within(self, kind: Kind, rows: Integers) -> None:
        """The rows that share a word, some of them above other rows: subtotals, or observations all."""
        fits = [self._best_fit(row, kind, shortest=1 if len(rows) > 1 else 2) for row in rows[:ROWS_TRIED]]
        is_placed = len(rows) > 1 or not self.is_data[rows[0] - 1]
        if _most(fits) and (kind.is_plain or (is_placed and Fit.PROVES in fits)):
            self.is_data[rows] = False
        elif kind.is_plain:
            self.notes.append(
                f"{self.origin.at(rows[0])}, has {self._word(rows[0])}, but is read as an observation: "
                "its numbers do not summarise other rows"
            )

    def _judge_last(self, kind: Kind, row: int, is_also_a_label: bool) -> None:
        fit, is_plain = self._best_fit(row, kind, shortest=2), kind.is_plain and not is_also_a_label
        if (fit == Fit.PROVES and not is_also_a_label) or (fit and is_plain):
            self.is_data[row] = False
        elif is_plain or fit == Fit.PROVES or (fit and not is_also_a_label):
            raise self._doubt(row, f"it has {self._word(row)}, but its numbers do not settle it", "reword it")

    def _best_fit(self, row: int, kind: Kind, shortest: int) -> Fit:
        blocks = (block for block in self._blocks(row) if len(block) >= shortest)
        return max((self._fit(row, block, kind.statistics) for block in blocks), default=Fit.DIFFERS)

    def _judge_unnamed(self, below_blank: Flags, has_formula: Flags) -> None:
        """The last rows, if they lack a label that the others have, or are set apart among bare numbers."""
        rows = np.flatnonzero(self.is_data)
        labels = [cells for cells in self.columns.values() if _holds_labels(cells, rows[0])]
        lacks = (cells.are_empty()[rows] for cells in labels)
        signs = [has_formula[rows], *(empty for empty in lacks if (empty[:-1] <= empty[1:]).all())]
        start = min(int(np.max(np.flatnonzero(~sign), initial=0)) + 1 for sign in signs)
        if not labels:
            start = min([start, *np.flatnonzero(below_blank[rows])[-1:].clip(3)])
        above, last = rows[:start], rows[start:]
        fits = [self._fit(row, above, [np.sum, np.mean, _sd]) for row in last[:ROWS_TRIED]]
        if len(above) > 1 and _most(fits):
            if Fit.PROVES not in fits and not has_formula[last].all():
                raise self._doubt(last[0], "it has no label, and fits the rows above", "move it up a row")
            self.is_data[last] = False
        elif len(rows) > FEWEST_SUMMED and self._fit(rows[-1], rows[:-1], [np.sum]) == Fit.PROVES:
            raise self._doubt(rows[-1], "it is the sum of the rows above", "move it up a row")

    def _blocks(self, row: int) -> Iterator[Integers]:
        """What a row might summarise: all the rows to one side of it, or those up to the next word."""
        rows = np.flatnonzero(self.is_data)
        for side in rows[rows < row][::-1], rows[rows > row]:
            yield side
            has_word = self.kinds[side] > 0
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
        """At least half of the row's numbers must agree: totals may stand beside a year or a rate."""
        fits = [_compare(float(column[row]), column[block], statistics) for column in self._numbers]
        known = [fit for fit in fits if fit is not None]
        return max(known) if known and 2 * np.count_nonzero(known) >= len(known) else Fit.DIFFERS

    def _word(self, row: int) -> str:
        cells = (cells.distinct[cells.array[row]] for cells in self.columns.values() if cells.distinct)
        return quote(next(filter(self._kind, cells)))

    def _doubt(self, row: int, cause: str, cure: str) -> DataError:
        message = f"{self.origin.at(row)}, looks like a row of totals or another summary: {cause}"
        return DataError(message, hint=f"delete it or, if it is an observation, {cure}")


def _most(fits: Sequence[Fit]) -> bool:
    return 2 * sum(fit > Fit.DIFFERS for fit in fits) > len(fits)


def _holds_labels(cells: Cells, first_row: int) -> bool:
    if cells.distinct is None:
        return cells.array.dtype.kind == "M"
    return not is_number(cells.distinct[cells.array[first_row]])


def _compare(value: float, block: Floats, statistics: Sequence[Statistic]) -> Fit | None:
    """None if there is nothing to compare."""
    block = block[np.isfinite(block)]
    if not math.isfinite(value) or len(block) == 0:
        return None
    if len(block) == 1:
        return Fit.AGREES if value == block[0] else Fit.DIFFERS
    decimals = len(np.format_float_positional(value).partition(".")[2])
    rounding = 0.5 * 10.0**-decimals if decimals else 0
    with np.errstate(all="ignore"):
        if not any(math.isclose(value, statistic(block), abs_tol=rounding) for statistic in statistics):
            return Fit.DIFFERS
        is_finer = decimals > 0 and np.array_equal(block.round(decimals - 1), block)
    return Fit.PROVES if is_finer or not block.min() <= value <= block.max() else Fit.AGREES
