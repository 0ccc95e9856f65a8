"""Where the table is in a grid of cells: its header, its rows, and the titles and notes around it."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mhdsl.data.columns import Cells, Column, Origin, Supply, Wanted, counted, encode, quote, some, tidy
from mhdsl.data.numerals import parse_number
from mhdsl.errors import DataError

MAX_TITLE_ROWS = 100
ROWS_COMPARED = 20
SAMPLE_ROWS = 200


class Row(NamedTuple):
    line: int
    cells: list[Any]

    def filled(self) -> list[Any]:
        return [cell for cell in self.cells if not _is_empty(cell)]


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


def _is_empty(cell: object) -> bool:
    return isinstance(cell, str) and not cell.strip()


def _is_number(cell: object) -> bool:
    return any((number := parse_number(cell, mark)) is not None and not math.isnan(number) for mark in ".,")


def _is_comment(row: Row) -> bool:
    return bool(row.cells) and re.match(r"\s*#(\s|#|$)", str(row.cells[0])) is not None


def headers_of(row: Row) -> list[str]:
    headers = [tidy(quote(cell) if isinstance(cell, float) else cell) for cell in row.cells]
    headers[0] = headers[0].removeprefix("# ")  # as NumPy's savetxt writes it
    return headers


def find_header(rows: Sequence[Row], wanted: Wanted) -> Header | None:
    """The row that names most of the wanted columns, and otherwise looks most like a header."""
    kept = [
        (position, row, filled) for position, row in enumerate(rows[:SAMPLE_ROWS]) if (filled := row.filled())
    ]
    candidates = []
    for rank, (position, row, filled) in enumerate(kept[:MAX_TITLE_ROWS]):
        # A number beneath a row that could be its header marks a row of data.
        above = len(kept[rank - 1][2]) if rank else 0
        if above >= max(len(filled) - 1, min(len(filled), 2)) and any(map(_is_number, filled)):
            continue
        surplus = [
            len(below.cells) - len(row.cells) for _, below, _ in kept[rank + 1 : rank + 1 + ROWS_COMPARED]
        ]
        fits = 2 * sum(extra in (0, 1) for extra in surplus) > len(surplus)
        named = len({header.casefold() for header in headers_of(row)} & wanted.keys())
        candidates.append(Header(named, fits, not _is_comment(row), len(filled), -position))
    return max(candidates, default=None)


def title_notes(origin: Origin, above: Sequence[Row], header: Row) -> list[str]:
    titles = sum(bool(row.filled()) for row in above)
    where = f"above the header on {origin.line_word} {header.line}"
    return [f"{origin}: skipped {counted(titles, 'title row')} {where}"] if titles else []


def skipped_notes(origin: Origin, kind: str, lines: Sequence[int]) -> list[str]:
    return (
        [f"{origin}: skipped {counted(len(lines), kind)} ({origin.line_word} {some(lines)})"] if lines else []
    )


def build_table(origin: Origin, headers: list[str], rows: Sequence[Row]) -> Supply:
    """The table whose rows, with any blank ones, comments and footnotes, are `rows`."""
    body, notes = _table_rows(origin, len(headers), rows)
    origin = replace(origin, lines=np.array([row.line for row in body], dtype=np.intp))
    uneven = [row for row in body if len(row.cells) != len(headers)]

    def read(position: int) -> Cells:
        if not body:
            raise DataError(f"{origin} has a header but no rows")
        for row in uneven:
            if len(row.cells) <= position or not all(map(_is_empty, row.cells[len(headers) :])):
                raise uneven_row(origin, row, len(headers))
        if is_total(body[-1]) and sum(map(is_total, body)) == 1:
            raise DataError(
                f"{origin}, {origin.line_word} {body[-1].line}, looks like a row of totals: "
                f"it starts with {quote(body[-1].filled()[0])}",
                hint="delete it or, if it is an observation, move it up a row",
            )
        return Cells(*encode(row.cells[position] for row in body))

    columns = [
        Column(header, origin, partial(read, position)) for position, header in enumerate(headers) if header
    ]
    return Supply(origin, columns, notes)


def uneven_row(origin: Origin, row: Row, width: int) -> DataError:
    return DataError(
        f"{origin}, line {row.line}, has {counted(len(row.cells), 'cell')}, but the header has {width}",
        hint="quote any value that contains the separator, and keep the separators of empty cells",
    )


def is_total(row: Row) -> bool:
    first = next(iter(row.filled()), "")
    return (
        re.fullmatch(r"((grand )?totals?|sum|summe|gesamt|mean|average):?", str(first).strip().lower())
        is not None
    )


def _table_rows(origin: Origin, width: int, rows: Sequence[Row]) -> tuple[list[Row], list[str]]:
    end = _end_of_table(width, rows)
    body, blanks = [], []
    comments = [row.line for row in rows[end:] if row.filled()]
    for row in rows[:end]:
        cells = row.cells
        if len(cells) != width and _is_comment(row):
            comments.append(row.line)
        elif all(map(_is_empty, cells)) and not (width == 1 and cells == [""]):  # pandas' missing value
            blanks.append(row.line)
        else:
            body.append(row)
    blanks = [line for line in blanks if body and body[0].line < line < body[-1].line]
    return body, skipped_notes(origin, "blank row", blanks) + skipped_notes(origin, "note", sorted(comments))


def _end_of_table(width: int, rows: Sequence[Row]) -> int:
    """Footnotes are lone cells of text at the very end, set off from the table by a blank row."""
    end = len(rows)
    for position in reversed(range(len(rows))):
        filled = rows[position].filled()
        if width == 1 or len(filled) > 1 or any(map(_is_number, filled)):
            return end
        if not filled:
            end = position
    return len(rows)
