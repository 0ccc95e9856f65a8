"""CSV, TSV and their relatives, as spreadsheets, R and pandas write them.

The first lines show the separator and the header. Arrow reads the rows below it.
"""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from mhdsl.data import layout
from mhdsl.data.columns import Cells, Integers, Origin, Row, Supply, Wanted, has_vast
from mhdsl.data.numerals import MISSING, decimal_mark_of
from mhdsl.data.objects import arrow_cells
from mhdsl.errors import DataError, counted

SEPARATORS = (",", ";", "\t", "|", " ")  # in order of preference
MAX_CELL_CHARACTERS = 10_000_000
BLOCK_BYTES = 2**20  # that Arrow takes at a time; larger ones are slower
TEXT = pa.dictionary(pa.int32(), pa.string())
NULLS = sorted({"NaN", *MISSING, *map(str.upper, MISSING), *map(str.title, MISSING)})


def read_delimited(path: str, content: bytes, wanted: Wanted) -> Supply:
    if b"\r" in content:  # old Macs write one, and Python's csv on Windows may write two
        content = content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    usual_limit = csv.field_size_limit(MAX_CELL_CHARACTERS)
    try:
        return _read(path, content, wanted)
    except (csv.Error, pa.ArrowInvalid) as error:
        raise DataError(f"cannot read {path} as a table: {error}", hint='look for a `"` left open') from None
    finally:
        csv.field_size_limit(usual_limit)


def _read(path: str, content: bytes, wanted: Wanted) -> Supply:
    head = [line.decode() for line in itertools.islice(io.BytesIO(content), layout.SAMPLE_ROWS)]
    separator, sample, position = _choose_separator(path, head, wanted)
    header, below = sample[position], [row for row in sample[position + 1 :] if row.filled()]
    headers = layout.headers_of(header)
    if separator == " " and headers[0] == "#":
        del headers[0]
    if _has_row_names(head, separator, len(headers), below):
        headers.insert(0, "")
    elif separator == "," and len(headers) == 1:
        separator = ";"  # one column, in which a comma can only be part of a value
        below = [row for row in _split(head, separator) if row.line > header.line and row.cells]
    mark = _decimal_mark(separator, len(headers), below)
    origin = Origin(path, is_table=True, typed=False, decimal_mark=mark)
    first_line = header.line + 1 + "".join(header.cells).count("\n")
    start = len("".join(head[: first_line - 1]).encode())
    dialect = _Dialect(origin, separator, headers, wanted)
    content = dialect.trimmed(content[start:])
    if below and all(row.cells[len(headers) :] == [""] for row in below):  # a separator ends each row
        content = content.replace(f"{separator}\n".encode(), b"\n")
    body = _Text(dialect, content, first_line)
    supply = layout.build_table(origin, headers, body, wanted)
    supply.notes[:0] = [*layout.title_notes(origin, sample[:position], header), *body.joined_rows()]
    return supply


def _split(lines: Sequence[str], separator: str) -> Iterator[Row]:
    stripped = (line.strip() + "\n" if separator == " " or line.isspace() else line for line in lines)
    reader = csv.reader(stripped, delimiter=separator, skipinitialspace=True)
    line = 1
    for cells in reader:
        yield Row(line, cells)
        line = 1 + reader.line_num


def _choose_separator(path: str, head: list[str], wanted: Wanted) -> tuple[str, list[Row], int]:
    """The separator that gives the best header, the first rows, and the header's place among them."""
    choices = []
    for separator in SEPARATORS:
        if separator == "," or any(separator in line for line in head):
            sample = list(_split(head, separator))
            header = layout.find_header(sample, wanted)
            # Any heading of several words splits at spaces, so they need more evidence than the others.
            if header and (separator != " " or header.fits_rows_below or not header.is_not_comment):
                splits = header.names > 1 and separator != " "
                choices.append(((*header[:2], splits, *header[2:]), separator, sample, header.position))
    if not choices:
        raise DataError(f"{path} is empty", hint="a table needs a row of column names, then its rows")
    return max(choices, key=lambda choice: choice[0])[1:]


def _has_row_names(head: list[str], separator: str, width: int, rows: list[Row]) -> bool:
    """R's `write.table` starts each row with a name that has no header."""
    if not rows or any(len(row.cells) != width + 1 for row in rows):
        return False
    if not any(row.cells[-1].strip() for row in rows) or len({row.cells[0] for row in rows}) < len(rows):
        return False
    # Without quotes, the extra comma might as well be a decimal one.
    return separator != "," or all(head[row.line - 1].startswith('"') for row in rows)


def _decimal_mark(separator: str, width: int, rows: list[Row]) -> str | None:
    if separator == ",":
        return "."
    # Semicolons separate cells where a point may separate thousands.
    default = None if separator == ";" and width > 1 else "."
    return decimal_mark_of((cell for row in rows for cell in row.cells), default)


