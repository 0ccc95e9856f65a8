"""Values that are drawn together: vectors and matrices, their constraints, and joint statements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray

from mhdsl.errors import ModelError
from mhdsl.ir.array import Array
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Choose, symbols_of
from mhdsl.model.checked import SampleSite
from mhdsl.model.distributions import Distribution, JointPart, Named, Truncated
from mhdsl.simulation.distributions import Floats, Sampler, X, rejection

SWEEPS = 200  # Metropolis updates of each element, where no exact method applies


def sample_event(sampler: Sampler, site: SampleSite, grid: Grid) -> Floats:
    """One whole value at each row, with the event's axes last."""
    distribution, (is_increasing, total) = site.distribution, _ties(site)
    bounded = isinstance(distribution, Truncated) and bool(distribution.shape)
    if not (site.is_constrained or bounded):
        return sampler.sample(distribution, grid)

    def free(rows: Grid) -> Floats:
        if distribution.shape:
            return sampler.sample(_untruncated(distribution), rows)
        return sampler.sample(distribution, sampler.along_event(site, rows))

    def valid(values: Floats, rows: Grid) -> Any:
        low, high = (sampler.at(end, sampler.along_event(site, rows)) for end in site.support)
        wrong = ((values < low) | (values > high)).any(tuple(range(-len(site.event), 0)))
        return ~(wrong | (is_increasing and (np.diff(values) < 0).any(-1)))

    elements = sampler.along_event(site, grid)
    alike = not distribution.shape and site.event[0].symbol not in symbols_of(distribution.dependencies)
    if is_increasing and total is None and alike:
        return np.sort(free(grid))
    if is_plane(site) and isinstance(distribution, Named) and distribution.name == "Normal":
        values, variances = free(grid), sampler.at(distribution.arguments[1], elements) ** 2
        return np.asarray(values - variances * ((values.sum(-1) - total) / variances.sum(-1))[..., None])
    if total is not None and distribution.structure is None:
        values, left = free(grid).reshape(grid.size, -1), np.arange(grid.size)
    else:
        values, left = rejection(free, valid, grid)
    if left.size and (len(site.event) > 1 or distribution.discrete):
        message = f"these bounds leave {distribution.name} too little probability to simulate it"
        raise ModelError(message, site.span)
    if left.size:
        values[left] = _by_metropolis(sampler, site, grid.take(left), values[left])
    return values.reshape(elements.shape)


def _ties(site: SampleSite) -> tuple[bool, int | None]:
    """Whether the elements increase, and what they sum to if that is fixed."""
    return (site.structure.is_increasing, site.structure.total) if site.structure else (False, None)


def is_plane(site: SampleSite) -> bool:
    """Whether a fixed sum is all that ties the elements."""
    structure = site.structure
    if structure is None or structure.total is None:
        return False
    return not (structure.is_bounded or structure.is_increasing)


def _untruncated(distribution: Distribution) -> Distribution:
    return _untruncated(distribution.inner) if isinstance(distribution, Truncated) else distribution


def _by_metropolis(sampler: Sampler, site: SampleSite, grid: Grid, free: Floats) -> Floats:
    """Move draws that ignore a constraint onto it, and run a chain from each."""
    distribution, (is_increasing, total), generator = site.distribution, _ties(site), sampler.generator
    elements, (count, size) = sampler.along_event(site, grid), free.shape
    low, high = (sampler.at(end, elements) for end in site.support)
    if site.structure and site.structure.is_bounded and total is not None:
        values, low = total * generator.dirichlet(np.ones(size), count), np.maximum(low, 0)
    else:
        values = _within(free, low, high, generator)
        values += 0 if total is None else total / size - values.mean(-1, keepdims=True)
    values = np.sort(values) if is_increasing else values
    spread = np.ptp(values, axis=-1, keepdims=True) + np.abs(values - free).mean(-1, keepdims=True)
    is_paired = total is not None
    is_separable = not distribution.shape and not (is_paired and is_increasing)
    log_density = _log_density(sampler, distribution, grid, elements)
    current = log_density(values)
    for turn in range(SWEEPS * (2 if is_separable else size)):
        moves = _moves(size, turn, is_paired, is_separable, generator)
        steps = spread * np.exp(generator.uniform(-5, 0, (count, len(moves))))
        steps *= generator.standard_normal(steps.shape)
        proposed = values.copy()
        proposed[:, moves] += steps[..., None] * ([1, -1] if is_paired else 1)
        wrong = (proposed < low) | (proposed > high)
        if is_increasing:
            falls = np.diff(proposed, prepend=-np.inf, append=np.inf) < 0
            wrong |= falls[:, 1:] | falls[:, :-1]
        logs = np.where(wrong, -np.inf, log_density(proposed))
        # The terms of the density that each move changes.
        terms = moves if is_separable else np.tile(np.arange(size), (len(moves), 1))
        with np.errstate(invalid="ignore"):
            accepted = (logs - current)[:, terms].sum(-1) > -generator.standard_exponential(steps.shape)
        moved = np.zeros(values.shape, bool)
        moved[:, terms] = accepted[..., None]
        values, current = np.where(moved, proposed, values), np.where(moved, logs, current)
    return np.where(np.isnan(free).any(-1, keepdims=True), np.nan, values)


