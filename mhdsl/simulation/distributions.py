"""One value of a distribution at each row of a grid. It is NaN where the arguments are unknown or invalid."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Expr

from mhdsl.distributions.base import Argument
from mhdsl.errors import ModelError
from mhdsl.functions.root import root_on_arrays
from mhdsl.ir.array import Array
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.grid import Grid
from mhdsl.model.checked import SampleSite
from mhdsl.model.distributions import (
    Changed,
    Distribution,
    Interval,
    Mixture,
    Named,
    PointMass,
    Truncated,
    intersect,
)
from mhdsl.simulation.numerical import from_density

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
X = sympy.Dummy("x", real=True)
REJECTION_ROUNDS = 40
WORTH_REJECTING = 0.02  # with fewer accepted in a round, inversion is the cheaper way


@dataclass(frozen=True)
class Sampler:
    evaluator: Evaluator
    generator: np.random.Generator

    def at(self, expression: Expr, grid: Grid) -> Floats:
        return np.broadcast_to(self.evaluator.at(expression, grid), grid.shape)

    def event(self, distribution: Distribution) -> tuple[int, ...]:
        return tuple(map(self.evaluator.integer, distribution.shape))

    def along_event(self, site: SampleSite, grid: Grid) -> Grid:
        """With the event's axes last."""
        return self.evaluator.within(grid, site.event)

    def arguments(self, distribution: Named, grid: Grid) -> list[Any]:
        return [
            self.evaluator.operand(value, grid) if argument.rank else self.evaluator.at(value, grid)
            for argument, value in zip(distribution.family.arguments, _operands(distribution), strict=True)
        ]

    def sample(self, distribution: Distribution, grid: Grid) -> Floats:
        """The shape is the grid's, and then that of one value."""
        if isinstance(distribution, Named):
            return self._family(distribution, grid)
        if isinstance(distribution, PointMass):
            return self.at(distribution.atom, grid).copy()
        if isinstance(distribution, Mixture):
            return self._mixture(distribution, grid)
        if isinstance(distribution, Changed):
            inner = self.within(distribution.inner, distribution.change.image, grid)
            for length in self.event(distribution):
                grid = grid.inside(sympy.Dummy(integer=True), 1, length)
            return self.at(distribution.change.inverse(X), grid.with_values({X: inner})).copy()
        if isinstance(distribution, Truncated) and not distribution.shape:
            return self.within(distribution.inner, distribution.bounds, grid)
        raise ModelError(f"{distribution.name} is taken as given, so it cannot be simulated")

    def within(self, distribution: Distribution, bounds: Interval, grid: Grid) -> Floats:
        """A single value, truncated: by rejection where that is quick, and otherwise by inversion."""
        ends = intersect(distribution.support, bounds)
        if ends == distribution.support:
            return self.sample(distribution, grid)
        if distribution.name == "Flat":
            low, high = (self.at(end, grid) for end in ends)
            return low + (high - low) * self.generator.random(grid.shape)

        def inside(values: Floats, rows: Grid) -> Mask:
            return ~((values < self.at(ends[0], rows)) | (values > self.at(ends[1], rows)))

        values, left = rejection(lambda rows: self.sample(distribution, rows), inside, grid)
        if left.size:
            values[left] = self._inverted(distribution, ends, grid.take(left))
        return values.reshape(grid.shape)

    def _inverted(self, distribution: Distribution, ends: Interval, grid: Grid) -> Floats:
        low, high = (self.at(end, grid) for end in ends)
        try:
            whole, up_to = _log_masses(distribution, ends)
        except ModelError:  # no distribution function

            def log_density(x: Floats, rows: NDArray[np.intp]) -> Floats:
                return self.at(distribution.log_kernel(X), grid.take(rows).around(X, x))

            return from_density(log_density, low, high, distribution.discrete, self.generator)
        level = self.at(whole, grid) - self.generator.standard_exponential(grid.shape)
        root = root_on_arrays(level, lambda x: self.at(up_to, grid.with_values({X: x})), low, high)
        root = np.maximum(np.floor(root), np.ceil(low)) if distribution.discrete else root
        return np.where(np.isfinite(level), root, np.nan)

    def _mixture(self, distribution: Mixture, grid: Grid) -> Floats:
        """Every component is drawn at every row, which is quicker than picking out the rows of each."""
        weights = [self.evaluator.at(weight, grid) for weight in distribution.inputs]
        *starts, total = accumulate([np.zeros(()), *(np.where(w >= 0, w, np.nan) for w in weights)])
        level, values = self.generator.random(grid.shape) * total, np.array(np.nan)
        for start, component in zip(starts, distribution.components, strict=True):
            is_chosen = np.reshape(level >= start, grid.shape + (1,) * len(distribution.shape))
            values = np.where(is_chosen, self.sample(component, grid), values)
        return values

    def _family(self, distribution: Named, grid: Grid) -> Floats:
        family, event = distribution.family, self.event(distribution)
        if family.simulate is None:
            if event:
                reason = f"{distribution.name} was registered without `simulate`"
                raise ModelError(f"{reason}, so it cannot be simulated")
            rows = grid.take(np.arange(grid.size))
            return self._inverted(distribution, distribution.support, rows).reshape(grid.shape)
        arguments, valid = self.arguments(distribution, grid), np.ones(grid.shape, bool)
        for argument, values in zip(family.arguments, arguments, strict=True):
            valid &= _in_domain(argument, values)
        if not (distribution.support[0].is_number and distribution.support[1].is_number):
            valid &= self.at(distribution.support[0], grid) <= self.at(distribution.support[1], grid)
        with np.errstate(all="ignore"):
            if valid.all():
                return np.array(family.simulate(self.generator, grid.shape + event, *arguments), float)
            result = np.full(grid.shape + event, np.nan)
            if valid.any():
                result[valid] = self._family(distribution, grid.take(np.flatnonzero(valid)))
        return result


def rejection(
    propose: Callable[[Grid], Floats], accept: Callable[[Floats, Grid], Mask], grid: Grid
) -> tuple[Floats, NDArray[np.intp]]:
    """Values along one axis of rows, and the rows at which none was accepted."""
    values = propose(grid)
    left = np.flatnonzero(~np.broadcast_to(accept(values, grid), grid.shape))
    values = values.reshape(grid.size, *values.shape[len(grid.shape) :])
    for _ in range(REJECTION_ROUNDS):
        if not left.size:
            break
        rows = grid.take(left)
        values[left] = proposed = propose(rows)
        accepted = accept(proposed, rows)
        left = left[~accepted]
        if accepted.sum() < int(WORTH_REJECTING * len(accepted)):
            break
    return values, left


def _in_domain(argument: Argument, values: Any) -> Any:
    low, high = float(argument.domain.low), float(argument.domain.high)
    below = np.less_equal if argument.domain.closed else np.less
    inside = below(low, values) & below(values, high)
    return np.all(inside & np.isfinite(values), axis=tuple(range(-argument.rank, 0)))


# A series asks for these at every row.
@lru_cache(256)
def _operands(distribution: Named) -> list[Expr]:
    return [value.operand() if isinstance(value, Array) else value for value in distribution.arguments]


@lru_cache(256)
def _log_masses(distribution: Distribution, ends: Interval) -> tuple[Expr, Expr]:
    return distribution.log_mass(*ends), distribution.log_mass(ends[0], X)
