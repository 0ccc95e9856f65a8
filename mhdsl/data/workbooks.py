"""A spreadsheet workbook. Every sheet is a table of its own."""

from __future__ import annotations

import io
import re
import zipfile
from typing import Any

from python_calamine import CalamineWorkbook

from mhdsl.data import layout
from mhdsl.data.columns import Origin, Supply, Wanted, counted, quote
from mhdsl.data.numerals import decimal_mark_of
from mhdsl.errors import DataError

MAX_CELLS = 50_000_000

Merge = tuple[tuple[int, int], tuple[int, int]]  # the row and column of two corners, from 0


def read_workbook(path: str, content: bytes, wanted: Wanted) -> list[Supply]:
    notes = _inspect_xlsx(path, content) if content.startswith(b"PK") else []
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    has_merges = not path.lower().endswith(".ods")  # Calamine cannot see them there
    filled = {}
    for name in book.sheet_names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=has_merges)
        if grid := sheet.to_python(skip_empty_area=False):
            filled[name] = grid, sheet.merged_cell_ranges if has_merges else []
    if not filled:
        raise DataError(f"{path} is empty")
    supplies = [
        _read_sheet(f"{path}, sheet {name}" if len(filled) > 1 else path, grid, merges, wanted)
        for name, (grid, merges) in filled.items()
    ]
    for supply in supplies:
        supply.notes += notes
    return supplies


def _inspect_xlsx(path: str, content: bytes) -> list[str]:
    """Calamine allocates a sheet's whole rectangle, and reads an error such as #DIV/0! as an empty cell."""
    errors = 0
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for sheet in (archive.read(name) for name in archive.namelist() if name.startswith("xl/worksheets/")):
            errors += sheet.count(b' t="e"')
            if corner := re.search(rb'<dimension ref="\w+:([A-Z]+)([0-9]+)"', sheet[:2000]):
                width = sum(
                    (letter - ord("A") + 1) * 26**place for place, letter in enumerate(corner[1][::-1])
                )
                if width * int(corner[2]) > MAX_CELLS:
                    message = f"{path} has a sheet that spans more than the limit of {MAX_CELLS:,} cells"
                    raise DataError(message, hint="delete stray cells far from the table, or save it as CSV")
    return [f"{path} has {counted(errors, 'error')} such as #DIV/0!, read as missing"] if errors else []


def _read_sheet(name: str, grid: list[list[Any]], merges: list[Merge], wanted: Wanted) -> Supply:
    # A sheet cannot tell an empty cell from an empty row, so a row of empty cells is always blank.
    rows = [layout.Row(number, [] if cells == [""] else cells) for number, cells in enumerate(grid, 1)]
    texts = (cell for cells in grid[: layout.SAMPLE_ROWS] for cell in cells if isinstance(cell, str))
    origin = Origin(
        name, is_table=True, line_word="row", typed=False, decimal_mark=decimal_mark_of(texts, None)
    )
    header = layout.find_header(rows, wanted)
    if header is None:
        return Supply(origin, [])
    row = rows[header.position]
    headers, notes = layout.headers_of(row), layout.title_notes(origin, rows[: header.position], row)
    for (top, left), (bottom, right) in merges:  # a sheet keeps the value in the first cell alone
        if header.position < top < min(bottom, len(grid)) and left == right < len(headers):
            for below in rows[top + 1 : bottom + 1]:
                below.cells[left : left + 1] = [grid[top][left]]
            if headers[left].casefold() in wanted:
                notes.append(f"{origin}: a merged cell of {quote(headers[left])} counts in each of its rows")
    supply = layout.build_table(origin, headers, rows[header.position + 1 :])
    supply.notes[:0] = notes
    return supply
