"""Values that are drawn together: vectors and matrices, their constraints, and joint statements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import sympy

from mhdsl.algebra.array import Array
from mhdsl.algebra.indexed import Choose, symbols_of
from mhdsl.algebra.operations import Solve
from mhdsl.errors import ModelError
from mhdsl.evaluation.grid import Grid
from mhdsl.model.checked import Draw
from mhdsl.model.laws import Family, JointPart, Law, Truncated
from mhdsl.simulation.laws import Floats, Sampler, X, rejection, with_values

SWEEPS = 200  # Metropolis updates of each element, where no exact method applies


def along_event(sampler: Sampler, draw: Draw, grid: Grid) -> Grid:
    """With the event's axes last."""
    for index, low, high in draw.event:
        grid = grid.inside(index, sampler.evaluator.integer(low), sampler.evaluator.integer(high))
    return grid


def sample_event(sampler: Sampler, draw: Draw, grid: Grid) -> Floats:
    """One whole value at each row, with the event's axes last."""
    law, structure = draw.law, draw.structure or ""
    bounded = isinstance(law, Truncated) and bool(law.shape)
    if draw.structure == law.structure and not bounded:
        return sampler.sample(law, grid)

    def free(rows: Grid) -> Floats:
        if law.shape:
            return sampler.sample(_untruncated(law), rows)
        return sampler.sample(law, along_event(sampler, draw, rows))

    def valid(values: Floats, rows: Grid) -> Any:
        low, high = (sampler.at(end, along_event(sampler, draw, rows)) for end in draw.support)
        wrong = ((values < low) | (values > high)).any(tuple(range(-len(draw.event), 0)))
        return ~(wrong | ("ordered" in structure and (np.diff(values) < 0).any(-1)))

    elements = along_event(sampler, draw, grid)
    alike = not law.shape and draw.event[0].symbol not in symbols_of(law.dependencies)
    if structure == "ordered" and alike:
        return np.sort(free(grid))
    if structure == "sum_to_zero" and isinstance(law, Family) and law.name == "Normal":
        values, variances = free(grid), sampler.at(law.arguments[1] ** 2, elements)
        return np.asarray(values - variances * (values.sum(-1) / variances.sum(-1))[..., None])
    if structure == "sum_to_zero" or ("simplex" in structure and law.structure is None):
        values, left = free(grid).reshape(grid.size, -1), np.arange(grid.size)
    else:
        values, left = rejection(free, valid, grid)
    if left.size and (len(draw.event) > 1 or law.discrete):
        raise ModelError(f"these bounds leave {law.name} too little probability to simulate it", draw.span)
    if left.size:
        values[left] = _by_metropolis(sampler, draw, grid.take(left), values[left])
    return values.reshape(elements.shape)


def _untruncated(law: Law) -> Law:
    return _untruncated(law.inner) if isinstance(law, Truncated) else law


