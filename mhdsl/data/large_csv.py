"""A large, regular CSV in one pass of Arrow. Whatever is irregular is left to the general reader."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from mhdsl.data import layout
from mhdsl.data.columns import LARGEST_EXACT_INTEGER, Cells, Column, Floats, Origin, Supply, Wanted
from mhdsl.data.numerals import MISSING
from mhdsl.data.objects import arrow_cells, arrow_numbers

TEXT = pa.dictionary(pa.int32(), pa.string())
NULLS = sorted({"NaN", *MISSING, *map(str.upper, MISSING), *map(str.title, MISSING)})
PADDING = (b"  ", b"\n ", b" \n", b" \r")  # Arrow would take these spaces for empty cells


class RegularCsv:
    """The rows of a file in which every line is one row, with a cell for each header."""

    def __init__(
        self, origin: Origin, headers: list[str], separator: str, content: bytes, first_line: int
    ) -> None:
        self.origin, self.headers, self.separator, self.content = origin, headers, separator, content
        breaks = np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n"))
        ends = breaks if content.endswith(b"\n") else np.append(breaks, len(content))
        self.starts = ends[first_line - 2 :] + 1  # of each row, and of what would follow the last
        self.first_line = first_line
        self.kept: Any = slice(None)

    def supply(self, wanted: Wanted, sample: Sequence[layout.Row]) -> Supply | None:
        types = {
            position: self._type(position, wanted[header.casefold()], sample)
            for position, header in enumerate(self.headers)
            if header.casefold() in wanted
        }
        types = types or {0: TEXT}
        arrays = self._read(types) or self._read(dict.fromkeys(types, TEXT))
        if not arrays or (self.separator == " " and any(gap in self.content for gap in PADDING)):
            return None
        blank = self._blank_rows(arrays)
        lines = np.arange(len(self.starts) - 1) + self.first_line
        if blank:
            self.kept = np.delete(np.arange(len(lines)), blank)
        rows = lines[self.kept]
        if self._is_irregular(arrays, int(rows[-1]) - self.first_line):
            return None
        origin = replace(self.origin, lines=rows)
        columns = [
            Column(
                header,
                origin,
                partial(self._cells, at, arrays.get(at)),
                partial(self._numbers, arrays.get(at)),
            )
            for at, header in enumerate(self.headers)
            if header
        ]
        skipped = [line for line in lines[blank].tolist() if line < rows[-1]]
        return Supply(origin, columns, layout.skipped_notes(origin, "blank row", skipped))

    def _type(self, position: int, holds_labels: bool, sample: Sequence[layout.Row]) -> Any:
        mark = self.origin.decimal_mark
        plain = re.compile(rf"[-0-9{mark or ''}][-+0-9eE{mark or ''}]*")
        cells = ["".join(row.cells[position : position + 1]).strip() for row in sample]
        if holds_labels or not all(cell in NULLS or plain.fullmatch(cell) for cell in cells):
            return TEXT
        return pa.float64()

    def _read(self, types: dict[int, Any]) -> dict[int, Any]:
        """The columns at these positions, or nothing if a cell or a row does not fit."""
        named = {str(position): kind for position, kind in types.items()}
        try:
            table = csv.read_csv(
                pa.BufferReader(pa.py_buffer(self.content)[int(self.starts[0]) :]),
                csv.ReadOptions(column_names=[str(position) for position in range(len(self.headers))]),
                csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                csv.ConvertOptions(
                    column_types=named,
                    include_columns=list(named),
                    null_values=NULLS,
                    decimal_point=self.origin.decimal_mark or ".",
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return {}
        if table.num_rows != len(self.starts) - 1:
            return {}
        return {position: table[str(position)].combine_chunks() for position in types}

    def _line(self, row: int) -> str:
        return self.content[self.starts[row] : self.starts[row + 1]].decode().strip()

    def _blank_rows(self, arrays: dict[int, Any]) -> list[int]:
        suspects = np.ones(len(self.starts) - 1, dtype=bool)
        for array in arrays.values():
            if array.type == TEXT:
                is_empty = np.array([not text.strip() for text in array.dictionary.to_pylist()])
                suspects &= is_empty[arrow_numbers(array.indices, 0)]
            else:
                suspects &= np.isnan(arrow_numbers(array, np.nan))
            if not suspects.any():
                return []
        filler = self.separator + " \t" + '"' * (len(self.headers) > 1)  # a lone "" is a missing value
        return [row for row in np.flatnonzero(suspects).tolist() if not self._line(row).strip(filler)]

    def _is_irregular(self, arrays: dict[int, Any], last_row: int) -> bool:
        """A total, a footnote, an open quote, or a quote behind a space, which Arrow leaves in the cell."""
        line = self._line(last_row)
        last = layout.Row(0, line.replace('"', "").split(self.separator))
        if layout.is_total(last) or len(last.filled()) < min(2, len(self.headers)) or line.count('"') % 2:
            return True
        texts = (array.dictionary.to_pylist() for array in arrays.values() if array.type == TEXT)
        return any(text.lstrip().startswith('"') for distinct in texts for text in distinct)

    def _cells(self, position: int, array: Any) -> Cells:
        if array is None or array.type != TEXT:
            array = self._read({position: TEXT})[position]
        cells = arrow_cells(self.headers[position], array, keep_order=True)
        return Cells(cells.array[self.kept], cells.distinct)

    def _numbers(self, array: Any) -> Floats | None:
        if array is None or array.type == TEXT:
            return None
        numbers: Floats = np.array(arrow_numbers(array, np.nan)[self.kept])
        if self.origin.decimal_mark is None and self.content.find(b".", self.starts[0]) >= 0:
            return None  # a point may separate thousands
        return None if (np.abs(numbers) >= LARGEST_EXACT_INTEGER).any() else numbers
