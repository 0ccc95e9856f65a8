"""Where the table is in a grid of cells: its header, its rows, and the titles and notes around them."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from mhdsl.data.columns import (
    Cells,
    Column,
    Integers,
    Origin,
    Row,
    Supply,
    Wanted,
    is_empty,
    quote,
    some,
    tidy,
)
from mhdsl.data.numerals import is_number
from mhdsl.data.summaries import Summaries
from mhdsl.errors import DataError, counted

MAX_TITLE_ROWS = 100
ROWS_COMPARED = 20
SAMPLE_ROWS = 200

COMMENT = r"#(\s|#|$)"
# The start of a row that is no observation; of one that is none if it has no other cell; and of a footnote.
REMARK = re.compile(rf"\s*({COMMENT}|//|```|(sources?|(foot)?notes?|quelle|n\.?b\.?)[ \d]*:)", re.IGNORECASE)
MARKED = re.compile(rf"\s*[#*†‡©]|{REMARK.pattern}", re.IGNORECASE)
SENTENCE = re.compile(r"(\S+\s+){4}\S|.*: |.* .*[a-z]{4}\.$|[(\[]\w[)\]] ")
HASH = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # not a spreadsheet's error


class Body(Protocol):
    """The rows below a header."""

    lines: Integers  # each row's number in the file
    uneven: list[int]  # the rows that have more or fewer cells than the header
    columns: dict[int, Cells]  # of the other rows, at the positions in `columns_to_read`

    def row(self, index: int) -> Row: ...

    def as_written(self, position: int) -> Cells:
        """Any column, with its text left as text."""

    def without(self, rows: Sequence[int]) -> Body:
        """The other rows, none of them uneven."""


class Header(NamedTuple):
    """A candidate for the header row. The greatest is the best."""

    wanted_names: int
    fits_rows_below: bool
    is_not_comment: bool
    names: int
    earliness: int

    @property
    def position(self) -> int:
        return -self.earliness


def headers_of(row: Row) -> list[str]:
    headers = [tidy(quote(cell) if isinstance(cell, float) else cell) for cell in row.cells]
    headers[0] = headers[0].removeprefix("# ")  # as NumPy's savetxt writes it
    return headers


def find_header(rows: Sequence[Row], wanted: Wanted) -> Header | None:
    """The row that names most of the wanted columns, and otherwise looks most like a header."""
    positions = [position for position, row in enumerate(rows[:SAMPLE_ROWS]) if row.filled()]
    candidates = []
    filled: list[object] = []
    for rank, position in enumerate(positions[:MAX_TITLE_ROWS], 1):
        row, above = rows[position], filled
        filled = row.filled()
        # A number beneath a row that could be its header marks a row of data.
        if len(above) >= max(len(filled) - 1, min(len(filled), 2)) and any(map(is_number, filled)):
            continue
        surplus = [len(rows[at].cells) - len(row.cells) for at in positions[rank : rank + ROWS_COMPARED]]
        fits = 2 * sum(extra in (0, 1) for extra in surplus) > len(surplus)
        named = len({header.casefold() for header in headers_of(row)} & wanted.headers)
        is_comment = re.match(rf"\s*{COMMENT}", str(row.cells[0]))
        candidates.append(Header(named, fits, not is_comment, len(filled), -position))
    return max(candidates, default=None)


def title_notes(origin: Origin, above: Sequence[Row], header: Row) -> list[str]:
    titles = sum(bool(row.filled()) for row in above)
    where = f"above the header on {origin.line_word} {header.line}"
    return [f"{origin}: skipped {counted(titles, 'title row')} {where}"] if titles else []


def columns_to_read(headers: Sequence[str], wanted: Wanted) -> list[int]:
    """The wanted ones, and those at the edges, where a row says that it is a total."""
    edges = (0, 1, 2, len(headers) - 1)
    return [at for at, header in enumerate(headers) if at in edges or header.casefold() in wanted.headers]


def build_table(
    origin: Origin, headers: list[str], body: Body, wanted: Wanted, formulas: Collection[int] = ()
) -> Supply:
    """The observations among some rows. `formulas` are the lines known to compute over a column."""
    notes: list[str] = []
    if wanted.headers & {header.casefold() for header in headers}:
        body = _observations(origin, headers, body, wanted, formulas, notes)
    origin = replace(origin, lines=body.lines)

    def cells(position: int) -> Cells:
        is_wanted = headers[position].casefold() in wanted.headers
        return body.columns[position] if is_wanted else body.as_written(position)

    columns = [Column(header, origin, partial(cells, at)) for at, header in enumerate(headers) if header]
    return Supply(origin, columns, notes)


def _observations(
    origin: Origin,
    headers: list[str],
    body: Body,
    wanted: Wanted,
    formulas: Collection[int],
    notes: list[str],
) -> Body:
    lines = body.lines
    blanks, remarks = _blanks_and_remarks(replace(origin, lines=lines), len(headers), body, wanted)
    if len(blanks) + len(remarks) == len(lines):
        raise DataError(f"{origin} has a header but no rows")
    body = body.without(blanks + remarks)
    search = Summaries(replace(origin, lines=body.lines), headers, body.columns, wanted)
    summaries = search.find(np.isin(body.lines, lines[blanks] + 1), np.isin(body.lines, list(formulas)))
    notes += search.notes
    kept = body.without(summaries)
    within = [row for row in blanks if kept.lines[0] < lines[row] < kept.lines[-1]]
    skipped = {"blank row": lines[within], "note": lines[remarks], "summary row": body.lines[summaries]}
    for kind, found in skipped.items():
        if len(found):
            where = f"{origin.line_word} {some(found.tolist())}"
            notes.append(f"{origin}: skipped {counted(len(found), kind)} ({where})")
    return kept


def _blanks_and_remarks(
    origin: Origin, width: int, body: Body, wanted: Wanted
) -> tuple[list[int], list[int]]:
    """Only the rows that their columns give reason to suspect are looked at one by one."""
    first = body.columns[0]
    is_bare = np.logical_and.reduce([cells.are_empty() for cells in body.columns.values()])
    is_marked = first.where(MARKED.match)
    is_even = np.ones(len(body.lines), dtype=bool)
    is_even[body.uneven] = False
    is_suspect = ~is_even
    is_suspect[is_even] = is_bare | is_marked
    blanks, remarks, hashed = [], set(_footnotes(width, body)), []
    for index in np.flatnonzero(is_suspect).tolist():
        row = body.row(index)
        if not row.filled():
            if width > 1 or row.cells != [""]:  # as pandas writes a missing value
                blanks.append(index)
        elif not wanted.states(start := str(row.cells[0])):
            is_alone = len(row.filled()) == 1 < width or len(row.cells) != width
            if REMARK.match(start) or (is_alone and MARKED.match(start)):
                remarks.add(index)
            elif HASH.match(start):
                hashed.append(index)
    # Where most rows start with a hash, as #1 and #ff0000 do, it is part of a label.
    if hashed and 2 * len(hashed) < len(body.lines) - len(blanks) - len(remarks):
        if first.where(lambda text: not (is_number(text) or is_empty(text)))[~is_marked].any():
            raise DataError(
                f"{origin.at(hashed[0])}, starts with {quote(body.row(hashed[0]).cells[0])}, "
                "which may be a label or a row that is commented out",
                hint="for a comment, put a space after the `#`; for a label, remove the `#`",
            )
        remarks.update(hashed)
    return blanks, sorted(remarks)


def _footnotes(width: int, body: Body) -> list[int]:
    """Lone cells of text at the very end, if they are set off by a blank row or are sentences."""
    found: list[int] = []
    waiting: list[int] = []
    for index in reversed(range(len(body.lines) if width > 1 else 0)):
        filled = body.row(index).filled()
        if len(filled) > 1 or any(is_number(cell) or not isinstance(cell, str) for cell in filled):
            return found
        if filled:
            waiting.append(index)
        if not filled or SENTENCE.match(filled[0]):
            found += waiting
            waiting = []
    return []
