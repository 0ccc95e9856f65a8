"""The result of sampling."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.results.diagnostics import autocorrelation
from mhdsl.results.examination import Examination
from mhdsl.results.naming import UnknownName, counted
from mhdsl.results.posterior import Page, Posterior, Quantity
from mhdsl.results.summary import Section, Summary
from mhdsl.results.table import paragraphs, wrapped
from mhdsl.results.verdict import Verdict, judge
from mhdsl.sampling.run import Run
from mhdsl.target import Floats


class Fit:
    """Draws, with their summary and verdict. Everything is computed when first asked for."""

    def __init__(self, posterior: Posterior, run: Run, verdict: Verdict | None = None) -> None:
        self.posterior, self.run = posterior, run
        self._examined = Examination(posterior, run)
        self._verdict = verdict

    def __getitem__(self, name: str) -> NDArray[Any]:
        """(chains, draws, *shape), on the scale that the model is written in."""
        return self._examined.draws(self.quantity(name).name)

    def keys(self) -> list[str]:
        return [name for name, quantity in self.posterior.quantities.items() if quantity.role != "observed"]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def quantity(self, name: str) -> Quantity:
        """The shape and labels of anything that has draws."""
        quantity = self.posterior.quantities.get(name)
        if quantity is None:
            raise UnknownName.among(name, self, "the fit")
        if quantity.role == "observed":
            raise UnknownName(f"`{name}` is data, so it has no draws", hint="`predict` replicates it")
        return quantity

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(quantity.name for quantity in self._examined.parameters)

    @property
    def chains(self) -> int:
        return int(self.run.positions.shape[0])

    @property
    def draws(self) -> int:
        """In each chain."""
        return int(self.run.positions.shape[1])

    @property
    def seed(self) -> int:
        return self.run.seed

    @property
    def verdict(self) -> Verdict:
        if self._verdict is None:
            self._verdict = judge(self._examined)
        return self._verdict

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def problems(self) -> list[str]:
        """Reasons not to trust the draws, each with its likely cure."""
        return list(self.verdict.problems)

    @property
    def notes(self) -> list[str]:
        """What is worth knowing about the model, the sampler's choices and the diagnostics."""
        return [*self.posterior.notes, *self.run.notes, *self.verdict.notes]

    @cached_property
    def derivation(self) -> Page:
        return self.posterior.derivation(self.run)

    def summary(self, *names: str, full: bool = False) -> Summary:
        """Estimates for the named quantities, or for every parameter. `full` prints long arrays whole."""
        missing = self.posterior.missing_moments()
        sections = [
            Section(self.quantity(name), self._examined.estimates(name), missing.get(name))
            for name in dict.fromkeys(names or self.parameters)
        ]
        return Summary(sections, full=full)

    def autocorrelation(self, name: str, lags: int = 50) -> Floats:
        """Each chain's, at lags 0 to `lags`: (chains, lags + 1, *shape)."""
        return autocorrelation(self[name], lags)

    @property
    def acceptance_rates(self) -> Floats:
        """Each chain's mean acceptance probability after warm-up."""
        rates = self.run.statistics.get("acceptance_rate")
        if rates is None or not self.draws:
            return np.full(self.chains, np.nan)
        return np.asarray(np.asarray(rates, float).mean(1))

    @property
    def description(self) -> str:
        return (
            f"{counted(self.chains, 'chain')} of {counted(self.draws, 'draw')} by {self.run.kernel}, "
            f"after {counted(self.run.warmup, 'warm-up step')}; seed {self.seed}."
        )

    @property
    def conclusion(self) -> str:
        if self.ok:
            return "The checks passed: R-hat, effective sample sizes and divergences."
        return "This run is not reliable."

    def __repr__(self) -> str:
        notes = [wrapped(note, "note: ") for note in self.notes]
        problems = [wrapped(problem, "problem: ") for problem in self.problems]
        return "\n".join([str(self.summary()), "", self.description, *notes, self.conclusion, *problems])

    def _repr_html_(self) -> str:
        verdict = f"<p><strong>{self.conclusion}</strong></p>{paragraphs(self.problems)}"
        return self.summary()._repr_html_() + paragraphs([self.description, *self.notes]) + verdict
