"""The columns that no `data` line reads, such as ids and names, to show beside predictions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mhdsl.data.columns import Column, Supply, has_vast, is_empty
from mhdsl.data.dataset import Dataset
from mhdsl.data.lookup import Catalogue, first_size
from mhdsl.data.numerals import parse_number
from mhdsl.errors import DataError
from mhdsl.syntax import tree

CODE = re.compile(r"\s*(\+|0[0-9]|true|false)", re.IGNORECASE)  # such as 007 or +44: not to be a number


class Unread(NamedTuple):
    header: str
    beside: str  # a declared name that has the same rows
    values: NDArray[Any]
    written: NDArray[Any]  # the same, but a file's numbers are still its text


def unread_columns(
    declarations: Sequence[tree.Data], supplies: list[Supply], dataset: Dataset
) -> Iterator[Unread]:
    """Of each table or mapping that gives rows. A column goes with the one size that has its length."""
    catalogue = Catalogue(supplies, declarations, dataset.sizes.keys())
    offers = [(item, offer) for item in declarations if item.shape for offer in catalogue.offers(item)]
    read = {column for _, offer in offers for column in offer.columns}
    for supply in supplies:
        rows = {first_size(item): item.name.name for item, o in offers if o.supply is supply and not item.by}
        for column in supply.columns if rows else ():
            is_by_label = any(not key.header for key in column.keys)  # a mapping, whose order means nothing
            if column in read or is_by_label:
                continue
            try:
                written = _written(column)
            except DataError:  # such as lists of several lengths
                continue
            alike = [name for name in rows.values() if dataset.values[name].shape[:1] == written.shape]
            if len(alike) == 1:
                yield Unread(column.header, alike[0], _typed(column, written), written)


def _written(column: Column) -> NDArray[Any]:
    cells = column.cells
    if cells.distinct is not None:
        distinct = (None if is_empty(cell) or cell != cell else cell for cell in cells.distinct)
        return np.asarray(np.fromiter(distinct, object)[cells.array])
    if cells.array.dtype.kind in "bu":  # which a table of numbers would write differently
        return cells.array.astype(object)
    if cells.array.dtype.kind != "M":
        return _whole(cells.array)
    coarser = (cells.array.astype(f"datetime64[{unit}]") for unit in ("D", "s", "us"))
    return next(dates for dates in coarser if np.array_equal(dates, cells.array, equal_nan=True))


def _typed(column: Column, written: NDArray[Any]) -> NDArray[Any]:
    """A file's column is of numbers if nothing is lost by that."""
    cells = column.cells
    if column.origin.typed or cells.distinct is None:
        return written
    parsed = [parse_number(cell, column.origin.decimal_mark or ".") for cell in cells.distinct]
    if None in parsed or any(CODE.match(str(cell)) for cell in cells.distinct):
        return written
    numbers = np.array(parsed, float)
    present = numbers[~np.isnan(numbers)]
    is_faithful = len(np.unique(present)) == len(present) and not has_vast(present)
    return _whole(numbers[cells.array]) if is_faithful else written


def _whole(numbers: NDArray[Any]) -> NDArray[Any]:
    is_whole = numbers.dtype.kind == "f" and not has_vast(numbers) and np.all(numbers % 1 == 0)
    return numbers.astype(np.int64) if is_whole else numbers
