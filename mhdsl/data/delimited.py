"""CSV, TSV and their relatives, as spreadsheets, R and pandas write them."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator

from mhdsl.data import layout
from mhdsl.data.columns import Origin, Supply, Wanted
from mhdsl.data.layout import Row
from mhdsl.data.numerals import decimal_mark_of
from mhdsl.errors import DataError

SEPARATORS = (",", ";", "\t", "|", " ")  # in order of preference
LARGE = 300_000  # bytes, from which Arrow repays the time to import it
HEAD_BYTES = 100_000
MAX_CELL_CHARACTERS = 10_000_000


def read_delimited(path: str, content: bytes, wanted: Wanted) -> Supply:
    if re.search(rb"\r(?!\n)", content[:HEAD_BYTES].rstrip(b"\r")):
        content = re.sub(rb"\r+\n|\r", b"\n", content)  # old Macs, and Python's csv on Windows
    usual_limit = csv.field_size_limit(MAX_CELL_CHARACTERS)
    try:
        return _read(path, content, wanted)
    except csv.Error as error:
        raise DataError(f"cannot read {path} as a table: {error}", hint='look for a `"` left open') from None
    finally:
        csv.field_size_limit(usual_limit)


def _read(path: str, content: bytes, wanted: Wanted) -> Supply:
    head = list(itertools.islice(_lines(content), layout.SAMPLE_ROWS))
    separator, sample, position = _choose_separator(path, head, wanted)
    header, below = sample[position], [row for row in sample[position + 1 :] if row.filled()]
    headers = layout.headers_of(header)
    if separator == " " and headers[0] == "#":
        del headers[0]
    if _has_row_names(head, separator, len(headers), below):
        headers.insert(0, "")
    elif separator == "," and len(headers) == 1:
        separator = ";"  # one column, in which a comma can only be part of a value
        below = [row for row in _rows(iter(head), separator) if row.line > header.line and row.cells]
    origin = Origin(
        path, is_table=True, typed=False, decimal_mark=_decimal_mark(separator, len(headers), below)
    )
    supply = None
    if len(content) >= LARGE and any(row.filled() for row in below):
        from mhdsl.data.large_csv import RegularCsv

        first_line = next(row.line for row in sample[position + 1 :] if row.cells)
        supply = RegularCsv(origin, headers, separator, content, first_line).supply(wanted, below)
    if supply is None:
        supply = _read_any(origin, headers, content, header.line, separator)
    supply.notes[:0] = layout.title_notes(origin, sample[:position], header)
    return supply


def _lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8")


def _rows(lines: Iterator[str], separator: str, first_line: int = 1) -> Iterator[Row]:
    lines = (line.strip() + "\n" if separator == " " or line.isspace() else line for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = first_line
    for cells in reader:
        yield Row(line, cells)
        line = first_line + reader.line_num


def _choose_separator(path: str, head: list[str], wanted: Wanted) -> tuple[str, list[Row], int]:
    """The separator that gives the best header, the first rows, and the header's place among them."""
    choices = []
    for separator in SEPARATORS:
        if separator == "," or any(separator in line for line in head):
            sample = list(_rows(iter(head), separator))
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


def _read_any(origin: Origin, headers: list[str], content: bytes, header_line: int, separator: str) -> Supply:
    # An open quote swallows the rest of the file, and with it the blank line added here.
    lines = itertools.islice(_lines(content + b"\n\n"), header_line - 1, None)
    rows = list(_rows(lines, separator, header_line))
    if rows[-1].cells:
        raise DataError(
            f'{origin}, line {rows[-1].line}, opens a `"` that is never closed', hint="close or remove it"
        )
    supply = layout.build_table(origin, headers, rows[1:])
    for row, following in itertools.pairwise(rows[1:]):
        if separator == " " and 0 < len(row.cells) < len(headers) and row.cells[0] != "#":
            raise layout.uneven_row(origin, row, len(headers))  # spaces do not show which cell is empty
        if following.line > row.line + 1 and _swallows_rows(row, separator, len(headers)):
            supply.notes.append(
                f"{origin}: quotes join lines {row.line} to {following.line - 1} into one row"
            )
    return supply


def _swallows_rows(row: Row, separator: str, width: int) -> bool:
    return any("\n" in cell and cell.count(separator) >= width - 1 for cell in row.cells)
