"""The result of sampling. Each output imports its libraries when asked for, so that start-up stays short."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from mhdsl.errors import Error, Source
from mhdsl.results.examination import Examination
from mhdsl.results.inference import Inference, Names
from mhdsl.results.naming import UnknownName
from mhdsl.results.posterior import Definitions, Quantity
from mhdsl.results.summary import INTERVAL
from mhdsl.syntax import parser
from mhdsl.syntax.walk import has_unknown_functions
from mhdsl.workflow.bound import BoundModel
from mhdsl.workflow.derived import Derived, Recomputed

if TYPE_CHECKING:
    import matplotlib.figure
    import xarray

    from mhdsl.questions.evidence import Evidence
    from mhdsl.questions.loo import Loo
    from mhdsl.questions.sensitivity import Sensitivity
    from mhdsl.results.pictures.functions import Curve
    from mhdsl.results.predictions import Predictions

SUFFIXES = (".nc", ".csv")
NO_MODEL = "this fit is of a density that was written in Python, so it has no model to ask"


class Fit(Inference):
    """Draws, with their summary and verdict, and the files and pictures that can be made of them."""

    @classmethod
    def of(cls, sampled: Inference) -> Fit:
        return cls(sampled.posterior, sampled.run)

    @property
    def model(self) -> BoundModel:
        """The model with its data. A saved fit holds both."""
        return self._derived.model

    @property
    def _derived(self) -> Derived:
        posterior = getattr(self.posterior, "recomputed", self.posterior)
        if not isinstance(posterior, Derived):
            raise Error(NO_MODEL)
        return posterior

    def _under(self, model: BoundModel) -> Recomputed:
        if not self.model.checked.functions:
            return Recomputed(self.posterior, model)
        from mhdsl.workflow.continued import Continued

        return Continued(self.posterior, self._derived, model)

    def with_model(self, model: BoundModel) -> Fit:
        """The same draws, under a model that differs only by `=` lines that the density does not read."""
        from mhdsl.workflow.sameness import on_fitted_data, require_same_data

        if not isinstance(model, BoundModel):
            raise Error(
                f"`with_model` takes a model, not {type(model).__name__}", hint="`mhdsl.load` reads one"
            )
        fitted = on_fitted_data(model, self)
        require_same_data(model, fitted, "load the model without its data; `predict` takes new rows")
        return Fit(self._under(fitted), self.run, self.verdict)

    def _found(self, name: str) -> tuple[Examination, Quantity]:
        """What the posterior does not hold is an expression, which the model works out."""
        if not isinstance(name, str):
            raise UnknownName(f"a fit is asked by name or expression, not by {type(name).__name__}")
        if name in self.posterior.quantities:
            return super()._found(name)
        is_function = any(quantity.part_of == name for quantity in self.posterior.quantities.values())
        if name.isidentifier() and not (name in self._named or name in self.unsaved or is_function):
            return super()._found(name)  # which explains the mistake
        from mhdsl.questions.expressions import needed_for, with_expressions

        needed = needed_for(self._named.get(name, name), self._named)
        if (definitions := tuple(needed.items())) not in self._asked:
            model, own_name = with_expressions(self.model, *needed.values())
            text = needed.get(own_name)
            if own_name in self.posterior.quantities or self._saved_names.get(own_name, text) != text:
                raise Error(f"the fit has a `{own_name}` already", hint="choose another name")
            posterior = self._under(model)
            quantity = replace(posterior.quantities[own_name], definitions=definitions)
            self._asked[definitions] = Examination(posterior, self.run), quantity
        self._named.update(definitions)
        return self._asked[definitions]

    @cached_property
    def _asked(self) -> dict[Definitions, tuple[Examination, Quantity]]:
        return {}

    @cached_property
    def _named(self) -> dict[str, str]:
        """The latest expression to give each name."""
        return dict(self._saved_names)

    @property
    def _saved_names(self) -> dict[str, str]:
        """Saved draws were worked out from these, so they cannot be given again."""
        return dict(pair for quantity in self.posterior.quantities.values() for pair in quantity.definitions)

    def loo(
        self, variable: str | None = None, *, by: str | Sequence[Any] | None = None, refit: bool | None = None
    ) -> Loo:
        """Leave out each observation of `variable` (default: all the data), or each group `by` a column.

        `refit` fits again wherever the Pareto k is high. By default that is done for a few groups only.
        """
        from mhdsl.questions.loo import loo, responses_of

        responses = responses_of(self, variable)
        if by is None:
            return loo(self, lambda: self.model, responses, None, refit)
        from mhdsl.questions.grouping import grouping

        return loo(self, lambda: self.model, responses, grouping(self.model, by), refit)

    def sensitivity(self, *names: Names, priors: Names | None = None, full: bool = False) -> Sensitivity:
        """How far each quantity follows the priors and the likelihood. `priors` names those to scale."""
        from mhdsl.questions.sensitivity import sensitivity

        scaled = None if priors is None else self._chosen([priors])
        return sensitivity(self, self.model, self._chosen(names) or self.summarised, scaled, full)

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
        from mhdsl.results.datatree import write_netcdf
        from mhdsl.results.writing import check_destination, write_csv

        path = check_destination(path, SUFFIXES)
        if path.suffix.lower() == ".nc":
            write_netcdf(self, path, keep)
            return
        statistics = dict(self.run.statistics)
        if self.run.interrupted:  # a column, since a comment would break most readers
            statistics["partial"] = np.ones((self.chains, self.draws), bool)
        write_csv(path, {quantity: self[quantity.name] for quantity in self.kept(keep)}, statistics)

    def report(self, path: str | PathLike[str], *names: Names, interval: float = INTERVAL) -> None:
        """Write a self-contained HTML page on the named quantities, or on every parameter."""
        from mhdsl.results.report import write_report

        # The text shows whether there are curves, so that most reports need not check the model.
        statements = parser.parse(Source(self.posterior.text))
        curves = self._curves if has_unknown_functions(statements) else lambda: []
        write_report(self, statements, path, self._chosen(names), interval, curves)

    def _curves(self) -> list[Curve]:
        from mhdsl.questions.curves import curves

        return curves(self.model, self.run, self._under)

    def plot(self, *names: Names) -> matplotlib.figure.Figure:
        """Densities, traces, ranks and autocorrelations: a row for each element."""
        from mhdsl.results.pictures.figure import plot

        return plot(self, self._chosen(names))
