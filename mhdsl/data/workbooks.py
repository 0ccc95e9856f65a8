"""A spreadsheet workbook. Every sheet that adds to the data is a table of its own."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetVisibleEnum

from mhdsl.data import layout
from mhdsl.data.columns import Cells, Origin, Row, Supply, Wanted, encode, is_empty, quote, some
from mhdsl.data.dates import is_value
from mhdsl.data.numerals import decimal_mark_of
from mhdsl.errors import DataError, counted, did_you_mean

MAX_CELLS = 50_000_000
SIDE_SHEET = re.compile(r"pivot|summar|code ?book|dictionary|read ?me|metadata|legend", re.IGNORECASE)
# A cell with a formula such as SUM(B2:B9). The first group is its row.
COLUMN_FORMULA = re.compile(
    rb'<c r="[A-Z]+([0-9]+)"[^>]*><f[^>]*>[\w.]+\((?:[0-9]+,)?\$?([A-Z]+)\$?[0-9]+:\$?\2\$?[0-9]+\)<'
)


def read_workbook(path: str, content: bytes, wanted: Wanted, name: str | None) -> list[Supply]:
    formulas = set(_inspect_xlsx(path, content)) if content.startswith(b"PK") else set()
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    listed = [sheet for sheet in book.sheets_metadata if name is None or sheet.name.lower() == name.lower()]
    if name is not None and not listed:
        message = f"{path} has no sheet {quote(name)}; it has {some(book.sheet_names)}"
        raise DataError(message, hint=did_you_mean(name, book.sheet_names))
    has_merges = not path.lower().endswith(".ods")  # Calamine cannot see them there
    sheets = []
    for entry in listed:
        is_side = entry.visible != SheetVisibleEnum.Visible or bool(SIDE_SHEET.search(entry.name))
        sheet = _Sheet(book.get_sheet_by_name(entry.name, load_merged_cells=has_merges), wanted, is_side)
        if sheet.headers:
            sheets.append(sheet)
    if not sheets:
        raise DataError(f"{path} is empty")
    chosen = _choose(sheets)
    supplies = [sheet.supply(path, len(sheets) > 1 or name is not None, formulas) for sheet in chosen]
    if passed := [sheet.name for sheet in sheets if sheet not in chosen]:
        read = some([sheet.name for sheet in chosen])
        supplies[0].notes.insert(0, f"{path}: read the sheet {read}, and passed over {some(passed)}")
    return supplies


def _inspect_xlsx(path: str, content: bytes) -> Iterator[int]:
    """The rows that have formulas over a column. Also a limit, as Calamine allocates a sheet's rectangle."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for sheet in (archive.read(name) for name in archive.namelist() if name.startswith("xl/worksheets/")):
            if corner := re.search(rb'<dimension ref="\w+:([A-Z]+)([0-9]+)"', sheet[:2000]):
                width = sum(
                    (letter - ord("A") + 1) * 26**place for place, letter in enumerate(corner[1][::-1])
                )
                if width * int(corner[2]) > MAX_CELLS:
                    message = f"{path} has a sheet that spans more than the limit of {MAX_CELLS:,} cells"
                    raise DataError(message, hint="delete stray cells far from the table, or save it as CSV")
            if b"</f>" in sheet:
                yield from (int(cell[1]) for cell in COLUMN_FORMULA.finditer(sheet))


def _choose(sheets: list[_Sheet]) -> list[_Sheet]:
    """A sheet is passed over if another has its wanted columns and more, or is hidden and adds none."""
    main = [sheet for sheet in sheets if sheet.offered and not sheet.is_side]
    covered = set().union(*(sheet.offered for sheet in main))
    main += [sheet for sheet in sheets if sheet.is_side and sheet.offered - covered]
    return [sheet for sheet in main if not any(other.covers(sheet) for other in main)] or sheets


class _Sheet:
    def __init__(self, sheet: CalamineSheet, wanted: Wanted, is_side: bool) -> None:
        self.name, self.wanted, self.is_side = sheet.name, wanted, is_side
        self.merges = sheet.merged_cell_ranges or []
        grid: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        self.rows = [Row(number, cells) for number, cells in enumerate(grid, 1)]
        header = layout.find_header(self.rows, wanted)
        self.top = header.position if header else 0
        self.headers = layout.headers_of(self.rows[self.top]) if header else []
        self.offered = {header.casefold() for at, header in enumerate(self.headers) if self._offers(at)}

    def covers(self, other: _Sheet) -> bool:
        return other.offered < self.offered and (other.is_side or not self.is_side)

    def _offers(self, position: int) -> bool:
        """A codebook names the wanted columns too, but has only words where the model wants numbers."""
        header = self.headers[position].casefold()
        if header not in self.wanted.headers or header in self.wanted.labels:
            return header in self.wanted.labels
        below = [row.cells[position] for row in self.rows[self.top + 1 : layout.SAMPLE_ROWS]]
        return any(is_value(cell) for cell in below if not is_empty(cell)) or set(below) == {""}

    def supply(self, path: str, is_one_of_several: bool, formulas: set[int]) -> Supply:
        texts = (
            cell for row in self.rows[: layout.SAMPLE_ROWS] for cell in row.cells if isinstance(cell, str)
        )
        name = f"{path}, sheet {self.name}" if is_one_of_several else path
        mark, address = decimal_mark_of(texts, None), f"{path}:{self.name}"
        origin = Origin(name, is_table=True, line_word="row", typed=False, decimal_mark=mark, address=address)
        notes = layout.title_notes(origin, self.rows[: self.top], self.rows[self.top])
        for (top, left), (bottom, right) in self.merges:  # a sheet keeps the value in the first cell alone
            if self.top < top < min(bottom, len(self.rows)) and left == right < len(self.headers):
                for below in self.rows[top + 1 : bottom + 1]:
                    below.cells[left] = self.rows[top].cells[left]
                if self.headers[left].casefold() in self.wanted.headers:
                    header = quote(self.headers[left])
                    notes.append(f"{origin}: a merged cell of {header} counts in each of its rows")
        rows, errors = self.rows[self.top + 1 :], 0
        margin = next(
            at for at, header in enumerate(self.headers) if header or any(r.cells[at] for r in rows)
        )
        for row in rows:
            errors += sum(isinstance(cell, CellError) for cell in row.cells)
            row.cells[:] = ["#N/A" if isinstance(cell, CellError) else cell for cell in row.cells[margin:]]
        if errors:
            notes.append(f"{origin} has {counted(errors, 'error')} such as #DIV/0!, read as missing")
        body = _Rows(rows, layout.columns_to_read(self.headers[margin:], self.wanted))
        supply = layout.build_table(origin, self.headers[margin:], body, self.wanted, formulas)
        supply.notes[:0] = notes
        return supply


class _Rows:
    """The rows below a sheet's header, as a `layout.Body`."""

    def __init__(self, rows: list[Row], positions: list[int]) -> None:
        self.rows, self.lines = rows, np.array([row.line for row in rows], dtype=np.intp)
        self.uneven: list[int] = []
        self.columns = {at: self.as_written(at) for at in positions}

    def as_written(self, position: int) -> Cells:
        return Cells(*encode(row.cells[position] for row in self.rows))

    def row(self, index: int) -> Row:
        row = self.rows[index]  # a sheet cannot tell an empty cell from an empty row
        return row if row.filled() else Row(row.line, [])

    def without(self, rows: Sequence[int]) -> _Rows:
        kept = np.delete(np.arange(len(self.rows)), rows)
        return _Rows([self.rows[index] for index in kept], list(self.columns)) if rows else self
