"""What a run says about the posterior. Files and pictures are made from this; `Fit` adds them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.errors import counted
from mhdsl.results.diagnostics import Estimates, as_columns, autocorrelation, estimate, unwrapped
from mhdsl.results.examination import Examination
from mhdsl.results.naming import drawn_quantity
from mhdsl.results.posterior import Page, Posterior, Quantity
from mhdsl.results.summary import INTERVAL, Section, Summary
from mhdsl.results.table import wrapped
from mhdsl.results.verdict import Verdict, judge
from mhdsl.sampling.run import Run
from mhdsl.sampling.target import Floats

Names = str | list[str] | tuple[str, ...]
Sizes = Mapping[str, Sequence[str]]  # for each quantity, those of its axes: ["J", "2"]

LARGEST_KEPT_EXPRESSION = 100  # elements
FAILED_RUN = "The run failed its diagnostics, so this is not reliable."


class Inference:
    """Draws, with their summary and verdict. Everything is computed when first asked for."""

    def __init__(
        self, posterior: Posterior, run: Run, verdict: Verdict | None = None, unsaved: Sizes | None = None
    ) -> None:
        """`unsaved` has the expressions that a fit's file left out."""
        self.posterior, self.run, self.unsaved = posterior, run, unsaved or {}
        self._examined = Examination(posterior, run)
        self._verdict = verdict

    def __getstate__(self) -> dict[str, Any]:
        """Without the derivation, whose symbolic parts cannot be pickled. It is worked out again."""
        return {name: value for name, value in vars(self).items() if name not in ("derivation", "_asked")}

    def __getitem__(self, name: str) -> NDArray[Any]:
        """(chains, draws, *shape), on the scale that the model is written in."""
        examined, quantity = self._found(name)
        return examined.draws(quantity.name)

    def _found(self, name: str) -> tuple[Examination, Quantity]:
        """A quantity, and what holds its draws."""
        return self._examined, drawn_quantity(name, self.posterior.quantities)

    def keys(self) -> list[str]:
        return [name for name, quantity in self.posterior.quantities.items() if quantity.role != "observed"]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def quantity(self, name: str) -> Quantity:
        """The shape and labels of anything that has draws."""
        return self._found(name)[1]

    @property
    def sizes(self) -> Sizes:
        quantities = self.posterior.quantities.values()
        return {**self.unsaved, **{q.name: [a.name or str(a.length) for a in q.axes] for q in quantities}}

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(quantity.name for quantity in self._examined.parameters)

    @property
    def summarised(self) -> tuple[str, ...]:
        """What is shown when nothing is named: the parameters, and then the other named scalars.

        A slab is not, since it is only its prior when it is not in use.
        """
        scalars = (q for q in self.posterior.quantities.values() if q.role == "expression" and not q.axes)
        quantities = dict.fromkeys([*self._examined.parameters, *scalars])
        return tuple(q.name for q in quantities if not q.is_incidental and (q.integer or not q.part_of))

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

    def estimates(self, name: str) -> Estimates:
        """The summary's columns as arrays, with the elements in row-major order."""
        examined, quantity = self._found(name)
        return examined.estimates(quantity.name)

    def summary(self, *names: Names, full: bool = False, interval: float = INTERVAL) -> Summary:
        """Estimates, with a central interval of this probability. `full` prints long arrays whole."""
        missing, sections = self.posterior.missing_moments(), []
        for name in self._chosen(names) or self.summarised:
            draws, estimates = self[name], self.estimates(name)
            undefined = np.isnan(as_columns(draws)[..., np.isnan(estimates.mean)])
            in_part = bool(np.any(undefined.any((0, 1)) & ~undefined.all((0, 1))))
            section = Section(self.quantity(name), estimates, missing.get(name), in_part)
            sections.append(section.with_interval(draws, interval))
        return Summary(sections, full=full, interval=interval)

    def autocorrelation(self, name: str, lags: int = 50) -> Floats:
        """Each chain's, at lags 0 to `lags`: (chains, lags + 1, *shape)."""
        quantity, draws = self.quantity(name), self[name]
        if quantity.period:
            draws = unwrapped(draws, self.estimates(name).mean.reshape(quantity.shape), quantity.period)
        return autocorrelation(draws, lags)

    @property
    def acceptance_rates(self) -> Floats:
        """Each chain's mean acceptance probability after warm-up."""
        rates = self.run.statistics.get("acceptance_rate")
        if rates is None or not self.draws:
            return np.full(self.chains, np.nan)
        return np.asarray(np.asarray(rates, float).mean(1))

    @property
    def acceptance_errors(self) -> Floats:
        """The standard error of each of those, which allows for the correlation between steps."""
        rates = np.asarray(self.run.statistics.get("acceptance_rate", np.empty((self.chains, 0))), float)
        found = estimate(rates.T[None])
        return np.where(found.sd == 0, 0.0, found.mcse)

    @staticmethod
    def _chosen(names: Sequence[Names]) -> list[str]:
        groups = (group if isinstance(group, list | tuple) else [group] for group in names)
        return list(dict.fromkeys(name for group in groups for name in group))

    def kept(self, keep: Sequence[str] | None = None) -> list[Quantity]:
        """What is saved: the parameters, and the expressions named in `keep` or else the small ones."""
        if keep is None:
            keep = [name for name in self if self.quantity(name).size <= LARGEST_KEPT_EXPRESSION]
        names = [keep] if isinstance(keep, str) else keep
        return list({q.name: q for q in map(self.quantity, [*self.parameters, *names])}.values())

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
        from mhdsl.results.markup import paragraphs

        verdict = f"<p><strong>{self.conclusion}</strong></p>{paragraphs(self.problems)}"
        return self.summary()._repr_html_() + paragraphs([self.description, *self.notes]) + verdict
