"""The result of sampling. Each output imports its libraries when asked for, so that start-up stays short."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np

from mhdsl.errors import Error, Source
from mhdsl.results.inference import Inference, Names
from mhdsl.workflow.bound import BoundModel
from mhdsl.workflow.posterior import ModelPosterior
from mhdsl.workflow.sameness import FITTED_MODEL, fitted_data

if TYPE_CHECKING:
    import matplotlib.figure
    import xarray

    from mhdsl.questions.evidence import Evidence
    from mhdsl.results.predictions import Predictions

SUFFIXES = (".nc", ".csv")


class Fit(Inference):
    """Draws, with their summary and verdict, and the files and pictures that can be made of them."""

    @classmethod
    def of(cls, sampled: Inference) -> Fit:
        return cls(sampled.posterior, sampled.run)

    @cached_property
    def model(self) -> BoundModel:
        """The model with its data. A saved fit holds both."""
        posterior = self.posterior
        if isinstance(posterior, ModelPosterior):
            return posterior.model
        if not posterior.text:
            raise Error("this fit is of a density that was written in Python, so it has no model to ask")
        return BoundModel.of(Source(posterior.text, FITTED_MODEL), fitted_data(self))

    def predict(
        self,
        data: object = None,
        draws: int = 1000,
        seed: int | None = None,
        *,
        expected: bool = False,
        typical: str | Sequence[str] | None = None,
        interval: float = 0.9,
    ) -> Predictions:
        """The responses at new rows, or with no `data` at the fitted ones.

        `expected` gives means or category probabilities, without the observations' noise. `typical` names
        grouping columns whose effects are put at the centre of their prior.
        """
        from mhdsl.workflow.predict import predict

        return predict(self.model, self, data, draws, seed, expected, typical, interval)

    def evidence(self) -> Evidence:
        """The log of the marginal likelihood, as `.log`, and its Monte Carlo error, as `.mcse`."""
        from mhdsl.questions.evidence import evidence

        return evidence(self.model, self)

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
