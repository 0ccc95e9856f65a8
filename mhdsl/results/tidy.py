"""Estimates beside the data that they belong to: a row for each element."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mhdsl.results.naming import UnknownName, axis_labels, element_name, listed, unused_name
from mhdsl.results.posterior import Axis, Quantity
from mhdsl.results.summary import ABSENT, LEADING_ROWS, LONGEST_TABLE, Section, levels, rounded
from mhdsl.results.table import Table, Tabular
from mhdsl.results.writing import check_destination, write_columns

if TYPE_CHECKING:
    import pandas

Columns = dict[str, NDArray[Any]]
ESTIMATES = {"mean": "mean", "sd": "sd", "lower": "q5", "median": "q50", "upper": "q95"}
QUANTITY, OBSERVED = "quantity", "observed"
POSITIONS = ("row", "column", "layer")  # along axes that have no labels
MOST_PRINTED_COLUMNS = 6  # of data


class Column(NamedTuple):
    """An array of data."""

    name: str
    axes: tuple[Axis, ...]
    values: NDArray[Any]
    written: NDArray[Any] | None = None  # if the model does not read it, as its file has it
    is_predictor: bool = True  # and not, like a dose, an event in the course of a series


class Part(NamedTuple):
    """The rows of one quantity."""

    quantity: Quantity
    places: Columns  # its positions or labels along each axis
    data: Columns
    written: Columns  # the columns of `data` that the model does not read, as their file has them
    predictors: Columns  # those that each row's own prediction depends on
    estimates: Columns

    @classmethod
    def of(cls, section: Section, data: Sequence[Column]) -> Part:
        quantity, taken = section.quantity, {QUANTITY, *ESTIMATES}
        at = np.indices(quantity.shape).reshape(len(quantity.axes), quantity.size)

        def unused(name: str) -> str:
            taken.add(own := unused_name(name, taken))
            return own

        beside, written, predictors = {}, {}, {}
        for column in data:
            for name, chosen in _beside(column, quantity, at):
                beside[own := unused(name)] = column.values[chosen]
                if column.written is not None:
                    written[own] = column.written[chosen]
                elif column.is_predictor:
                    predictors[own] = beside[own]
        places = {
            unused(_title(axis, number)): np.array(axis_labels(axis))[at[number]]
            for number, axis in enumerate(quantity.axes)
        }
        estimates = {column: getattr(section.estimates, field) for column, field in ESTIMATES.items()}
        return cls(quantity, places, beside, written, predictors, estimates)

    @property
    def has_categories(self) -> bool:
        """Whether its last axis runs over the values that it may take, so that it holds probabilities."""
        return any(axis.name == self.quantity.name for axis in self.quantity.axes[-1:])

    @property
    def columns(self) -> Columns:
        names = {QUANTITY: np.full(self.quantity.size, self.quantity.name)}
        return names | self.places | self.data | self.estimates


def _title(axis: Axis, number: int) -> str:
    return axis.name if axis.labels and axis.name else POSITIONS[min(number, len(POSITIONS) - 1)]


def _beside(column: Column, quantity: Quantity, at: NDArray[np.intp]) -> Iterator[tuple[str, Any]]:
    """A name, and an index that reads it at each element, if they share axes. A matrix gives each column."""
    is_response = column.name == quantity.name and column.written is None
    name, axes = OBSERVED if is_response else column.name, column.axes
    if axes == quantity.axes[: len(axes)]:
        yield name, tuple(at[: len(axes)])
    elif len(axes) == 1 and axes[0] in quantity.axes:
        yield name, at[quantity.axes.index(axes[0])]
    elif len(axes) == 2 and axes[:1] == quantity.axes[:1] and axes[1] != axes[0]:
        for place, label in enumerate(axis_labels(axes[1])):
            yield f"{name}[{label}]", (at[0], place)


class Tidy(Tabular, Mapping[str, NDArray[Any]]):
    """Columns by name: `quantity`, its place, the data, and `mean`, `sd`, `lower`, `median`, `upper`."""

    def __init__(self, parts: Sequence[Part], interval: float, full: bool = False) -> None:
        self.parts, self.interval, self._full = parts, interval, full
        tables = [part.columns for part in parts]
        names = dict.fromkeys(name for table in tables for name in table if name not in ESTIMATES)
        self._columns = {name: _stacked(tables, name) for name in (*names, *ESTIMATES)}

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._columns:
            raise UnknownName.among(name, self._columns, "the table")
        return self._columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def to_pandas(self) -> pandas.DataFrame:
        import pandas

        return pandas.DataFrame(self._columns)

    def to_records(self) -> list[dict[str, Any]]:
        """Every row, ready for JSON: None stands for whatever is missing or not finite."""
        rows = zip(*(map(_plain, values.tolist()) for values in self.values()), strict=True)
        return [dict(zip(self, row, strict=True)) for row in rows]

    def save(self, path: str | PathLike[str]) -> None:
        """Write a CSV file."""
        tables = [part.columns | part.written for part in self.parts]
        write_columns(check_destination(path, [".csv"]), {name: _stacked(tables, name) for name in self})

    def table(self) -> Table:
        names = list(dict.fromkeys(name for part in self.parts for name in part.data))
        printed, rows, notes = names if self._full else names[:MOST_PRINTED_COLUMNS], [], []
        for quantity, _, data, *_, estimates in self.parts:
            count = quantity.size if self._full or quantity.size <= LONGEST_TABLE else 2 * LEADING_ROWS
            for row in range(count):
                cells = (_text(data[name][row]) if name in data else ABSENT for name in printed)
                rows.append([element_name(quantity, row), *cells, *_numbers(quantity, estimates, row)])
            if count < quantity.size:
                rows.append([f"... {quantity.size - count:,} more of {quantity.name}"])
        if printed != names or any(len(row) == 1 for row in rows):
            notes.append("The table is abridged; `--full` or `tidy(full=True)` shows all of it.")
        low, high = (f"{100 * level:.10g}%" for level in levels(self.interval))
        if shares := [part.quantity.name for part in self.parts if part.has_categories]:
            notes.append(
                f"For {listed(shares)}, the last index is a category, and the mean is its probability."
            )
        return Table(["", *printed, "mean", "sd", low, "50%", high], rows, notes)


def _stacked(tables: Sequence[Columns], name: str) -> NDArray[Any]:
    """One column of several tables, missing in those that lack it."""
    kinds = {table[name].dtype.kind for table in tables if name in table}
    if len(tables) == 1:
        return tables[0][name]
    gap, kind = (np.nan, None) if kinds <= set("if") else (None, object)
    pieces = (table[name] if name in table else np.full(len(table[QUANTITY]), gap) for table in tables)
    return np.concatenate([np.empty(0, int), *pieces], dtype=kind)


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def _text(value: Any) -> str:
    plain = _plain(value.item() if isinstance(value, np.generic) else value)
    return ABSENT if plain is None else f"{plain:.8g}" if isinstance(plain, float) else str(plain)


def _numbers(quantity: Quantity, estimates: Columns, row: int) -> Iterator[str]:
    """To about a hundredth of the interval's width."""
    error = float(estimates["upper"][row] - estimates["lower"][row]) / 100
    for column, values in estimates.items():
        value = float(values[row])
        is_whole = quantity.integer and column not in ("mean", "sd") and value.is_integer()
        yield f"{value:.0f}" if is_whole else rounded(value, error)
