"""A fit, under a longer model that may read its functions at more points.

The longer model keeps the fit's knots and points. It may have more coefficients, which no data reads, so
those are drawn from their prior.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from sympy import Symbol

from mhdsl.model.build import check_model
from mhdsl.model.checked import CheckedModel
from mhdsl.model.distributions import Named
from mhdsl.results.posterior import EVERY, Chosen, Posterior, Quantity
from mhdsl.sampling.run import Run
from mhdsl.sampling.target import Floats
from mhdsl.workflow import plugins
from mhdsl.workflow.bound import BoundModel
from mhdsl.workflow.derived import Derived, Recomputed, typed
from mhdsl.workflow.draws import Draws
from mhdsl.workflow.prediction.layout import padded

NEW_POINTS_STREAM = 3  # beside the seed


class LongerModel(BoundModel):
    fitted: CheckedModel | None = None

    @cached_property
    def checked(self) -> CheckedModel:
        return plugins.loaded_on_failure(
            lambda: check_model(self.source, self.statements, self.dataset, fitted=self.fitted)
        )

    def _cache_entry(self, purpose: str) -> None:
        """Its text and data do not say which points came first."""


class Continued(Recomputed):
    def __init__(self, fitted: Posterior, earlier: Derived, model: BoundModel) -> None:
        """`earlier` computes for the `fitted` posterior."""
        longer = LongerModel(model.source, model.statements, model.dataset)
        longer.fitted, self.earlier = earlier.model.checked, earlier
        super().__init__(fitted, longer)

    @cached_property
    def quantities(self) -> Mapping[str, Quantity]:
        return self.model.pipeline.outline.quantities

    def afterwards(self, run: Run, chosen: Chosen = EVERY) -> Draws:
        return _LongerDraws(self.model, self.earlier.afterwards(run, chosen))

    def draws(self, name: str, run: Run) -> NDArray[Any]:
        if self.quantities[name].part_of in self.model.checked.functions:
            return typed(self.quantities[name], self.afterwards(run).values(name)[name])
        return super().draws(name, run)


class _LongerDraws(Draws):
    def __init__(self, model: BoundModel, earlier: Draws) -> None:
        checked, self._earlier = model.checked, earlier
        super().__init__(model, {}, earlier.samples, earlier.seed)
        self._sites = [site for site in checked.priors if site.variable.part_of in checked.functions]
        self._copies = {old: new for f in checked.functions.values() for old, new in f.copies.items()}
        coefficients = dict.fromkeys(site.variable.symbol for site in self._sites)
        self.sampled = [symbol for symbol in earlier.sampled if symbol not in coefficients]
        self.recovered = [*dict.fromkeys([*earlier.recovered, *coefficients]), *self._copies.values()]
        self.by_products = []

    def at(self, draws: slice, needed: Collection[Symbol] = ()) -> dict[Symbol, Floats]:
        if set(self.recovered).isdisjoint(needed):
            return self._earlier.at(draws)
        found, count = self._earlier.at(draws, self._earlier.recovered), draws.stop - draws.start
        evaluator, fitted = (
            self.model.checked.evaluator,
            self._earlier.model.checked.evaluator.branch(count, found),
        )
        found |= {new: fitted.array(old) for old, new in self._copies.items()}
        for stream, site in enumerate(self._sites):
            assert isinstance(site.distribution, Named)
            symbol, shape = site.variable.symbol, evaluator.shape(site.variable.symbol)
            found[symbol] = padded(found.get(symbol, np.empty((count, *[0] * len(shape)))), (count, *shape))
            grid, flat = evaluator.grid(site.rows), found[symbol].reshape(count, -1)
            is_new = np.isnan(flat[0, grid.flat(evaluator.positions(symbol, site.indices, grid))])
            grid = grid.take(np.flatnonzero(is_new))
            sd = evaluator.branch(count, found).at(site.distribution.arguments[1], grid.for_draws(count))
            noise = ndtri(self.uniforms([NEW_POINTS_STREAM, stream], draws, grid.size))
            flat[:, evaluator.positions(symbol, site.indices, grid)] = sd * noise
        return found
