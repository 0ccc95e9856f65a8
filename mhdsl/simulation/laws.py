"""One value of a law at each row of a grid. It is NaN where the arguments are unknown or invalid."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Expr, Symbol

from mhdsl.algebra.array import Array
from mhdsl.algebra.root import root_on_arrays
from mhdsl.distributions.base import Argument
from mhdsl.distributions.categorical import pick
from mhdsl.errors import ModelError
from mhdsl.evaluation.evaluator import Evaluator
from mhdsl.evaluation.grid import Grid
from mhdsl.model.laws import Changed, Family, Interval, Law, Mixture, PointMass, Truncated, intersect
from mhdsl.simulation.numerical import from_density

Floats = NDArray[np.float64]
X = sympy.Dummy("x", real=True)
REJECTION_ROUNDS = 40
WORTH_REJECTING = 0.02  # with fewer accepted in a round, inversion is the cheaper way


def with_values(grid: Grid, values: dict[Symbol, Any]) -> Grid:
    return Grid({**grid.indices, **values}, grid.shape)


@dataclass(frozen=True)
class Sampler:
    evaluator: Evaluator
    generator: np.random.Generator

    def at(self, expression: Expr, grid: Grid) -> Floats:
        return np.broadcast_to(self.evaluator.at(expression, grid), grid.shape)

    def event(self, law: Law) -> tuple[int, ...]:
        return tuple(map(self.evaluator.integer, law.shape))

    def arguments(self, law: Family, grid: Grid) -> list[Any]:
        return [
            self.evaluator.operand(value, grid) if argument.rank else self.evaluator.at(value, grid)
            for argument, value in zip(law.distribution.arguments, _operands(law), strict=True)
        ]

    def sample(self, law: Law, grid: Grid) -> Floats:
        """The shape is the grid's, and then that of one value."""
        if isinstance(law, Family):
            return self._family(law, grid)
        if isinstance(law, PointMass):
            return self.at(law.atom, grid).copy()
        if isinstance(law, Mixture):
            return self._mixture(law, grid)
        if isinstance(law, Changed):
            inner = self.within(law.inner, law.change.image, grid)
            for length in self.event(law):
                grid = grid.inside(sympy.Dummy(integer=True), 1, length)
            return self.at(law.change.inverse(X), with_values(grid, {X: inner})).copy()
        if isinstance(law, Truncated) and not law.shape:
            return self.within(law.inner, law.bounds, grid)
        raise ModelError(f"{law.name} is taken as given, so it cannot be simulated")

    def within(self, law: Law, bounds: Interval, grid: Grid) -> Floats:
        """A law of single values, truncated: by rejection where that is quick, and otherwise by inversion."""
        ends = intersect(law.support, bounds)
        if ends == law.support:
            return self.sample(law, grid)
        if law.name == "Flat":
            low, high = (self.at(end, grid) for end in ends)
            return low + (high - low) * self.generator.random(grid.shape)

        def inside(values: Floats, rows: Grid) -> Any:
            return ~((values < self.at(ends[0], rows)) | (values > self.at(ends[1], rows)))

        values, left = rejection(lambda rows: self.sample(law, rows), inside, grid)
        if left.size:
            values[left] = self._inverted(law, ends, grid.take(left))
        return values.reshape(grid.shape)

    def _inverted(self, law: Law, ends: Interval, grid: Grid) -> Floats:
        low, high = (self.at(end, grid) for end in ends)
        try:
            whole, up_to = _log_masses(law, ends)
        except ModelError:  # no distribution function

            def log_density(x: Floats, rows: Any) -> Any:
                return self.evaluator.at(law.log_kernel(X), grid.take(rows).around(X, x))

            return from_density(log_density, low, high, law.discrete, self.generator)
        level = self.at(whole, grid) - self.generator.standard_exponential(grid.shape)
        root = root_on_arrays(level, lambda x: self.at(up_to, with_values(grid, {X: x})), low, high)
        root = np.maximum(np.floor(root), np.ceil(low)) if law.discrete else root
        return np.where(np.isfinite(level), root, np.nan)

    def _mixture(self, law: Mixture, grid: Grid) -> Floats:
        weights = np.stack([grid.flat(self.at(weight, grid)) for weight in law.inputs], axis=-1)
        chosen = np.where((weights >= 0).all(-1), pick(self.generator, (grid.size,), weights), 0)
        values = np.full((grid.size, *self.event(law)), np.nan)
        for number, component in enumerate(law.components, 1):
            if (rows := np.flatnonzero(chosen == number)).size:
                values[rows] = self.sample(component, grid.take(rows))
        return values.reshape(grid.shape + values.shape[1:])

    def _family(self, law: Family, grid: Grid) -> Floats:
        family, event = law.distribution, self.event(law)
        if family.simulate is None:
            if event:
                raise ModelError(f"{law.name} was registered without `simulate`, so it cannot be simulated")
            return self._inverted(law, law.support, grid.take(np.arange(grid.size))).reshape(grid.shape)
        arguments, valid = self.arguments(law, grid), np.ones(grid.shape, bool)
        for argument, values in zip(family.arguments, arguments, strict=True):
            valid &= _in_domain(argument, values)
        if not (law.support[0].is_number and law.support[1].is_number):
            valid &= self.at(law.support[0], grid) <= self.at(law.support[1], grid)
        with np.errstate(all="ignore"):
            if valid.all():
                return np.array(family.simulate(self.generator, grid.shape + event, *arguments), float)
            result = np.full(grid.shape + event, np.nan)
            if valid.any():
                result[valid] = self._family(law, grid.take(np.flatnonzero(valid)))
        return result


def rejection(
    propose: Callable[[Grid], Floats], accept: Callable[[Floats, Grid], Any], grid: Grid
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
    inside = (
        (values >= low) & (values <= high) if argument.domain.closed else (values > low) & (values < high)
    )
    return np.all(inside & np.isfinite(values), axis=tuple(range(-argument.rank, 0)))


# A series asks for these at every row.
@lru_cache(256)
def _operands(law: Family) -> list[Expr]:
    return [value.operand() if isinstance(value, Array) else value for value in law.arguments]


@lru_cache(256)
def _log_masses(law: Law, ends: Interval) -> tuple[Expr, Expr]:
    return law.log_mass(*ends), law.log_mass(ends[0], X)
