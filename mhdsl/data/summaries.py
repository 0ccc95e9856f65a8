"""Rows that summarise other rows, such as totals and means.

A word alone proves nothing: Total is a company, SD a state and Max a name. So a row is skipped only when its
numbers or its place bear the word out, and one that is doubtful is refused.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from mhdsl.data.columns import Cells, Flags, Floats, Integers, Origin, Wanted, is_empty, quote
from mhdsl.data.numerals import is_number, parse_number
from mhdsl.errors import DataError

ROWS_TRIED = 12  # of those that share a word
# Among fewer rows than this, one may be the sum of the others by chance, as in 1, 2, 3, 6.
FEWEST_SUMMED = 5
COMMONPLACE = 0.1  # numbers that this share of the observations have, such as 0 or 1, count for less

Statistic = Callable[[Floats], Any]
_sd = partial(np.std, ddof=1)


def _standard_error(values: Floats) -> float:
    return float(_sd(values)) / math.sqrt(len(values))


class Kind(NamedTuple):
    labels_data: Literal["seldom", "sometimes", "often"]  # how often an observation has one of its words
    words: str
    statistics: Sequence[Statistic]


KINDS = [
    Kind("seldom", r"(?:grand |sub-? ?)?total[se]?|sum(?:me)?|gesamt|somme|totaal|合[计計]|итого", [np.sum]),
    Kind("seldom", r"mean|avg|mittelwert|moyenne|promedio", [np.mean]),
    Kind("seldom", r"st(?:andar)?d?[. ]*dev(?:iation)?", [_sd, np.std]),
    Kind("seldom", r".+ (?:sub)?total", [np.sum, np.mean]),
    Kind("sometimes", r".+ (?:mean|average)|all|overall", [np.sum, np.mean]),
    Kind("sometimes", r"average", [np.mean]),
    Kind("sometimes", r"median", [np.median]),
    Kind("often", r"(?:total|sum|mean|average) .+|media", [np.sum, np.mean]),
    Kind("often", r"s\.?d|std", [_sd, np.std]),
    Kind("often", r"s\.?e|sem|st(?:andar)?d[. ]*err(?:or)?", [_standard_error]),
    Kind("often", r"var(?:iance)?", [partial(np.var, ddof=1), np.var]),
    Kind("often", r"n|count", [len]),
    Kind("often", r"min(?:imum)?", [np.min]),
    Kind("often", r"max(?:imum)?", [np.max]),
    Kind("often", r"range|iqr|cv|[257][05]%", []),
]
UNNAMED = Kind("often", "", [np.sum, np.mean, _sd])  # what people put below a column with no word beside it
WORD = re.compile(rf"\s*(?:{'|'.join(f'({kind.words})' for kind in KINDS)})[\s.:]*", re.IGNORECASE)


class Fit(IntEnum):
    """How a row's numbers compare with a statistic of other rows."""

    DIFFERS = 0
    MAY_AGREE = 1  # if the other rows were rounded, or with numbers that are commonplace
    AGREES = 2  # but an observation could have had the same numbers
    PROVES = 3


