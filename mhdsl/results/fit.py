"""The result of sampling. Each output imports its libraries when asked for, so that start-up stays short."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np

from mhdsl.results.inference import Inference, Names

if TYPE_CHECKING:
    import matplotlib.figure
    import xarray

SUFFIXES = (".nc", ".csv")


class Fit(Inference):
    """Draws, with their summary and verdict, and the files and pictures that can be made of them."""

    def to_arviz(self, keep: Sequence[str] | None = None) -> xarray.DataTree:
        """The fit in ArviZ's schema. `keep` names the expressions to include; by default, the small ones."""
        from mhdsl.results.datatree import to_datatree

        return to_datatree(self, keep)

    def save(self, path: str | PathLike[str], keep: Sequence[str] | None = None) -> None:
        """Write the whole fit to a `.nc` file, or its draws to a `.csv` file."""
        from mhdsl.results import netcdf
        from mhdsl.results.datatree import contents
        from mhdsl.results.writing import check_destination, write_bytes, write_csv

        path = check_destination(path, SUFFIXES)
        if path.suffix.lower() == ".nc":
            write_bytes(path, netcdf.encode(contents(self, keep)))
            return
        statistics = dict(self.run.statistics)
        if self.run.interrupted:  # a column, since a comment would break most readers
            statistics["partial"] = np.ones((self.chains, self.draws), bool)
        write_csv(path, {quantity: self[quantity.name] for quantity in self.kept(keep)}, statistics)

    def report(self, path: str | PathLike[str], *names: Names) -> None:
        """Write a self-contained HTML page on the named quantities, or on every parameter."""
        from mhdsl.results.report import write_report

        write_report(self, path, self._chosen(names))

    def plot(self, *names: Names) -> matplotlib.figure.Figure:
        """Densities, traces, ranks and autocorrelations: a row for each element."""
        from mhdsl.results.pictures.figure import plot

        return plot(self, self._chosen(names))
