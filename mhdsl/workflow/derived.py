"""The part of a posterior that follows from the model and the draws of its parameters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.results.extras import spread_draws
from mhdsl.results.posterior import EVERY, Chosen, Inputs, Observations, Page, Posterior, Quantity
from mhdsl.sampling.run import Run
from mhdsl.sampling.target import Floats
from mhdsl.workflow.bound import BoundModel

if TYPE_CHECKING:  # all that computes imports SymPy, which a cached model runs without
    from mhdsl.workflow.draws import Draws

PRODUCTS_PER_TERM = 2000  # factoring a matrix does about this many in the time that is allowed for one term
MOST_DISTANCES, FEWEST_DISTANCES = 10_000_000, 200  # from observations to their bounds: in all, and of each


class Derived(ABC):
    model: BoundModel
    _every: tuple[Run, Draws] | None = None  # so that what they have recovered serves the next question

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_every": None}

    @property
    @abstractmethod
    def quantities(self) -> Mapping[str, Quantity]: ...

    @abstractmethod
    def draws(self, name: str, run: Run) -> NDArray[Any]: ...

    @property
    def text(self) -> str:
        return self.model.source.text

    def afterwards(self, run: Run, chosen: Chosen = EVERY) -> Draws:
        from mhdsl.workflow.draws import Draws

        if chosen is EVERY and self._every is not None and self._every[0] is run:
            return self._every[1]
        names = (name for name, quantity in self.quantities.items() if quantity.role == "parameter")
        sampled = {name: self.draws(name, run)[:, chosen] for name in names if self._is_sampled(name)}
        draws = Draws(self.model, sampled, run.positions[:, chosen, :0].shape[:2], run.seed)
        if chosen is EVERY:
            self._every = run, draws
        return draws

    def _is_sampled(self, name: str) -> bool:
        """A model's only unknowns count as its parameters even if they are summed out."""
        return name in self.model.pipeline.outline.shown

    def _written(self, name: str) -> str:
        """A vector `y` that has gaps is observed as `y_observed`."""
        return self.model.pipeline.outline.variables[name].name

    def inputs(self) -> Inputs:
        from mhdsl.analysis.outline import axes_of

        checked = self.model.checked
        assert checked.dataset is not None
        axes = {name: axes_of(checked.variables[name], checked) for name in checked.dataset.values}
        return Inputs(checked.dataset, axes)

    def observed(self, name: str) -> NDArray[Any]:
        checked, variable = self.model.checked, self.model.pipeline.outline.variables[name]
        has_gaps = variable.role == "parameter"
        return checked.data[variable.name] if has_gaps else checked.evaluator.array(variable.symbol)

    def censoring(self, name: str) -> Floats | None:
        from mhdsl.simulation.censoring import censoring_intervals

        return censoring_intervals(self.model.checked, self._written(name))

    def observations(self, name: str) -> Observations:
        from mhdsl.simulation.pointwise import first_places
        from mhdsl.workflow.vectors import Vectors

        checked, size = self.model.checked, self.quantities[name].size
        if vectors := Vectors.of(checked, self._written(name)):
            cost = max(size, size * vectors.length**2 // PRODUCTS_PER_TERM)
            return Observations(vectors.observations, not vectors.is_one, cost)
        sites = [site for site in checked.likelihoods if site.variable.name == name]
        return Observations(first_places(checked.evaluator, sites), any(site.event for site in sites), size)

    def log_likelihood(self, name: str, run: Run, chosen: Chosen = EVERY) -> NDArray[Any]:
        from mhdsl.workflow.vectors import Vectors

        draws, vectors = self.afterwards(run, chosen), Vectors.of(self.model.checked, self._written(name))
        return vectors.log_likelihood(draws) if vectors else draws.log_likelihood(name)

    def bounding(self, name: str, run: Run) -> NDArray[np.intp]:
        values, (chains, length) = self.observed(name), run.positions.shape[:2]
        most = max(MOST_DISTANCES // max(values.size, 1), FEWEST_DISTANCES) // chains + 1
        draws = self.afterwards(run, spread_draws(length, most) if most < length else EVERY)
        return draws.bounding(self._written(name), values)

    def log_priors(self, run: Run) -> Mapping[str, NDArray[Any]]:
        names = (name for name, quantity in self.quantities.items() if quantity.role == "parameter")
        return self.afterwards(run).log_priors(*(name for name in names if name == self._written(name)))

    def predict(self, run: Run, seed: int | None, chosen: Chosen = EVERY) -> Mapping[str, NDArray[Any]]:
        found = self.afterwards(run, chosen).replicates(seed)
        observed = (name for name, quantity in self.quantities.items() if quantity.role == "observed")
        return {name: found[self._written(name)] for name in observed if self._written(name) in found}

    def unconstrained(self, name: str, run: Run) -> tuple[str, NDArray[Any]]:
        return self.afterwards(run).unconstrained(name) or (name, self.draws(name, run))


class Recomputed(Derived):
    """Another posterior's parameters, under a model of the same density that may name other expressions."""

    def __init__(self, fitted: Posterior, model: BoundModel) -> None:
        self.fitted, self.model, self.notes = fitted, model, fitted.notes

    @cached_property
    def quantities(self) -> Mapping[str, Quantity]:
        """A fit lacks the coefficients that were deferred, and they are still drawn when asked for."""
        pipeline, held = self.model.pipeline, self.fitted.quantities
        own = pipeline.outline.quantities
        coefficients = (
            name for name, quantity in own.items() if quantity.part_of in self.model.checked.functions
        )
        if all(name in held and held[name].role == "parameter" for name in coefficients):
            return own
        return pipeline.sampled.outline.quantities

    def draws(self, name: str, run: Run) -> NDArray[Any]:
        if self.quantities[name].role == "parameter":
            return self.fitted.draws(name, run)
        return typed(self.quantities[name], self.afterwards(run).values(name)[name])

    def derivation(self, run: Run) -> Page:
        from mhdsl.derivation.page import Derivation

        return Derivation(self.model.pipeline, None)

    def coordinate_names(self) -> tuple[str, ...]:
        return self.fitted.coordinate_names()

    def missing_moments(self) -> Mapping[str, int]:
        return self.fitted.missing_moments()

    def impropriety(self) -> str | None:
        return self.fitted.impropriety()

    def has_mixture(self) -> bool:
        return self.fitted.has_mixture()


def typed(quantity: Quantity, values: Floats) -> NDArray[Any]:
    """As whole numbers, if that is what they are."""
    return values.astype(np.int64) if quantity.integer and np.all(np.abs(values) < 2**53) else values