class Summaries:
    def __init__(
        self, origin: Origin, headers: list[str], columns: Mapping[int, Cells], wanted: Wanted
    ) -> None:
        self.origin, self.columns, self.wanted = origin, list(columns.values()), wanted
        numeric = wanted.headers - wanted.labels
        self.measured = [columns[at] for at, header in enumerate(headers) if header.casefold() in numeric]
        self.is_data: Flags = np.ones(len(columns[0].array), dtype=bool)
        self.kinds = np.zeros(len(self.is_data), dtype=np.int8)  # a place in KINDS, from 1; -1 if unnamed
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
            self._judge(np.flatnonzero(self.kinds == kind))
        for row in range(end, len(self.kinds)):
            kind = self.kinds[row]
            if kind > 0 and (below_blank[end : row + 1].any() or not self.is_data[end:row].all()):
                self.is_data[row] = False
            elif kind not in self.kinds[:end]:
                self._judge(np.array([row]), is_last=True)
            elif self.is_data[row] and self._best_fit(row, shortest=2) == Fit.PROVES:
                raise self._doubt(row)
        self._judge_last_by_numbers()
        return np.flatnonzero(~self.is_data).tolist()

    def _mark(self, below_blank: Flags, has_formula: Flags) -> None:
        """A row with no word is suspect if it differs from most: by a formula, a gap or a blank row above."""
        label = next(filter(_holds_labels, self.columns), None)
        is_set_off = np.cumsum(below_blank) == below_blank.sum() if label is None else label.are_empty()
        for sign in has_formula, is_set_off:
            if 2 * np.count_nonzero(sign) < len(sign):
                self.kinds[sign] = -1
        for cells in reversed(self.columns):
            kinds = [self._place(value) for value in cells.distinct or ()]
            if any(kinds):
                found = np.array(kinds, dtype=np.int8)[cells.array]
                self.kinds = np.where(found, found, self.kinds)

    def _place(self, cell: object) -> int:
        word = WORD.fullmatch(cell) if isinstance(cell, str) else None
        return word.lastindex or 0 if word and not self.wanted.states(cell) else 0

    def _judge(self, rows: Integers, is_last: bool = False) -> None:
        """The rows of one kind are all summaries, or all observations."""
        labels_data, is_lone = _kind(self.kinds[rows[0]]).labels_data, len(rows) == 1
        fits = [self._best_fit(row, shortest=2 if is_lone else 1) for row in rows[:ROWS_TRIED]]
        follow_summaries = not self.is_data[rows - 1].any()
        is_borne_out = Fit.PROVES in fits or (labels_data == "seldom" and is_lone)
        if (_most(fits, Fit.AGREES) and is_borne_out) or (_most(fits, Fit.MAY_AGREE) and follow_summaries):
            self.is_data[rows] = False
            return
        fits_too_well = min(fits) >= (Fit.AGREES if labels_data == "often" else Fit.MAY_AGREE)
        # Whatever its numbers, since an average may be weighted. A short table may list levels: None, All.
        is_suspect = labels_data == "seldom" or (labels_data == "sometimes" and rows[0] >= FEWEST_SUMMED)
        if fits_too_well or (is_last and is_suspect) or (labels_data == "seldom" and self._add_up(rows)):
            raise self._doubt(rows[0])
        if labels_data == "seldom" or (labels_data == "sometimes" and is_lone) or _most(fits, Fit.MAY_AGREE):
            place = self.origin.at(rows[0])
            self.notes.append(f"{place}, has {self._word(rows[0])}, but is read as an observation")

    def _judge_last_by_numbers(self) -> None:
        """Whatever its label, which may be in any language."""
        last = len(self.is_data) - 1 - int(np.argmax(self.is_data[::-1]))
        above = self.is_data.copy()
        above[last] = False
        fit = self._fit(last, above, [np.sum, np.mean])
        if fit == Fit.PROVES and np.count_nonzero(above) >= FEWEST_SUMMED:
            raise self._doubt(last, "it is the sum or the mean of the rows above", "move it up a row")

    def _add_up(self, rows: Integers) -> bool:
        """Whether several totals together equal the other rows, in whatever order these are sorted."""
        others = self.is_data & (self.kinds == 0)
        sums = ((np.nansum(column[rows]), np.nansum(column[others])) for column in self._numbers)
        are_fewer = 1 < len(rows) <= np.count_nonzero(others) / 2
        return bool(are_fewer) and any(own != 0 and math.isclose(own, rest) for own, rest in sums)

    def _best_fit(self, row: int, shortest: int) -> Fit:
        statistics = _kind(self.kinds[row]).statistics
        blocks = (block for block in self._blocks(row) if len(block) >= shortest)
        return max((self._fit(row, block, statistics) for block in blocks), default=Fit.DIFFERS)

    def _blocks(self, row: int) -> Iterator[Integers]:
        """What a row might summarise: all the rows to one side of it, or those up to the next word."""
        rows = np.flatnonzero(self.is_data)
        for side in rows[rows < row][::-1], rows[rows > row]:
            yield side
            has_word = self.kinds[side] != 0
            words_passed = np.cumsum(has_word)[~has_word]
            yield side[~has_word][words_passed == words_passed[:1]]
        # Or both sides, as sorting a sheet moves its summaries among the rows.
        if len(wordless := rows[self.kinds[rows] == 0]) >= FEWEST_SUMMED:
            yield wordless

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

    def _fit(self, row: int, block: Integers | Flags, statistics: Sequence[Statistic]) -> Fit:
        """Most of the row's numbers must agree, as a total may stand beside a rate."""
        fits = [_compare(float(column[row]), column[block], statistics) for column in self._numbers]
        telling = [fit for fit in fits if fit is not None]
        if not _most(telling, Fit.MAY_AGREE):
            return Fit.DIFFERS
        fit = Fit.AGREES if _most(telling, Fit.AGREES) else Fit.MAY_AGREE
        others = self.is_data & (self.kinds == 0)
        others[row] = False
        agreeing = [column for column, own in zip(self._numbers, fits, strict=True) if own and own >= fit]
        alike = np.logical_and.reduce([column[others] == column[row] for column in agreeing])
        if np.count_nonzero(alike) > max(1, COMMONPLACE * len(alike)):
            return Fit(fit - 1)
        stands_out = any(_stands_out(column[row], column[block], column[others]) for column in agreeing)
        # A count tells nothing, as a row's own number is one.
        return Fit.PROVES if fit == Fit.AGREES and stands_out and len not in statistics else fit

    def _word(self, row: int) -> str:
        cells = (cells.distinct[cells.array[row]] for cells in self.columns if cells.distinct)
        return next(map(quote, filter(self._place, cells)), "no label")

    def _doubt(self, row: int, cause: str = "", cure: str = "give it another label") -> DataError:
        cause = cause or f"it has {self._word(row)}, and its numbers do not settle it"
        message = f"{self.origin.at(row)}, looks like a row of totals or another summary: {cause}"
        return DataError(message, hint=f"delete it or, if it is an observation, {cure}")


