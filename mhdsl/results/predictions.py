"""Draws from a prior or posterior predictive distribution."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.results.diagnostics import Estimates, estimate
from mhdsl.results.naming import UnknownName
from mhdsl.results.posterior import Axis, Quantity
from mhdsl.results.summary import ESTIMATES, Section, Summary
from mhdsl.results.table import Table, Tabular
from mhdsl.results.writing import check_destination, write_csv


class Predictions(Tabular):
    """Each quantity's draws, as (draws, *shape). Those of a grouping column are its labels."""

    def __init__(
        self, quantities: Mapping[str, Quantity], draws: Mapping[str, NDArray[Any]], notes: Sequence[str] = ()
    ) -> None:
        self.quantities, self._draws, self.notes = quantities, draws, list(notes)

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._draws:
            raise UnknownName.among(name, self, "the prediction")
        quantity, values = self.quantities[name], self._draws[name]
        is_whole = quantity.integer and np.all(np.abs(values) < 2**53)
        return quantity.labelled(values.astype(np.int64, copy=False) if is_whole else values)

    def keys(self) -> list[str]:
        return list(self._draws)

    def __iter__(self) -> Iterator[str]:
        return iter(self._draws)

    def summary(self, *names: str, full: bool = False) -> Summary:
        return Summary([self._section(name) for name in names or self], ESTIMATES, full)

    def table(self) -> Table:
        table = self.summary().table()
        return replace(table, notes=[*table.notes, *self.notes])

    def save(self, path: str | PathLike[str], *names: str) -> None:
        """Write a CSV file with a row for each draw."""
        columns = {name: self[name][None] for name in names or self}
        draws = {self.quantities[name]: values for name, values in columns.items()}
        write_csv(check_destination(path, [".csv"]), draws)

    def _section(self, name: str) -> Section:
        """Text has no mean, so each element gets a row for the probability of each label."""
        values, quantity = self[name], self.quantities[name]
        if not (quantity.labels and quantity.is_text):
            return Section(quantity, estimate(values[None], diagnose=False, period=quantity.period))
        shares = np.stack([np.mean(values == label, axis=0) for label in quantity.labels], axis=-1).ravel()
        blank = Estimates(*np.full((len(Estimates._fields), len(shares)), np.nan))
        axes = (*quantity.axes, Axis(len(quantity.labels), None, quantity.labels))
        return Section(replace(quantity, axes=axes), blank._replace(mean=shares))
