"""Draws from a prior or posterior predictive distribution."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import Any

from numpy.typing import NDArray

from mhdsl.results.diagnostics import estimate
from mhdsl.results.naming import UnknownName
from mhdsl.results.posterior import Quantity
from mhdsl.results.summary import ESTIMATES, Section, Summary
from mhdsl.results.table import Table, Tabular
from mhdsl.results.writing import check_destination, write_csv


class Predictions(Tabular):
    """Each quantity's draws, as (draws, *shape) or (chains, draws, *shape)."""

    def __init__(
        self, quantities: Mapping[str, Quantity], draws: Mapping[str, NDArray[Any]], notes: Sequence[str] = ()
    ) -> None:
        self.quantities, self._draws, self.notes = quantities, draws, list(notes)

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._draws:
            raise UnknownName.among(name, self, "the prediction")
        return self._draws[name]

    def keys(self) -> list[str]:
        return list(self._draws)

    def __iter__(self) -> Iterator[str]:
        return iter(self._draws)

    def summary(self, *names: str, full: bool = False) -> Summary:
        by_chain = {name: self._by_chain(name) for name in names or self}
        sections = [
            Section(self.quantities[name], estimate(draws, diagnose=False))
            for name, draws in by_chain.items()
        ]
        return Summary(sections, ESTIMATES, full)

    def table(self) -> Table:
        table = self.summary().table()
        return Table(table.header, table.rows, [*table.notes, *self.notes])

    def save(self, path: str | PathLike[str], *names: str) -> None:
        """Write a CSV file with a row for each draw."""
        by_chain = {name: self._by_chain(name) for name in names or self}
        draws = {self.quantities[name]: values for name, values in by_chain.items()}
        write_csv(check_destination(path, [".csv"]), draws)

    def _by_chain(self, name: str) -> NDArray[Any]:
        values = self[name]
        return values if values.ndim == len(self.quantities[name].axes) + 2 else values[None]