@dataclass(frozen=True)
class _Dialect:
    origin: Origin
    separator: str
    headers: list[str]
    wanted: Wanted

    def trimmed(self, content: bytes) -> bytes:
        """Without the spaces that would hide an opening quote, or pass for empty cells."""
        # A pattern that starts with a fixed character is several times as quick to find.
        padding = r" (?:[ \n]|(?<=\n ))" if self.separator == " " else f' "(?<=[{self.separator}] ")'
        if content.startswith(b" ") or re.search(padding.encode(), content):
            spaces = rf'("[^"]*")|(?<![^{self.separator}\n]) +| +(?=\n|\Z)'
            content = re.sub(spaces.encode(), rb"\1", content)
        return content if content.endswith(b"\n") else content + b"\n"

    def read(
        self, content: bytes, block: int, as_text: Sequence[int] = ()
    ) -> tuple[dict[int, Cells], list[int], int]:
        """The columns of the rows that fit the header, the rows that do not, and the count of both."""
        uneven: list[int] = []

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            uneven.append(row.number - 1)
            return "skip"

        labels = [at for at, header in enumerate(self.headers) if header.casefold() in self.wanted.labels]
        positions = sorted({*layout.columns_to_read(self.headers, self.wanted), *as_text})
        names = [str(position) for position in range(len(self.headers))]
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            # Rows are numbered only on one thread.
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=block),
            arrow_csv.ParseOptions(
                delimiter=self.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(
                include_columns=[names[position] for position in positions],
                column_types={names[position]: TEXT for position in (*labels, *as_text)},
                auto_dict_encode=True,
                auto_dict_max_cardinality=2**31 - 1,
                null_values=NULLS,
                true_values=[],
                decimal_point=self.origin.decimal_mark or "\1",  # with no mark settled, only whole numbers
                check_utf8=False,
            ),
        )
        found = {at: arrow_cells(self.headers[at], table[names[at]], keep_order=True) for at in positions}
        # Arrow rounds long integers and overflows without a word, so these are read as they are written.
        doubles = {at: cells.array for at, cells in found.items() if cells.array.dtype == float}
        if vast := [at for at, numbers in doubles.items() if has_vast(numbers)]:
            return self.read(content, block, [*as_text, *vast])
        columns = {position: Cells(cells.array, cells.distinct) for position, cells in found.items()}
        return columns, uneven, table.num_rows + len(uneven)

    def evened(self, row: Row) -> bytes:
        """A row with a cell for each header. It may lack unwanted cells at its end, or have empty ones."""
        width, cells = len(self.headers), row.cells
        needed = [header for header in self.headers[len(cells) :] if header.casefold() in self.wanted.headers]
        is_unclear = self.separator == " " and len(cells) < width  # spaces do not show which cell is empty
        if needed or is_unclear or "".join(cells[width:]).strip():
            place = f"{self.origin}, line {row.line}"
            raise DataError(
                f"{place}, has {counted(len(cells), 'cell')}, but the header has {width}",
                hint="quote any value that contains the separator, and keep the separators of empty cells",
            )
        quoted = ('"' + cell.replace('"', '""') + '"' for cell in (cells + [""] * width)[:width])
        return (self.separator.join(quoted) + "\n").encode()


class _Text:
    """The rows below a header, as a `layout.Body`."""

    def __init__(self, dialect: _Dialect, content: bytes, first_line: int) -> None:
        self.dialect, self.content = dialect, content
        self.starts = np.append(-1, np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n"))) + 1
        self.lines: Integers = np.arange(first_line, first_line + len(self.starts) - 1)
        try:
            self.columns, self.uneven, count = dialect.read(content, BLOCK_BYTES)
        except pa.ArrowInvalid:  # a row is longer than a block, or a quote is left open
            self.columns, self.uneven, count = dialect.read(content, len(content) + 1)
        if count != len(self.lines) or content[self.starts[-2] :].count(b'"') % 2:
            self._join_quoted_lines()

    def _join_quoted_lines(self) -> None:
        starts_row = np.ones(len(self.starts), dtype=bool)
        quoted = rf'(?<![^{self.dialect.separator}\n])"[^"]*+(?:""[^"]*+)*+("?)'
        for cell in re.finditer(quoted.encode(), self.content):
            if b"\n" in cell[0]:
                first, last = np.searchsorted(self.starts, cell.span(), side="right")
                if not cell[1]:
                    place = f"{self.dialect.origin}, line {self.lines[first - 1]}"
                    raise DataError(f'{place}, opens a `"` that is never closed', hint="close or remove it")
                starts_row[first:last] = False
        self.starts, self.lines = self.starts[starts_row], self.lines[starts_row[:-1]]

    def joined_rows(self) -> Iterator[str]:
        """Notes of cells that hold what look like whole rows, as two stray quotes would cause."""
        separator, width = self.dialect.separator, len(self.dialect.headers)
        for index in np.flatnonzero(np.diff(self.lines) > 1).tolist():
            if any("\n" in cell and cell.count(separator) >= width - 1 for cell in self.row(index).cells):
                first, following = self.lines[index : index + 2]
                yield f"{self.dialect.origin}: quotes join lines {first} to {following - 1} into one row"

    def row(self, index: int) -> Row:
        text = self.content[self.starts[index] : self.starts[index + 1]].decode()
        return Row(int(self.lines[index]), next(_split([text], self.dialect.separator)).cells)

    def as_written(self, position: int) -> Cells:
        return self._texts[position]

    @cached_property
    def _texts(self) -> dict[int, Cells]:
        return self.dialect.read(self.content, len(self.content) + 1, range(len(self.dialect.headers)))[0]

    def without(self, rows: Sequence[int]) -> _Text:
        """The others are read again, as a column of numbers and a footnote is then a column of numbers."""
        edits = dict.fromkeys(rows, b"")
        edits |= {index: self.dialect.evened(self.row(index)) for index in self.uneven if index not in edits}
        if not edits:
            return self
        pieces, start = [], 0
        for index in sorted(edits):
            pieces += [self.content[start : self.starts[index]], edits[index]]
            start = self.starts[index + 1]
        rest = _Text(self.dialect, b"".join([*pieces, self.content[start:]]), 1)
        rest.lines = np.delete(self.lines, rows)
        return rest
