"""A large, regular CSV through Arrow. Whatever is irregular is left to the general reader."""

from __future__ import annotations

import contextlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from mhdsl.data import layout
from mhdsl.data.columns import LARGEST_EXACT_INTEGER, Column, Floats, Origin, Supply
from mhdsl.data.numerals import MISSING
from mhdsl.data.objects import arrow_cells, arrow_numbers

MISSING_PATTERN = f"(?i)^({'|'.join(sorted(MISSING)).replace('.', '[.]')})$"


def read_regular(origin: Origin, headers: list[str], text: str, start: int, separator: str) -> Supply | None:
    """The table that begins at `text[start]`, if each line is one row with a cell for every header."""
    table = _read_as_text(text, start, separator, len(headers))
    if table is None:
        return None
    lines = np.arange(table.num_rows) + text.count("\n", 0, start) + 1
    blank = _blank_rows(table)
    if blank.any() and len(headers) == 1:
        return None
    skipped = lines[blank].tolist()
    if skipped:
        table, lines = table.filter(_mask(~blank)), lines[~blank]
    last = layout.Row(0, [column[-1].as_py() for column in table.columns])
    if layout.is_total(last) or len(last.filled()) < min(2, len(headers)):
        return None
    origin = replace(origin, lines=lines)
    columns = [
        Column(
            header,
            origin,
            partial(arrow_cells, header, cells, False),
            partial(_numbers, cells, origin.decimal_mark),
        )
        for header, cells in zip(headers, table.columns, strict=True)
        if header
    ]
    notes = layout.skipped_notes(origin, "blank row", [line for line in skipped if line < lines[-1]])
    return Supply(origin, columns, notes)


def _read_as_text(text: str, start: int, separator: str, width: int) -> Any:
    has_quotes = '"' in text
    # Arrow neither merges runs of spaces nor looks for a quote behind one.
    if (separator == " " and "  " in text) or (has_quotes and f'{separator} "' in text):
        return None
    names = [str(position) for position in range(width)]
    try:
        table = csv.read_csv(
            pa.py_buffer(text.encode())[len(text[:start].encode()) :],
            csv.ReadOptions(column_names=names),
            csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    if has_quotes and table.num_rows != text.count("\n", start) + (not text.endswith("\n")):
        return None
    return table


def _mask(keep: Any) -> Any:
    """A NumPy mask as an Arrow one. `pa.array` would import pandas."""
    return pa.Array.from_buffers(
        pa.bool_(), len(keep), [None, pa.py_buffer(np.packbits(keep, bitorder="little"))]
    )


def _blank_rows(table: Any) -> Any:
    blank = np.ones(table.num_rows, dtype=bool)
    for column in table.columns:
        lengths = compute.binary_length(compute.ascii_trim_whitespace(column)).combine_chunks()
        blank &= arrow_numbers(lengths, 0) == 0
        if not blank.any():
            break
    return blank


def _numbers(cells: Any, decimal_mark: str | None) -> Floats | None:
    """Plain numerals and missing values only: any other cell needs the general rules."""
    try:
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            numbers = np.concatenate(list(pool.map(partial(_chunk_numbers, decimal_mark), cells.chunks)))
    except ValueError:
        return None
    return None if (np.abs(numbers) >= LARGEST_EXACT_INTEGER).any() else numbers


def _chunk_numbers(decimal_mark: str | None, chunk: Any) -> Any:
    if decimal_mark != "." and compute.any(compute.match_substring(chunk, ".")).as_py():
        raise ValueError("a point may separate thousands")
    if decimal_mark == ",":
        chunk = compute.replace_substring(chunk, ",", ".")
    # A cast that fails is slow, so a few cells are tried first.
    with contextlib.suppress(pa.ArrowInvalid):
        chunk[:100].cast(pa.float64())
        return arrow_numbers(chunk.cast(pa.float64()), np.nan)
    chunk = compute.ascii_trim_whitespace(chunk)
    missing = compute.match_substring_regex(chunk, MISSING_PATTERN)
    return arrow_numbers(
        compute.if_else(missing, pa.nulls(1, pa.string())[0], chunk).cast(pa.float64()), np.nan
    )
