"""Draws from a prior or posterior predictive distribution."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.errors import Error
from mhdsl.results.diagnostics import Estimates, estimate
from mhdsl.results.markup import paragraphs
from mhdsl.results.naming import UnknownName
from mhdsl.results.posterior import Axis, Quantity
from mhdsl.results.summary import ESTIMATES, INTERVAL, Section, Summary
from mhdsl.results.table import Table, wrapped
from mhdsl.results.tidy import Column, Part, Tidy
from mhdsl.results.writing import check_destination, write_csv

if TYPE_CHECKING:
    import matplotlib.figure
    import pandas


class Predictions:
    """Each quantity's draws, as (draws, *shape). Those of a grouping column are its labels."""

    def __init__(
        self,
        quantities: Mapping[str, Quantity],
        draws: Mapping[str, NDArray[Any]],
        notes: Sequence[str] = (),
        data: Sequence[Column] = (),
        interval: float = INTERVAL,
    ) -> None:
        """`data` is shown beside them. `interval` is the default for their tables and plots."""
        self.quantities, self._draws, self.notes = quantities, draws, list(notes)
        self._data, self.interval = data, interval
        self._sections: dict[tuple[str, float], Section] = {}

    def __getitem__(self, name: str) -> NDArray[Any]:
        quantity, values = self._quantity(name), self._draws[name]
        is_whole = quantity.integer and np.all(np.abs(values) < 2**53)
        return quantity.labelled(values.astype(np.int64, copy=False) if is_whole else values)

    def keys(self) -> list[str]:
        return list(self._draws)

    def __iter__(self) -> Iterator[str]:
        return iter(self._draws)

    def summary(self, *names: str, full: bool = False, interval: float | None = None) -> Summary:
        interval = self.interval if interval is None else interval
        return Summary([self._section(name, interval) for name in names or self], ESTIMATES, full, interval)

    def tidy(self, *names: str, full: bool = False, interval: float | None = None) -> Tidy:
        """Estimates beside the data: a row for each element of these quantities, or of the responses."""
        interval = self.interval if interval is None else interval
        sections = (self._section(name, interval) for name in names or self._responses or self)
        return Tidy([Part.of(section, self._data) for section in sections], interval, full)

    def to_pandas(self, *names: str, interval: float | None = None) -> pandas.DataFrame:
        """The table that `tidy` gives."""
        return self.tidy(*names, interval=interval).to_pandas()

    def plot(
        self,
        against: str | None = None,
        by: str | Sequence[str] = (),
        name: str | None = None,
        interval: float | None = None,
    ) -> matplotlib.figure.Figure:
        """Means and intervals against a column of the data. By default, those of the last response."""
        from mhdsl.results.pictures.effects import plot_against

        if not self._draws:
            raise Error("nothing was predicted, so there is nothing to plot")
        table = self.tidy(name or (self._responses or self.keys())[-1], interval=interval)
        return plot_against(table.parts[0], against, [by] if isinstance(by, str) else by, table.interval)

    def tables(self, *names: str, full: bool = False) -> list[Table]:
        """What is printed: each response beside its data, and then a summary of the rest."""
        chosen = names or self.keys()
        tables = [self.tidy(name, full=full).table() for name in chosen if name in self._responses]
        others = [name for name in chosen if name not in self._responses]
        return [*tables, self.summary(*others, full=full).table()] if others else tables

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, [*map(str, self.tables()), "\n".join(map(wrapped, self.notes))]))

    def _repr_html_(self) -> str:
        return "".join(table.html() for table in self.tables()) + paragraphs(self.notes)

    def save(self, path: str | PathLike[str], *names: str) -> None:
        """Write a CSV file with a row for each draw."""
        columns = {name: self[name][None] for name in names or self}
        draws = {self.quantities[name]: values for name, values in columns.items()}
        write_csv(check_destination(path, [".csv"]), draws)

    def _quantity(self, name: str) -> Quantity:
        if name not in self._draws:
            raise UnknownName.among(name, self, "the prediction")
        return self.quantities[name]

    @property
    def _responses(self) -> list[str]:
        return [name for name in self if self.quantities[name].role == "observed"]

    def _section(self, name: str, interval: float) -> Section:
        if (name, interval) not in self._sections:
            self._sections[name, interval] = self._estimated(name, interval)
        return self._sections[name, interval]

    def _estimated(self, name: str, interval: float) -> Section:
        """Text has no mean, so each element gets a row for the probability of each label."""
        quantity = self._quantity(name)
        if not (quantity.labels and quantity.is_text):
            values = self[name][None]
            section = Section(quantity, estimate(values, diagnose=False, period=quantity.period))
            return section.with_interval(values, interval)
        positions = range(1, len(quantity.labels) + 1)
        shares = np.stack([np.mean(self._draws[name] == k, axis=0) for k in positions], axis=-1).ravel()
        blank = Estimates(*np.full((len(Estimates._fields), len(shares)), np.nan))
        axes = (*quantity.axes, Axis(len(quantity.labels), name, quantity.labels))
        return Section(replace(quantity, axes=axes), blank._replace(mean=shares))
