"""A sheet of a workbook as a table."""

from __future__ import annotations

from collections.abc import Set
from typing import Any

from mhdsl.data import layout
from mhdsl.data.columns import Origin, Supply


def read_sheet(name: str, grid: list[list[Any]], wanted: Set[str]) -> Supply:
    origin = Origin(name, is_table=True, line_word="row", typed=False)
    # A sheet cannot tell an empty cell from an empty row, so a row of empty cells is always blank.
    rows = [layout.Row(number, [] if cells == [""] else cells) for number, cells in enumerate(grid, 1)]
    header = layout.find_header(rows, wanted)
    if header is None:
        return Supply(origin, [])
    row = rows[header.position]
    supply = layout.build_table(origin, layout.headers_of(row), rows[header.position + 1 :])
    supply.notes[:0] = layout.title_notes(origin, rows[: header.position], row)
    return supply