def _by_metropolis(sampler: Sampler, draw: Draw, grid: Grid, free: Floats) -> Floats:
    """Move draws that ignore a constraint onto it, and run a chain from each."""
    law, structure, generator = draw.law, draw.structure or "", sampler.generator
    elements, (count, size) = along_event(sampler, draw, grid), free.shape
    low, high = (sampler.at(end, elements) for end in draw.support)
    with np.errstate(invalid="ignore"):
        mirrored = np.where(free < low, 2 * low - free, np.where(free > high, 2 * high - free, free))
        values = np.where(
            (mirrored < low) | (mirrored > high), low + (high - low) * generator.random(free.shape), mirrored
        )
    if "simplex" in structure:
        values, low = generator.dirichlet(np.ones(size), count), np.maximum(low, 0)
    values = values - values.mean(-1, keepdims=True) if structure == "sum_to_zero" else values
    values = np.sort(values) if "ordered" in structure else values
    spread = np.ptp(values, axis=-1, keepdims=True) + np.abs(values - free).mean(-1, keepdims=True)
    paired = "simplex" in structure or structure == "sum_to_zero"
    separable = not law.shape and structure != "ordered simplex"
    log_density = _log_density(sampler, law, grid, elements)
    current = log_density(values)
    for turn in range(SWEEPS * (2 if separable else size)):
        # Moves that touch different terms are made at once: pairs that keep the sum, or every other element.
        order = generator.permutation(size)
        first = order[: size // 2 if separable else 1]
        first = np.arange(turn % 2, size, 2) if separable and not paired else first
        second = order[::-1][: len(first)] if paired else first
        step = spread * np.exp(generator.uniform(-5, 0, (count, len(first))))
        step *= generator.standard_normal(step.shape)
        proposed = values.copy()
        proposed[:, first] += step
        proposed[:, second] -= step * paired
        wrong = (proposed < low) | (proposed > high)
        if "ordered" in structure:
            falls = np.diff(proposed, prepend=-np.inf, append=np.inf) < 0
            wrong |= falls[:, 1:] | falls[:, :-1]
        logs = np.where(wrong, -np.inf, log_density(proposed))
        with np.errstate(invalid="ignore"):
            gain = logs - current
            gain = gain[:, first] + (gain[:, second] if paired else 0) if separable else gain.sum(-1)[:, None]
        moved = np.zeros(values.shape, bool)
        accepted = gain > -generator.standard_exponential(gain.shape)
        moved[:, first if separable else slice(None)] = moved[:, second] = accepted
        values, current = np.where(moved, proposed, values), np.where(moved, logs, current)
    return np.where(np.isnan(free).any(-1, keepdims=True), np.nan, values)


def _log_density(sampler: Sampler, law: Law, grid: Grid, elements: Grid) -> Callable[[Floats], Floats]:
    """A function whose values add up along the event to the log density."""
    if not law.shape:
        body = law.log_kernel(X)
        return lambda values: sampler.at(body, with_values(elements, {X: values}))
    size = elements.shape[-1]
    unknowns = [sympy.Dummy(real=True) for _ in range(size)]
    whole = law.log_kernel(Array(law.shape, lambda k: Choose(k, *unknowns))) / size

    def shared(values: Floats) -> Floats:
        rows = with_values(grid, dict(zip(unknowns, values.T, strict=True)))
        return np.repeat(sampler.at(whole, rows)[:, None], size, axis=1)

    return shared


def completed(sampler: Sampler, draw: Draw, grid: Grid, known: Floats) -> Floats:
    """Values at rows along one axis, given those of their elements that are not NaN."""
    law = draw.law
    if draw.structure == "sum_to_zero" and not law.shape:  # a new group comes from the population
        return sampler.sample(law, along_event(sampler, draw, grid))
    if not (isinstance(law, Family) and law.name == "MvNormal" and draw.structure is None):
        raise ModelError(
            f"only part of `{draw.variable.name}` is known, and the rest cannot be drawn given that part",
            draw.span,
            "its size must be the same as in the fit",
        )
    # x + Σ[:, given] Σ[given, given]⁻¹ (known - x) has the conditional law.
    values, given = sampler.sample(law, grid), ~np.isnan(known)
    covariance = sampler.arguments(law, grid)[1]
    block = np.where(given[:, None] & given[..., None], covariance, np.eye(known.shape[-1]))
    weights = Solve.on_arrays(block, np.where(given, known - values, 0)[..., None])
    result: Floats = values + (covariance @ weights)[..., 0]
    return result


def sample_joint(sampler: Sampler, law: JointPart, grid: Grid) -> Floats:
    """The variables of `(f(a, b), g(a, b)) ~ (F, G)`, along the last axis."""
    targets = [sympy.Dummy(real=True) for _ in law.laws]
    inverse = law.change.inverse(targets)
    if inverse is None:
        raise ModelError("this map has no inverse in closed form, so it cannot be simulated")

    def propose(rows: Grid) -> Floats:
        drawn = {target: sampler.sample(part, rows) for target, part in zip(targets, law.laws, strict=True)}
        rows = with_values(rows, drawn)
        values = [sampler.at(variable, rows) for variable in inverse]
        rows = with_values(rows, dict(zip(law.variables, values, strict=True)))
        reached: Any = True
        for value, ends, form, target in zip(
            values, law.change.supports, law.expressions, targets, strict=True
        ):
            if not law.change.covers:
                reached = reached & (value > sampler.at(ends[0], rows)) & (value < sampler.at(ends[1], rows))
                reached = reached & np.isclose(sampler.at(form, rows), drawn[target])
        return np.where(np.asarray(reached)[..., None], np.stack(values, axis=-1), np.nan)

    values = rejection(propose, lambda values, _: ~np.isnan(values).any(-1), grid)[0]
    return values.reshape(*grid.shape, len(targets))