def _within(values: Floats, low: Floats, high: Floats, generator: np.random.Generator) -> Floats:
    """Mirrored at a bound that they pass, or uniform if they then pass the other."""
    with np.errstate(invalid="ignore"):
        mirrored = np.select([values < low, values > high], [2 * low - values, 2 * high - values], values)
        uniform = low + (high - low) * generator.random(values.shape)
    return np.where((mirrored < low) | (mirrored > high), uniform, mirrored)


def _moves(
    size: int, turn: int, is_paired: bool, is_separable: bool, generator: np.random.Generator
) -> NDArray[np.intp]:
    """A row for each move: one element, or a pair that keeps the sum. Several touch different terms."""
    if is_separable and not is_paired:
        return np.arange(turn % 2, size, 2)[:, None]
    width = 2 if is_paired else 1
    moves = generator.permutation(size)[: size - size % width].reshape(-1, width)
    return moves if is_separable else moves[:1]


def _log_density(
    sampler: Sampler, distribution: Distribution, grid: Grid, elements: Grid
) -> Callable[[Floats], Floats]:
    """A function whose values add up along the event to the log density."""
    if not distribution.shape:
        body = distribution.log_kernel(X)
        return lambda values: sampler.at(body, elements.with_values({X: values}))
    size = elements.shape[-1]
    unknowns = [sympy.Dummy(real=True) for _ in range(size)]
    whole = distribution.log_kernel(Array(distribution.shape, lambda k: Choose(k, *unknowns))) / size

    def shared(values: Floats) -> Floats:
        rows = grid.with_values(dict(zip(unknowns, values.T, strict=True)))
        return np.repeat(sampler.at(whole, rows)[:, None], size, axis=1)

    return shared


def sample_joint(sampler: Sampler, distribution: JointPart, grid: Grid) -> Floats:
    """The variables of `(f(a, b), g(a, b)) ~ (F, G)`, along the last axis."""
    targets = [sympy.Dummy(real=True) for _ in distribution.distributions]
    inverse = distribution.change.inverse(targets)
    if inverse is None:
        raise ModelError("this map has no inverse in closed form, so it cannot be simulated")

    def propose(rows: Grid) -> Floats:
        drawn = [sampler.sample(part, rows) for part in distribution.distributions]
        rows = rows.with_values(dict(zip(targets, drawn, strict=True)))
        values = [sampler.at(variable, rows) for variable in inverse]
        rows = rows.with_values(dict(zip(distribution.variables, values, strict=True)))
        reached = np.ones(rows.shape, bool)
        for k, (low, high) in enumerate(() if distribution.change.covers else distribution.change.supports):
            reached &= (values[k] > sampler.at(low, rows)) & (values[k] < sampler.at(high, rows))
            reached &= np.isclose(sampler.at(distribution.expressions[k], rows), drawn[k])
        return np.where(reached[..., None], np.stack(values, axis=-1), np.nan)

    values = rejection(propose, lambda values, _: np.asarray(~np.isnan(values).any(-1)), grid)[0]
    return values.reshape(*grid.shape, len(targets))