def _kind(place: int) -> Kind:
    return KINDS[place - 1] if place > 0 else UNNAMED


def _most(fits: Sequence[Fit], least: Fit) -> bool:
    return 2 * sum(fit >= least for fit in fits) > len(fits)


def _holds_labels(cells: Cells) -> bool:
    if cells.distinct is None:
        return cells.array.dtype.kind == "M"
    first = cells.distinct[cells.array[0]]
    return not (is_number(first) or is_empty(first))


def _decimals(value: float) -> int:
    return len(np.format_float_positional(float(value)).partition(".")[2])


def _compare(value: float, block: Floats, statistics: Sequence[Statistic]) -> Fit | None:
    """To the digits that the value shows. None if there is no telling, as with the year beside a subtotal."""
    if not np.isfinite(block).all():
        block = block[np.isfinite(block)]
    if not math.isfinite(value) or len(block) == 0 or (len(block) > 1 and (block == value).all()):
        return None
    if len(block) == 1:
        return Fit.AGREES if value == block[0] else Fit.DIFFERS
    rounding = 0.501 * 10.0 ** -_decimals(value)
    with np.errstate(all="ignore"):
        results = [statistic(block) for statistic in statistics]
    if any(math.isclose(value, result, abs_tol=rounding if value % 1 else 0) for result in results):
        return Fit.AGREES
    # The rounding errors of n rows add up to about √n times one, and average out likewise.
    growth = {np.sum: math.sqrt(len(block)), np.mean: 1 / math.sqrt(len(block))}
    slack = [rounding * (1 + 2 * growth.get(statistic, 0)) for statistic in statistics]
    return Fit.MAY_AGREE if (np.abs(np.subtract(results, value)) <= slack).any() else Fit.DIFFERS


def _stands_out(value: float, block: Floats, observed: Floats) -> bool:
    """Whether a value exceeds all that it summarises, or has more decimals than any observation."""
    observed = observed[np.isfinite(observed)]
    is_finer = _decimals(value) > 0 and np.array_equal(observed.round(_decimals(value) - 1), observed)
    return is_finer or not (np.abs(block) >= abs(value)).any()
